"""Matching by reprojection through a splat's depth. It needs no weights."""

import torch
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import View, Views
from ..host import Host
from ..images import normalised, sample
from ..splats.alignment import require_aligned
from ..splats.gaussians import Gaussians
from ..splats.rasterisers import cpu_rasteriser
from ..store import digest
from .match import Match, thresholded
from .matches import Matches, match_views

_OVERLAP_SIZE = 64
_TOLERANCE = 0.03  # of the depth


def reproject(a: Camera, depth_a: Tensor, b: Camera, depth_b: Tensor, tolerance: float) -> Match:
    """Match through two depth maps [H, W], which hold 0 where nothing is seen.

    Confidence falls as a point lies off the surface that b sees, which is the occlusion test.
    """
    pixels, depths = b.project(a.unproject(depth_a))
    warp_ab = normalised(pixels, b.width, b.height)
    seen = sample(depth_b[None], warp_ab)[0]
    certainty = torch.exp(-0.5 * ((seen - depths) / (tolerance * depths)) ** 2)
    return thresholded(warp_ab, certainty * ((depth_a > 0) & (depths > 0)))


def match_by_depth(views: Views, splat: Gaussians, host: Host) -> Matches:
    require_aligned(splat, views.unedited or views, host)
    return match_views(views, DepthMatcher(splat, host), host)


class DepthMatcher:
    def __init__(self, splat: Gaussians, host: Host) -> None:
        cpu_rasteriser(host)  # compiles the kernels, in a way that can be cancelled
        self.splat, self.store = splat.to("cpu"), host.store
        self.key = digest("depth", splat.key)

    def overlap(self, a: View, b: View) -> float:
        return self._match(a, b, _OVERLAP_SIZE).overlap

    def match(self, a: View, b: View) -> Match:
        return self._match(a, b, max(a.camera.width, a.camera.height))

    def release(self) -> None:
        """It holds nothing on the device."""

    def _match(self, a: View, b: View, size: int) -> Match:
        small, depth = a.camera.capped(size), self._depth(a.camera)
        shape = (small.height, small.width)
        depth = torch.nn.functional.interpolate(depth[None, None], shape, mode="nearest-exact")
        return reproject(small, depth[0, 0], b.camera, self._depth(b.camera), _TOLERANCE)

    def _depth(self, camera: Camera) -> Tensor:  # [H, W]
        from ..splats.cpu.autograd import surface_depth

        key = digest("depth map", self.key, camera.key)
        return self.store.get(key, lambda: {"depth": surface_depth(self.splat, camera)})["depth"]
