"""Choosing how to show a splat first: upright, and as one of its views sees it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..capture.camera import Camera
from ..host import Host
from .gaussians import Gaussians
from .orbit import OrbitSettings, plan_orbit, solid_points
from .upright import Vector, up_of_cameras

_BEST_ELEVATION = math.radians(15)  # a little from above, as people photograph things
_ANY_SIZE = 64  # no image is made, so only the field of view counts
_CENTRAL = 0.15  # of a view's shorter side, around its middle: where the subject is looked for


@dataclass(frozen=True, eq=False)
class Framing:
    camera: Camera
    up: np.ndarray  # [3]
    target: np.ndarray  # [3]: the point of the subject that the camera looks at
    bottom: float  # how far the ground lies below that point

    def rotated(self, rotation: np.ndarray) -> "Framing":  # [3, 3]
        transform = np.eye(4)
        transform[:3, :3] = rotation
        camera = self.camera.transformed(transform)
        return Framing(camera, rotation @ self.up, rotation @ self.target, self.bottom)


def best_view(cameras: Sequence[Camera]) -> int:
    """The camera that aims where the others do, from a natural height."""
    up = up_of_cameras(cameras)
    centres, forwards = np.array([(c.centre, c.forward) for c in cameras]).swapaxes(0, 1)
    across = np.eye(3) - forwards[:, :, None] * forwards[:, None]  # drops what lies along a ray
    focus = np.linalg.lstsq(across.sum(0), np.einsum("nij,nj->i", across, centres), rcond=None)[0]
    toward = (focus - centres) / (np.linalg.norm(focus - centres, axis=1, keepdims=True) + 1e-12)
    off_target = np.arccos((toward * forwards).sum(1).clip(-1, 1))
    off_height = abs(np.arcsin(-(forwards @ up).clip(-1, 1)) - _BEST_ELEVATION)
    return int((off_target + off_height / 2).argmin())


def frame_splat(splat: Gaussians, cameras: Sequence[Camera]) -> Framing:
    """`cameras` are in the splat's coordinates."""
    camera, up, points = cameras[best_view(cameras)], up_of_cameras(cameras), solid_points(splat)
    pixels, depths = (x.numpy() for x in camera.project(torch.from_numpy(points)))
    offsets = np.linalg.norm(pixels - [camera.width / 2, camera.height / 2], axis=1)
    is_central = (depths > 0) & (offsets < _CENTRAL * min(camera.width, camera.height))
    distance = float(np.median(depths[is_central] if is_central.any() else abs(depths))) or 1.0
    target = camera.resized(1, 1).unproject(torch.tensor([[distance]]).double())[0, 0].numpy()
    nearby = points[np.linalg.norm(points - target, axis=1) < distance]
    bottom = -float(np.quantile((nearby - target) @ up, 0.005)) if len(nearby) else 0.0
    return Framing(camera, up, target, bottom)


def framed_alone(splat: Gaussians, usual_up: Vector, host: Host) -> Framing:
    """For a splat whose cameras are not known."""
    orbit = plan_orbit(splat, _ANY_SIZE, OrbitSettings(usual_up=usual_up), host)
    return frame_splat(splat, orbit.cameras)
