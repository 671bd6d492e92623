"""Matches for the sky and the far background, which move with the cameras' rotation alone."""

import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera, at_infinity
from ..capture.views import View
from ..imaging.operations import box_blur, is_inside, sample
from .warp import Match

CELL = 4  # pixels
_AGREEMENT = 0.05  # of the two photos
_CONFIDENCE = 0.5


def reached(match: Match, weight: Tensor, b: Camera) -> Tensor:  # [H, W] -> [1, h, w], coarse
    """The most weight that the match carries to each part of b."""
    columns, rows = -(-b.width // CELL), -(-b.height // CELL)
    x, y = (
        ((coordinate + 1) * (count / 2)).long().clamp_(0, count - 1)
        for coordinate, count in zip(match.warp_ab.unbind(-1), (columns, rows), strict=True)
    )
    cells = weight.new_zeros(rows * columns)
    cells.scatter_reduce_(0, (y * columns + x).flatten(), weight.flatten(), "amax")
    return cells.view(1, rows, columns)


def with_sky(match: Match, a: View, b: View, unknown_a: Tensor, unknown_b: Tensor) -> Match:
    """Add matches between the parts [1, h, w] whose depth is unknown, where the photos agree."""
    warp = at_infinity(a.camera, b.camera, match.warp_ab.device)
    size = match.confidence.shape
    free = F.interpolate(unknown_a[None].float(), size)[0] * sample(unknown_b.float(), warp) > 0.99
    difference = box_blur((a.pixels() - sample(b.pixels(), warp)).abs().mean(0, keepdim=True), 3)
    is_sky = (free & (difference < _AGREEMENT))[0] & is_inside(warp)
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
