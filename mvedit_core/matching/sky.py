"""Matches for the sky and the far background, which move with the cameras' rotation alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera, at_infinity
from ..capture.views import View
from ..imaging.operations import box_blur, sample
from .warp import Match

CELL = 4  # pixels
_AGREEMENT = 0.05  # of the two photos
_CONFIDENCE = 0.5


def reached(match: Match, weight: Tensor, b: Camera) -> Tensor:  # [H, W] -> [1, h, w], coarse
    """The most weight that the match carries to each part of b."""
    size = torch.tensor([-(-b.width // CELL), -(-b.height // CELL)])
    x, y = ((match.warp_ab + 1) / 2 * size).long().clamp(0 * size, size - 1).flatten(0, 1).T
    cells = torch.zeros(int(size.prod())).scatter_reduce(
        0, y * size[0] + x, weight.flatten(), "amax"
    )
    return cells.view(1, int(size[1]), int(size[0]))


def with_sky(match: Match, a: View, b: View, unknown_a: Tensor, unknown_b: Tensor) -> Match:
    """Add matches between the parts [1, h, w] whose depth is unknown, where the photos agree."""
    warp = at_infinity(a.camera, b.camera)
    size = match.confidence.shape
    free = F.interpolate(unknown_a[None].float(), size)[0] * sample(unknown_b.float(), warp) > 0.99
    difference = box_blur((a.image() - sample(b.image(), warp)).abs().mean(0, keepdim=True), 3)
    is_sky = (free & (difference < _AGREEMENT))[0] & (warp.abs() <= 1).all(-1)
    return Match(
        warp.where(is_sky[..., None], match.warp_ab),
        match.confidence.masked_fill(is_sky, _CONFIDENCE),
    )


def with_sky_where_unmatched(match: Match, a: View, b: View) -> Match:
    """For a matcher that knows no depth."""
    if not (a.camera.is_known and b.camera.is_known):
        return match
    found = (match.confidence > 0).float()
    return with_sky(
        match, a, b, found[None] == 0, box_blur(reached(match, found, b.camera), 1) == 0
    )
