"""What a view should look like, going by its edited neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..images import box_blur, sample, spread_out
from ..matching.match import Match

_AGREEMENT = 0.12  # difference of the unedited photos at which trust in a match fades
_DETAIL = (0.4, 0.7)  # between these, trust in a stretched edit rises from none to full


@dataclass(frozen=True)
class Neighbour:
    photo: Tensor  # [3, h, w]
    edited: Tensor  # [3, h, w]
    match: Match  # from the view being edited into this one
    detail: Tensor | None = None  # [1, h, w], from its own Target; None if it was edited alone


@dataclass(frozen=True)
class Target:
    image: Tensor  # [3, H, W]
    trust: Tensor  # [1, H, W] in [0, 1]
    # [1, H, W]: 1 where the edit is made for this view, and less the more it has been stretched
    # on its way here from the view that made it.
    detail: Tensor


def warped_target(photo: Tensor, neighbours: list[Neighbour]) -> Target:  # [3, H, W]
    """Each pixel takes the edit of the best neighbour that sees it. Averaging would blur."""
    change, (trust, lost) = torch.zeros_like(photo), torch.zeros(2, 1, *photo.shape[1:])
    for neighbour in neighbours:
        match = neighbour.match
        both = sample(torch.cat([neighbour.photo, neighbour.edited]), match.warp_ab, "bicubic")
        before, after = both.clamp(0, 1).chunk(2)
        detail = _density(match)
        if neighbour.detail is not None:
            detail = detail * sample(neighbour.detail, match.warp_ab)
        # An edit made on a surface seen edge-on would be drawn out into streaks.
        unstretched = ((detail - _DETAIL[0]) / (_DETAIL[1] - _DETAIL[0])).clamp(0, 1)
        share = _trust(photo, before, match.confidence[None]) * unstretched * (1 - trust)
        change += share * (after + _kept(before, after) * (photo - before) - photo)
        trust += share
        lost += share * (1 - detail.clamp(max=1))
    return Target((photo + spread_out(change, trust)).clamp(0, 1), trust, 1 - lost)


def _density(match: Match) -> Tensor:  # [1, H, W]
    """The neighbour's pixels for each of ours, against the usual number in this match."""
    found = match.confidence > 0
    if min(found.shape) < 2 or not found.any():
        return torch.ones_like(match.confidence[None])
    down, right = torch.gradient(match.warp_ab, dim=(0, 1))
    area = right[..., 0] * down[..., 1] - right[..., 1] * down[..., 0]
    area = (area / area[found].median()).nan_to_num(1).clamp(0, 2)  # a jump in depth is no area
    return box_blur((area * found)[None], 2) / box_blur(found[None].float(), 2).clamp(min=1e-3)


def _trust(photo: Tensor, before: Tensor, confidence: Tensor) -> Tensor:  # [1, H, W]
    """Drop matches where the unedited photos disagree; close pinholes, and feather the edges."""
    ours, theirs = ((x * confidence).sum((1, 2), keepdim=True) + 1e-3 for x in (photo, before))
    exposure = (ours / theirs).clamp(0.5, 2)
    difference = box_blur(photo - (before * exposure).clamp(max=1), 1).abs().mean(0, keepdim=True)
    trust = (3 * confidence).clamp(max=1) * torch.exp(-((difference / _AGREEMENT) ** 4))
    return trust * (2 * box_blur(trust, 2) - 0.6).clamp(0, 1)


def _kept(before: Tensor, after: Tensor) -> Tensor:  # [3, H, W] twice -> [1, H, W]
    """How much of the photo's detail the edit let through: a local regression slope.

    That much of what warping lost (sharpness, alignment, this view's highlights) is put back.
    """
    before, after = ((x - box_blur(x, 2)).mean(0, keepdim=True) for x in (before, after))
    return (box_blur(before * after, 4) / (box_blur(before * before, 4) + 1e-5)).clamp(0, 1)
