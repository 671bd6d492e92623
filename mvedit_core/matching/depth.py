"""Matching by reprojection through depth. It needs no weights."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import View, Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.operations import normalised, sample
from ..runtime.cache import Tensors, digest
from ..splats.align.check import require_transform
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import own_rasteriser
from .match_set import Matches, match_views
from .sky import with_sky
from .warp import Match, thresholded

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


def match_by_depth(views: Views, splat: Gaussians | None, host: Host) -> Matches:
    """Through the splat's depth, or with no splat, through that which came with the views."""
    views.require_cameras()
    if splat is None:
        if not all(view.depth for view in views):
            raise MVEditError(
                "These views have no depth. Give their splat, or use the flow matcher."
            )
        return match_views(views, SuppliedDepthMatcher(views), host)
    return match_views(
        views, DepthMatcher(splat, require_transform(splat, views, host), host), host
    )


class _ThroughDepth(ABC):
    sees_pictures, tolerance, transform = False, _TOLERANCE, np.eye(4)

    @abstractmethod
    def _depth(self, view: View) -> Tensor:  # [H, W]
        ...

    def overlap(self, a: View, b: View) -> float:
        """Of what has a depth, which for an object is a small part of the image."""
        covered = float((self._depth(a) > 0).float().mean())
        return min(1, self._match(a, b, _OVERLAP_SIZE).overlap / max(covered, 0.01))

    def match(self, a: View, b: View) -> Match:
        match = self._match(a, b, max(a.camera.width, a.camera.height))
        empty = [self._depth(view)[None] == 0 for view in (a, b)]
        return (
            with_sky(match, a, b, *empty) if empty[0].any() and a.layers().alpha is None else match
        )

    def _match(self, a: View, b: View, size: int) -> Match:
        here, there = (view.camera.transformed(self.transform) for view in (a, b))
        small, depth = here.capped(size), self._depth(a)
        shape = (small.height, small.width)
        depth = torch.nn.functional.interpolate(depth[None, None], shape, mode="nearest-exact")
        return reproject(small, depth[0, 0], there, self._depth(b), self.tolerance)


class SuppliedDepthMatcher(_ThroughDepth):
    tolerance = 2 * _TOLERANCE  # predicted depth agrees less well between views

    def __init__(self, views: Views) -> None:
        self.key = digest("supplied depth", *(digest(self._depth(view)) for view in views))

    def release(self) -> None:
        """It holds no model."""

    def _depth(self, view: View) -> Tensor:  # [H, W]
        assert view.depth
        return view.depth()["depth"]


class DepthMatcher(_ThroughDepth):
    def __init__(self, splat: Gaussians, transform: np.ndarray, host: Host) -> None:
        self.splat, self.store, self.rasteriser = splat, host.store, own_rasteriser(host)
        self.transform, self.key = transform, digest("depth", splat.key, transform)

    def release(self) -> None:
        self.splat = self.splat.to("cpu")

    def _depth(self, view: View) -> Tensor:  # [H, W]
        camera = view.camera.transformed(self.transform)

        def build() -> Tensors:
            self.splat = self.splat.to(self.rasteriser.device)
            return {"depth": self.rasteriser.depth(self.splat, camera)}

        return self.store.get(digest("depth map", self.key, camera.key), build)["depth"]
