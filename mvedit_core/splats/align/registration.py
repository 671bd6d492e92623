"""Finding how a splat was moved, turned and scaled, from features in its renders and the photos.

A frame is a 4x4 similarity from the capture's world to the splat's.
"""

from dataclasses import dataclass

import numpy as np
import torch

from ...capture.camera import Camera, look_at
from ...capture.recovery.keypoints import FEWEST, MISS, Features, sift, solve_pose
from ...capture.views import View, Views, evenly
from ...host import Host
from ..gaussians import Gaussians
from ..orbit import extent_of, on_a_sphere
from ..render.rasterisers import own_rasteriser
from ..render.supersampling import Supersampled

_PHOTOS = 24
_DIRECTIONS, _DISTANCES = 32, (2.5, 1.2, 5.0, 0.3)  # the latter in radii of the splat's core


@dataclass(frozen=True)
class _Sighting:
    """Points of the splat, and where a photo shows them."""

    camera: Camera
    pixels: np.ndarray  # [M, 2]
    points: np.ndarray  # [M, 3]

    def errors(self, transform: np.ndarray) -> np.ndarray:  # [M, 2] in widths of the image
        found = self.camera.transformed(transform).project(torch.from_numpy(self.points))[0].numpy()
        return ((found - self.pixels) / self.camera.width).clip(-1, 1)


def _sighting(view: View, photo: Features, drawn: Features) -> _Sighting:
    return _Sighting(view.camera, *photo.paired_with(drawn))


class Registration:
    def __init__(self, splat: Gaussians, views: Views, host: Host) -> None:
        self.rasteriser, self.host = own_rasteriser(host), host
        self.splat = splat.to(self.rasteriser.device)
        chosen = host.progress.track("Finding features", evenly(len(views), _PHOTOS))
        self.photos = [(views[index], sift(views[index].image(), host)) for index in chosen]

    def search(self) -> np.ndarray | None:
        """Look at the splat from all round, and place the photos by what they share with that."""
        lens, (centre, radius) = self.photos[0][0].camera.capped(512), extent_of(self.splat, 0.5)
        side = max(lens.width, lens.height)
        placed: list[tuple[_Sighting, np.ndarray]] = []
        for distance in _DISTANCES:
            for way in self.host.progress.track("Locating the splat", on_a_sphere(_DIRECTIONS)):
                pose = look_at(centre + distance * radius * way, centre, np.array([0, -1.0, 0]))
                drawn = self._drawn(Camera(side, side, side, side, side / 2, side / 2, pose))
                sightings = [_sighting(*photo, drawn) for photo in self.photos]
                sightings.sort(key=lambda sighting: -len(sighting.pixels))
                placed += filter(None, map(self._place, sightings[:2]))
            if (transform := _agreed_frame(placed)) is not None:
                return transform
        return None

    def refine(self, transform: np.ndarray) -> np.ndarray:
        """Renders from nearly the photos' own cameras match them closely."""
        for _ in range(2):
            sightings = [
                _sighting(view, features, self._drawn(view.camera.transformed(transform)))
                for view, features in self.host.progress.track("Aligning the splat", self.photos)
            ]
            if sum(len(sighting.pixels) for sighting in sightings) >= 2 * FEWEST:
                transform = _fitted(transform, sightings)
        return transform

    def _drawn(self, camera: Camera) -> Features:
        features = sift(Supersampled(self.rasteriser, 2)(self.splat, camera).image, self.host)
        return features.lifted(camera, self.rasteriser.depth(self.splat, camera).cpu())

    def _place(self, s: _Sighting) -> tuple[_Sighting, np.ndarray] | None:
        """The inliers, and the photo's camera-to-world matrix in the splat's frame."""
        if (found := solve_pose(s.pixels, s.points, s.camera, self.host)) is None:
            return None
        pose, inliers = found
        return _Sighting(s.camera, s.pixels[inliers], s.points[inliers]), np.linalg.inv(pose)


def _agreed_frame(placed: list[tuple[_Sighting, np.ndarray]]) -> np.ndarray | None:
    """Each placed photo gives the turn. Those that agree on it give the scale and the shift."""
    if len(placed) < 3:
        return None
    turns = np.array([pose[:3, :3] @ s.camera.world_to_camera[:3, :3] for s, pose in placed])
    agree = (np.einsum("aij,bij->ab", turns, turns) - 1) / 2 > np.cos(np.radians(8))
    best = (agree @ [len(s.pixels) for s, _ in placed]).argmax()
    group = [entry for entry, agrees in zip(placed, agree[best], strict=True) if agrees]
    ours = np.array([s.camera.centre for s, _ in group]) @ turns[best].T
    theirs = np.array([pose[:3, 3] for _, pose in group])
    gaps = [np.linalg.norm(centres[:, None] - centres, axis=2) for centres in (ours, theirs)]
    if len(group) < 3 or not (apart := gaps[0] > max(0.3 * gaps[0].max(), 1e-9)).any():
        return None
    transform, scale = np.eye(4), np.median(gaps[1][apart] / gaps[0][apart])
    transform[:3, :3], transform[:3, 3] = (
        scale * turns[best],
        np.median(theirs - scale * ours, axis=0),
    )
    return _fitted(transform, [s for s, _ in group]) if scale > 0 else None


def _fitted(transform: np.ndarray, sightings: list[_Sighting]) -> np.ndarray:
    """The nearby frame with the least reprojection error. Wrong matches count for little."""
    from scipy.optimize import least_squares
    from scipy.spatial.transform import Rotation

    points = np.concatenate([sighting.points for sighting in sightings])
    middle = np.median(points, axis=0)
    reach = np.median(np.linalg.norm(points - middle, axis=1))

    def nudged(x: np.ndarray) -> np.ndarray:  # [7]: a turn, a shift and a log scale
        nudge = np.eye(4)
        nudge[:3, :3] = np.exp(x[6]) * Rotation.from_rotvec(x[:3]).as_matrix()
        nudge[:3, 3] = middle + reach * x[3:6] - nudge[:3, :3] @ middle
        return nudge @ transform

    def errors(x: np.ndarray) -> np.ndarray:
        return np.concatenate([sighting.errors(nudged(x)) for sighting in sightings]).ravel()

    x = np.zeros(7)
    for miss in (3 * MISS, MISS / 5):
        x = least_squares(errors, x, bounds=(-1, 1), loss="cauchy", f_scale=miss, max_nfev=30).x
    return nudged(x)
