"""Matching by reprojection through depth. It needs no weights."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import View, Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.operations import box_blur, fading, normalised, resize, sample
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from ..splats.align.check import require_transform
from ..splats.gaussians import Gaussians
from ..splats.surface.depth_maps import smoothed
from ..splats.surface.fusion import REFERENCE_SIDE, Surface, SurfaceMap
from .geometry import Geometry
from .match_set import Matches, match_views
from .matcher import Matcher
from .sky import with_sky
from .warp import Match, thresholded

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
    certainty = fading(0.5 * ((seen - depths) / (tolerance * depths)) ** 2)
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
    return match_views(views, DepthMatcher(*_surface_of(splat, views, host), host), host)


def rough_geometry(views: Views, splat: Gaussians | None, host: Host) -> Geometry | None:
    """Good enough to choose the pairs for another matcher. None if the views have no depth."""
    if splat is None:
        return _supplied() if views.has_cameras and all(view.depth for view in views) else None
    surface, transform = _surface_of(splat, views, host)

    def depth(view: View) -> Tensor:
        camera = view.camera.transformed(transform).capped(REFERENCE_SIDE)
        return smoothed(surface.rough_depth(camera), (1, 2))

    return Geometry(depth, transform, DEPTH_TOLERANCE, surface.release)


def _surface_of(splat: Gaussians, views: Views, host: Host) -> tuple[Surface, np.ndarray]:
    """With the transform [4, 4] that takes the capture's world to the surface's."""
    transform = require_transform(splat, views, host)
    return Surface(splat, (views.unedited or views).transformed(transform), host), transform


def _supplied() -> Geometry:
    def depth(view: View) -> Tensor:
        assert view.depth
        return view.depth()["depth"]

    return Geometry(depth, np.eye(4), 2 * DEPTH_TOLERANCE)  # it agrees less well between views


def splat_of(matches: Matches) -> Gaussians | None:
    """The splat that they were made through, if they were."""
    return matches.matcher.surface.splat if isinstance(matches.matcher, DepthMatcher) else None


class _ThroughDepth(Matcher):
    sees_pictures = False

    def __init__(self, geometry: Geometry) -> None:
        """Its depth has each view's own resolution."""
        self.geometry = self._geometry = geometry

    def match(self, a: View, b: View) -> Match:
        geometry = self._geometry
        here, there = ((geometry.camera(view), geometry.depth(view)) for view in (a, b))
        match = reproject(*here, *there, geometry.tolerance)
        match = Match(match.warp_ab, match.confidence.clamp(max=self._ceiling(a, b, match)))
        empty = [depth[None] == 0 for _, depth in (here, there)]
        has_sky = not a.has_layer("alpha") and empty[0].any()
        return with_sky(match, a, b, *empty) if has_sky else match

    def _ceiling(self, a: View, b: View, match: Match) -> Tensor:  # [H, W]
        """The most confidence that a match may have."""
        return torch.ones_like(match.confidence)


class SuppliedDepthMatcher(_ThroughDepth):
    def __init__(self, views: Views) -> None:
        super().__init__(geometry := _supplied())
        self.key = digest("supplied depth", *(digest(geometry.depth(view)) for view in views))


class DepthMatcher(_ThroughDepth):
    def __init__(self, surface: Surface, transform: np.ndarray, host: Host) -> None:
        """`transform` [4, 4] takes the capture's world to the surface's."""
        super().__init__(Geometry(self._depth, transform, DEPTH_TOLERANCE, surface.release))
        self.surface, self.host = surface, host
        self.key = digest("depth", surface.key, transform)

    def _seen_by(self, view: View) -> SurfaceMap:
        def build() -> Tensors:
            return vars(self.surface.seen_by(self._geometry.camera(view)))

        key = digest("surface map", self.key, view.camera.key)
        return SurfaceMap(**self.host.cached(key, build, self.host.saves_cheap_work))

    def _depth(self, view: View) -> Tensor:  # [H, W]
        return self._seen_by(view).depth

    def _ceiling(self, a: View, b: View, match: Match) -> Tensor:  # [H, W]
        """An error in depth moves a match by more, the wider the two cameras stand apart.

        A match is also less likely to be precise where the photos differ more than is usual.
        This is judged at the resolution of the surface's references.
        """
        here, there = (self._geometry.camera(view).capped(REFERENCE_SIDE) for view in (a, b))
        seen, size = self._seen_by(a), (here.height, here.width)
        stacked = torch.stack([seen.depth, seen.uncertainty, match.confidence])
        maps = [stacked, match.warp_ab.movedim(-1, 0), a.pixels()]
        (depth, uncertainty, confidence), warp_ab, photo = (
            F.interpolate(each[None], size, mode="nearest-exact")[0] for each in maps
        )
        depths = (depth, depth * (1 + uncertainty))
        near, far = (there.project(here.unproject(each))[0] for each in depths)
        difference = (photo - sample(b.pixels(), warp_ab.movedim(0, -1))).abs()
        difference = box_blur(difference.mean(0, keepdim=True), 1)[0] + _PHOTO_NOISE
        usual = difference.where(confidence > 0, torch.nan).nanmedian()
        error = torch.hypot(*(far - near).unbind(-1)) * (difference / usual) ** 0.7
        ceiling = _IMPRECISE + (1 - _IMPRECISE) * fading(error / _PRECISE).nan_to_num()
        return resize(ceiling[None], a.camera.width, a.camera.height)[0]
