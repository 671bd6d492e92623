"""Matching by reprojection through depth. It needs no weights."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import View, Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.operations import box_blur, normalised, sample
from ..runtime.cache import Tensors, digest
from ..splats.align.check import require_transform
from ..splats.gaussians import Gaussians
from ..splats.surface.depth_maps import subsampled
from ..splats.surface.fusion import REFERENCE_SIDE, Surface, SurfaceMap
from .match_set import Matches, match_views
from .sky import with_sky
from .warp import Match, thresholded

_OVERLAP_SIZE = 64
DEPTH_TOLERANCE = 0.03  # of the depth
# A match that is visible, but may be a pixel or more off, has this confidence. It still carries an
# edit. It is not scored, and it gives way to a better one.
_IMPRECISE = 0.4
_PRECISE = 0.04  # pixels of expected error. On the generated scene, 99% are then within a pixel
_PHOTO_NOISE = 0.003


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
    transform = require_transform(splat, views, host)
    surface = Surface(splat, (views.unedited or views).transformed(transform), host)
    return match_views(views, DepthMatcher(surface, transform, host), host)


def splat_of(matches: Matches) -> Gaussians | None:
    """The splat that they were made through, if they were."""
    return matches.matcher.surface.splat if isinstance(matches.matcher, DepthMatcher) else None


class _ThroughDepth(ABC):
    sees_pictures, tolerance, transform = False, DEPTH_TOLERANCE, np.eye(4)

    @abstractmethod
    def _depth(self, view: View) -> Tensor:  # [H, W]
        ...

    def overlap(self, a: View, b: View) -> float:
        """Of what has a depth, which for an object is a small part of the image."""
        covered = float((self._depth(a) > 0).float().mean())
        return min(1, self._match(a, b, _OVERLAP_SIZE).overlap / max(covered, 0.01))

    def points(self, view: View, size: int) -> Tensor:  # [h, w, 3]; NaN where nothing is seen
        camera = view.camera.transformed(self.transform).capped(size)
        depth = subsampled(self._depth(view), camera)
        return camera.unproject(depth).masked_fill(depth[..., None] == 0, torch.nan)

    def _precision(self, a: View, b: View, match: Match) -> Tensor:  # [H, W] in [0, 1]
        return torch.ones_like(match.confidence)

    def match(self, a: View, b: View) -> Match:
        match = self._match(a, b, max(a.camera.width, a.camera.height))
        ceiling = _IMPRECISE + (1 - _IMPRECISE) * self._precision(a, b, match)
        match = Match(match.warp_ab, match.confidence.minimum(ceiling))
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
    tolerance = 2 * DEPTH_TOLERANCE  # predicted depth agrees less well between views

    def __init__(self, views: Views) -> None:
        self.key = digest("supplied depth", *(digest(self._depth(view)) for view in views))

    def release(self) -> None:
        """It holds no model."""

    def _depth(self, view: View) -> Tensor:  # [H, W]
        assert view.depth
        return view.depth()["depth"]


class DepthMatcher(_ThroughDepth):
    def __init__(self, surface: Surface, transform: np.ndarray, host: Host) -> None:
        """`transform` [4, 4] takes the capture's world to the surface's."""
        self.surface, self.store = surface, host.store
        self.transform, self.key = transform, digest("depth", surface.key, transform)

    def release(self) -> None:
        self.surface.release()

    def _seen_by(self, view: View) -> SurfaceMap:
        camera = view.camera.transformed(self.transform)

        def build() -> Tensors:
            return vars(self.surface.seen_by(camera))

        return SurfaceMap(**self.store.get(digest("surface map", self.key, camera.key), build))

    def _depth(self, view: View) -> Tensor:  # [H, W]
        return self._seen_by(view).depth

    def _precision(self, a: View, b: View, match: Match) -> Tensor:  # [H, W]
        """An error in depth moves a match by more, the wider the two cameras stand apart.

        A match is also less likely to be precise where the photos differ more than is usual.
        """
        here, there = (view.camera.transformed(self.transform) for view in (a, b))
        seen, there = self._seen_by(a), there.capped(REFERENCE_SIDE)
        depths = (seen.depth, seen.depth * (1 + seen.uncertainty))
        near, far = (there.project(here.unproject(depth))[0] for depth in depths)
        difference = (a.image() - sample(b.image(), match.warp_ab)).abs().mean(0, keepdim=True)
        difference = box_blur(difference, 1)[0] + _PHOTO_NOISE
        usual = difference[match.confidence > 0].nanmedian()
        error = (far - near).norm(dim=-1) * (difference / usual) ** 0.7
        return torch.exp(-error / _PRECISE).nan_to_num()
