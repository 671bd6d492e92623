"""What cameras and depth say about which views see the same surfaces, without any matching."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import View, Views
from ..host import Host
from ..imaging.operations import is_inside, tensor_like
from ..splats.surface.depth_maps import smoothed, subsampled
from ..splats.surface.fusion import normals_of

CELLS = 32  # along each side of a view, whatever its shape
_STRIDE = 4  # pixels of a coarse depth map, between two cells
_TOLERANCES = 2.4  # a point this far off a surface is where a depth match loses its confidence
_SHARP = 0.55  # of a pair's usual density. With fewer pixels, a surface is seen edge-on
_SKY = 1e4  # times the largest depth


@dataclass(frozen=True)
class Geometry:
    depth: Callable[[View], Tensor]  # [h, w] at any resolution; 0 where nothing is seen
    transform: np.ndarray  # [4, 4] from the capture's world to that of the depth
    tolerance: float  # of the depth
    release: Callable[[], None] = lambda: None

    def camera(self, view: View) -> Camera:
        return view.camera.transformed(self.transform)

    def points(self, view: View, size: int) -> Tensor:  # [h, w, 3]; NaN where nothing is seen
        camera = self.camera(view).capped(size)
        depth = subsampled(self.depth(view), camera)
        return camera.unproject(depth).masked_fill(depth[..., None] == 0, torch.nan)


class Visibility:
    """Compares the centre of each cell of a view with many other views at once."""

    def __init__(self, geometry: Geometry, views: Views, host: Host) -> None:
        side, self.tolerance = CELLS * _STRIDE, _TOLERANCES * geometry.tolerance
        self.cameras = [geometry.camera(view).resized(side, side) for view in views]
        tracked = zip(host.progress.track("Finding depth", views.items), self.cameras, strict=True)
        self.depths = torch.stack([subsampled(geometry.depth(v), camera) for v, camera in tracked])
        self.projections, self.eyes = (
            tensor_like(np.array(values), self.depths)
            for values in (
                [camera.normalised_projection for camera in self.cameras],
                [camera.centre for camera in self.cameras],
            )
        )

    def is_solid(self, view: int) -> Tensor:  # [cells] bool
        """False on sky and on empty space."""
        return _cells(self.depths[view]) > 0

    def compare(self, view: int, others: np.ndarray) -> tuple[Tensor, Tensor]:  # [K, cells] twice
        """Which cells each of the others sees, and which of those it sees sharply enough."""
        camera, depth, solid = self.cameras[view], self.depths[view], self.is_solid(view)
        points = _cells(camera.unproject(depth.where(depth > 0, _SKY * depth.max())))
        normals = _cells(normals_of(camera, smoothed(depth, (1, 2)))[0])
        chosen = tensor_like([view, *others], solid.long())
        projected = self.projections[chosen] @ F.pad(points, (0, 1), value=1.0).T
        depths = projected[:, 2].clamp(min=1e-9)
        grid = (projected[:, :2] / depths[:, None]).clamp(-2, 2).mT
        found = F.grid_sample(
            self.depths[chosen, None], grid[:, None], "nearest", align_corners=False
        )[:, 0, 0]
        agrees = torch.where(solid, (found - depths).abs() < self.tolerance * depths, found == 0)
        sees = (agrees & is_inside(grid) & (projected[:, 2] > 0))[1:]
        # The pixels on a unit of surface, but for the focal length.
        pixels = ((self.eyes[chosen, None] - points) * normals).sum(2) / depths**3
        density = pixels[1:] / pixels[0]
        usual = density.where(sees & solid, torch.nan).nanmedian(1, keepdim=True).values
        return sees, sees & ((density > _SHARP * usual) | ~solid)


def _cells(values: Tensor) -> Tensor:  # [side, side, ...] -> [cells, ...]
    return values[_STRIDE // 2 :: _STRIDE, _STRIDE // 2 :: _STRIDE].flatten(0, 1)
