"""How a painted splat should look: the old splat, with the paint in front of its surface."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...capture.camera import Camera
from ...capture.layers import Layers
from ...capture.views import View
from ...host import Host
from ..gaussians import Gaussians
from ..surface.fusion import Surface

_HIDDEN = 0.02  # of the depth. Paint that is further behind the surface is out of sight
_MARGIN = 0.1  # of the long side, around the paint, in which the old look is kept
_AROUND = (20, 45)  # degrees off the painted view, at which the paint is looked at too
_DIRECTIONS = 6  # at each of those angles


class Targets:
    def __init__(self, splat: Gaussians, surface: Surface, host: Host) -> None:
        self.rasteriser, self.surface = surface.rasteriser, surface
        self.splat, self.scratch = splat.to(self.rasteriser.device), host.scratch()

    @torch.no_grad()
    def visible(self, paint: Gaussians, camera: Camera) -> Tensor:  # [4, H, W]
        """The paint alone, with its alpha, where the surface does not hide it."""
        paint = paint.to(self.rasteriser.device)
        drawn, depths = self.rasteriser(paint, camera), camera.project(paint.means)[1]
        depth = self.rasteriser(paint, camera, depths[:, None].expand(-1, 3)).image[0]
        surface = self.surface.seen_by(camera).depth
        is_seen = (depth / drawn.alpha[0].clamp(min=1e-6)).to(surface) < (1 + _HIDDEN) * surface
        return torch.cat([drawn.image, drawn.alpha]).to(surface) * is_seen

    @torch.no_grad()
    def view(self, paint: Gaussians, camera: Camera) -> View:
        """Its selection is the paint's alpha."""
        colour, alpha = self.visible(paint, camera).split([3, 1])
        old = self.rasteriser(self.splat, camera)
        cover = alpha + (1 - alpha) * old.alpha.to(alpha)
        image = colour + (1 - alpha) * old.image.to(alpha) + 1 - cover
        return View.from_layers(
            "the paint", camera, Layers(image, cover, selection=alpha), self.scratch
        )


def cameras_around(camera: Camera, points: Tensor) -> list[Camera]:  # [P, 3]
    """The camera, and others on two cones around it. Each is cropped to the points."""
    from scipy.spatial.transform import Rotation

    pivot, (right, down) = points.median(0).values.double().numpy(), camera.world_to_camera[:2, :3]
    cameras = [camera]
    for ring, degrees in enumerate(_AROUND):
        for step in range(_DIRECTIONS):
            angle = math.tau * (step + ring / 2) / _DIRECTIONS
            axis, move = math.cos(angle) * right + math.sin(angle) * down, np.eye(4)
            move[:3, :3] = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix()
            move[:3, 3] = pivot - move[:3, :3] @ pivot
            cameras.append(camera.transformed(move))
    return [_cropped(each, points) for each in cameras]


def _cropped(camera: Camera, points: Tensor) -> Camera:  # [P, 3]
    size = torch.tensor([camera.width, camera.height])
    low, high = camera.project(points)[0].clamp(0 * size, size).aminmax(dim=0)
    margin = _MARGIN * size.max() + 4
    left, top = (low - margin).clamp(min=0).long().tolist()
    right, bottom = (high + margin).minimum(size).long().tolist()
    cx, cy = camera.cx - left, camera.cy - top
    return replace(camera, width=right - left, height=bottom - top, cx=cx, cy=cy)
