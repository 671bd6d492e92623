"""Planning cameras that cover a splat which has none: around an object, or inside a room."""

import math
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

import numpy as np
import torch

from ..capture.camera import Camera, look_at
from ..errors import MVEditError
from ..host import Host
from .gaussians import Gaussians
from .render.rasterisers import own_rasteriser
from .upright import Y_DOWN, Up, Vector, find_up

CameraPlacement = Literal["auto", "around", "inside"]
_SAMPLES = 20_000
_MOST_RENDERED = 2**20  # Gaussians that tell a room from an object, in images of 32x32
_FOCAL = {"around": 1.2, "inside": 0.65}  # in widths of the image
# The lowest and the highest elevation, in degrees.
_FREE, _GROUNDED, _INSIDE = (-55.0, 70.0), (8.0, 65.0), (-35.0, 40.0)
_TURNS = 3
_MOST_HIDDEN = 0.05  # of a view. A few floaters do not make the cameras move in


@dataclass(frozen=True, kw_only=True)
class OrbitSettings:
    """Whatever is None is worked out from the splat."""

    count: int = 48
    placement: CameraPlacement = "auto"
    up: Vector | None = None
    centre: Vector | None = None
    radius: float | None = None  # from the centre to the cameras
    elevation: float | None = None  # in degrees; it makes one ring of the spiral
    usual_up: Vector = Y_DOWN  # by the format of the splat's file


@dataclass(frozen=True)
class Orbit:
    cameras: list[Camera]
    up: Up
    placement: CameraPlacement

    def __str__(self) -> str:
        where = "around an object" if self.placement == "around" else "inside a room"
        return f"{len(self.cameras)} views {where}. Up is {self.up}, {self.up.reason}."


def parse_vector(text: str) -> Vector | None:
    """Three numbers, or an axis such as "-y". Nothing, or "auto", is None."""
    words = text.strip(" ()[]").lower().replace("\N{MINUS SIGN}", "-").replace(",", " ").split()
    if words in ([], ["auto"]):
        return None
    if len(words) == 1 and (axis := words[0].lstrip("+-")) in {"x", "y", "z"}:
        words = [words[0].replace(axis, "1") if name == axis else "0" for name in "xyz"]
    try:
        x, y, z = map(float, words)
        if math.isfinite(x + y + z):
            return x, y, z
    except ValueError:
        pass
    raise MVEditError(f'"{text}" is neither three numbers, such as 0,-1.5,0, nor an axis, like -y.')


def on_a_sphere(count: int) -> list[np.ndarray]:  # each [3], of unit length
    heights, angles = (2 * np.arange(count) + 1) / count - 1, np.arange(count) * 2.39996
    widths = np.sqrt(1 - heights**2)
    return list(np.stack([widths * np.cos(angles), heights, widths * np.sin(angles)], axis=1))


def solid_points(splat: Gaussians) -> np.ndarray:  # [_SAMPLES, 3], drawn by opacity
    weights = splat.opacity_logits.sigmoid().cpu().double().cumsum(0)
    chosen = torch.searchsorted(weights, (torch.arange(_SAMPLES) + 0.5) / _SAMPLES * weights[-1])
    return splat.means.cpu()[chosen].double().numpy()


def extent_of(splat: Gaussians, share: float) -> tuple[np.ndarray, float]:
    """The splat's middle, and the radius around it that holds `share` of it."""
    points = solid_points(splat)
    centre = np.median(points, axis=0)
    radius = np.quantile(np.linalg.norm(points - centre, axis=1), share)
    return centre, max(float(radius), 3 * float(splat.log_scales.amax(1).median().exp()))


def _thinned(splat: Gaussians, eye: np.ndarray) -> Gaussians:  # [3]
    """A sample of a large splat, enlarged to cover as much of the view as the whole does.

    Half of it is drawn by apparent area, so that Gaussians that are already large stay as they are.
    """
    if len(splat) <= _MOST_RENDERED:
        return splat
    distances = (splat.means - splat.means.new_tensor(eye)).norm(dim=1).clamp(min=1e-12)
    areas = (splat.log_scales.amax(1).exp() / distances).clamp(1e-9, 1).square()
    probabilities = (_MOST_RENDERED / 2 * (1 / len(splat) + areas / areas.sum())).clamp(max=1)
    draws = torch.rand(len(splat), generator=torch.Generator().manual_seed(0))
    chosen = draws.to(probabilities) < probabilities
    sample = splat.base_colour_only()[chosen]
    return replace(sample, log_scales=sample.log_scales - probabilities[chosen, None].log() / 2)


def _is_room(splat: Gaussians, centre: np.ndarray, radius: float, host: Host) -> bool:
    """From the middle, there is open space and then a surface, nearly all round."""
    rasteriser = own_rasteriser(host)
    splat = _thinned(splat, centre).to(rasteriser.device)
    poses = (look_at(centre, centre + way, np.array(Y_DOWN)) for way in on_a_sphere(12))
    depths = torch.stack(
        [rasteriser.depth(splat, Camera(32, 32, 24, 24, 16, 16, p)) for p in poses]
    )
    return float((depths > 0.3 * radius).float().mean()) > 0.75


@dataclass(frozen=True, eq=False)
class _Spiral:
    centre: np.ndarray  # [3]
    radius: float
    up: np.ndarray  # [3]
    heights: tuple[float, float]  # the lowest and the highest elevation, in degrees
    focal: float

    def cameras(self, count: int, size: int) -> list[Camera]:
        (low, high), up, focal = self.heights, self.up, self.focal * size
        turns = 1 if low == high else min(_TURNS, max(1, count // 12))
        east = np.cross(up, np.eye(3)[np.abs(up).argmin()])
        east, cameras = east / np.linalg.norm(east), []
        for done in (np.arange(count) + 0.5) / count:
            rise = np.interp(done, (0, 1), np.sin(np.radians([high, low])))
            around = math.tau * turns * done
            level = math.cos(around) * east + math.sin(around) * np.cross(up, east)
            eye = self.centre + self.radius * (math.sqrt(1 - rise**2) * level + rise * up)
            pose = look_at(eye, self.centre, up)
            cameras.append(Camera(size, size, focal, focal, size / 2, size / 2, pose))
        return cameras


def _densest(points: np.ndarray, core: float) -> np.ndarray:  # [M, 3] -> [3]
    """A capture has most of its Gaussians on what was photographed most. This is mean shift."""
    centre = np.median(points, axis=0)
    for _ in range(10):
        distances = np.linalg.norm(points - centre, axis=1) / core
        centre = np.average(points, 0, np.exp(-2 * (distances**2 - distances.min() ** 2)))
    return centre


def _unobstructed(splat: Gaussians, whole: _Spiral, nearer: _Spiral, host: Host) -> _Spiral:
    """From outside, a whole scene's background hides it. Move in until the view is clear."""
    rasteriser = own_rasteriser(host)
    splat = splat.base_colour_only().to(rasteriser.device)

    def obstruction(spiral: _Spiral) -> float:
        """How much of a view, above the ground, is hidden by things less than halfway there."""
        hidden = []
        for camera in spiral.cameras(12, 24):
            host.progress.poll()
            is_near = camera.project(splat.means)[1] < spiral.radius / 2
            hidden.append(float(rasteriser(splat[is_near], camera).alpha[:, :16].mean()))
        return fmean(hidden)

    closer = (replace(nearer, radius=whole.radius * 0.8**step) for step in range(1, 12))
    tried = {}
    for spiral in (whole, *closer):
        tried[spiral] = obstruction(spiral)
        if tried[spiral] < _MOST_HIDDEN:
            break
    return min(tried, key=tried.__getitem__)


@dataclass(frozen=True, eq=False)
class Subject:
    points: np.ndarray  # [_SAMPLES, 3], of the whole splat
    centre: np.ndarray  # [3]
    core: float  # the radius that holds half of the splat
    reach: float  # the radius that holds the subject
    placement: CameraPlacement
    up: Up


def find_subject(splat: Gaussians, settings: OrbitSettings, host: Host) -> Subject:
    """Where it is, whether it is an object or a room, and which way is up."""
    if settings.up is not None and not any(settings.up):
        raise MVEditError("Up cannot be 0,0,0. Give a direction, such as -y.")
    if settings.radius is not None and not 0 < settings.radius < math.inf:
        raise MVEditError(f"The radius must be above 0, and is {settings.radius}.")
    if settings.elevation is not None and not abs(settings.elevation) < 90:
        raise MVEditError(f"The elevation must be between -90 and 90, and is {settings.elevation}.")
    points, (centre, core) = solid_points(splat), extent_of(splat, 0.5)
    # A far background is no part of the subject.
    distances = np.linalg.norm(points - centre, axis=1) / core
    subject = points[distances <= (8 if np.quantile(distances, 0.97) < 6 else 3)]
    box = np.quantile(subject, [0.002, 0.998], axis=0)
    centre = box.mean(0) if settings.centre is None else np.array(settings.centre, float)
    reach = max(core, float(np.quantile(np.linalg.norm(subject - box.mean(0), axis=1), 0.995)))

    placement = settings.placement
    if placement == "auto":
        placement = "inside" if _is_room(splat, centre, core, host) else "around"
    found = find_up(subject, reach, settings.usual_up, settings.up, placement == "inside")
    return Subject(points, centre, core, reach, placement, found)


def plan_orbit(splat: Gaussians, size: int, settings: OrbitSettings, host: Host) -> Orbit:
    """Upright square cameras on a spiral. In a room they look across it, through its middle."""
    subject = find_subject(splat, settings, host)
    placement, up, focal = subject.placement, subject.up, _FOCAL[subject.placement]
    if placement == "inside":
        radius, heights = 0.3 * subject.core, _INSIDE
    else:
        radius = subject.reach * math.hypot(2 * focal, 1)
        heights = _GROUNDED if up.has_floor else _FREE
    if settings.elevation is not None:
        heights = (settings.elevation, settings.elevation)
    spiral = _Spiral(subject.centre, settings.radius or radius, up.direction, heights, focal)
    if placement == "around" and settings.radius is None:
        target = subject.centre if settings.centre else _densest(subject.points, subject.core)
        spiral = _unobstructed(splat, spiral, replace(spiral, centre=target), host)
    return Orbit(spiral.cameras(settings.count, size), up, placement)
