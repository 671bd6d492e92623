"""What a view should look like, going by its edited neighbours."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..images import box_blur, resize, sample
from ..matching.match import Match

_AGREEMENT = 0.12  # difference of the unedited photos at which trust in a match fades


@dataclass(frozen=True)
class Neighbour:
    photo: Tensor  # [3, h, w]
    edited: Tensor  # [3, h, w]
    match: Match  # from the view being edited into this one


@dataclass(frozen=True)
class Target:
    image: Tensor  # [3, H, W]
    trust: Tensor  # [1, H, W] in [0, 1]


def warped_target(photo: Tensor, neighbours: list[Neighbour]) -> Target:  # [3, H, W]
    """Each pixel takes the edit of the best neighbour that sees it. Averaging would blur."""
    change, trust = torch.zeros_like(photo), torch.zeros_like(photo[:1])
    for neighbour in neighbours:
        both = sample(
            torch.cat([neighbour.photo, neighbour.edited]), neighbour.match.warp_ab, "bicubic"
        )
        before, after = both.clamp(0, 1).chunk(2)
        share = _trust(photo, before, neighbour.match.confidence[None]) * (1 - trust)
        change += share * (after + _kept(before, after) * (photo - before) - photo)
        trust += share
    return Target((photo + _spread(change, trust)).clamp(0, 1), trust)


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


def _spread(weighted: Tensor, weight: Tensor) -> Tensor:  # [C, H, W], [1, H, W] -> [C, H, W]
    """Fill in smoothly what the weight lacks of 1, so that the encoder meets no false edge."""
    if max(weight.shape[1:]) == 1:
        return weighted / weight.clamp(min=1e-9)
    half, half_weight = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (weighted, weight))
    gain = 1 / half_weight.clamp(min=0.25)
    coarse = _spread(half * gain, half_weight * gain)
    return weighted + (1 - weight) * resize(coarse, weight.shape[2], weight.shape[1])
