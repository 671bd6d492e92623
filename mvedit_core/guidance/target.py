"""What a view should look like, going by its edited neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..imaging.operations import box_blur, fading, kept_detail, sample, spread_out
from ..matching.warp import Match

_AGREEMENT = 0.12  # difference of the unedited photos at which confidence in a match fades
SHARP = (0.4, 0.7)  # between these, confidence in a stretched edit rises from none to full
_ANY_DETAIL = (0.02, 0.1)
_MEDIAN_SIDE = 160  # a median is taken over at most so many pixels a side


@dataclass(frozen=True)
class Neighbour:
    photo: Tensor | None  # [3, h, w]; None if the match is one between edits
    edited: Tensor  # [3, h, w]
    match: Match  # from the view being edited into this one
    detail: Tensor | None = None  # [1, h, w], from its own Target; None if it was edited alone
    key: str = ""  # a digest of what all of these were made from


@dataclass(frozen=True)
class Target:
    image: Tensor  # [3, H, W]
    confidence: Tensor  # [1, H, W] in [0, 1]
    # [1, H, W]: 1 where the edit is made for this view, and less the more it has been stretched
    # on its way here from the view that made it.
    detail: Tensor


@dataclass(frozen=True)
class Blend:
    """What the neighbours see of a view, before its holes are filled."""

    weighted: Tensor  # [3, H, W] their edit, times the confidence
    confidence: Tensor  # [1, H, W]
    detail: Tensor  # [1, H, W]

    def on(
        self,
        base: Tensor,  # [3, H, W], for what no neighbour sees
        reach: float = 1.0,  # how much that is drawn toward the colours of what they do see
        radius: int = 0,  # above 0, only so many pixels away from those
    ) -> Target:
        change = self.weighted.addcmul(self.confidence, base, value=-1)
        near = (2 * box_blur(self.confidence, radius)).clamp(max=1) if radius else 1
        image = base + change.lerp(spread_out(change, self.confidence), reach * near)
        return Target(image.clamp(0, 1), self.confidence, self.detail)


def blended(
    photo: Tensor,  # [3, H, W]
    neighbours: list[Neighbour],
    stretched: bool = False,  # where there is no better, take even an edit that is drawn out
) -> Blend:
    """Each pixel takes the edit of the best neighbour that sees it. Averaging would blur."""
    warped = [warped_view(photo, neighbour) for neighbour in neighbours]
    weighted, (confidence, lost) = torch.zeros_like(photo), photo.new_zeros(2, 1, *photo.shape[1:])
    # An edit made on a surface seen edge-on would be drawn out into streaks.
    for low, high in (SHARP, _ANY_DETAIL) if stretched else (SHARP,):
        for each in warped:
            sharpness = ((each.detail - low) / (high - low)).clamp(0, 1)
            share = each.confidence * sharpness * (1 - confidence)
            weighted.addcmul_(share, each.image)
            confidence += share
            lost.addcmul_(share, 1 - each.detail.clamp(max=1))
    return Blend(weighted, confidence, 1 - lost)


def warped_target(photo: Tensor, neighbours: list[Neighbour]) -> Target:  # [3, H, W]
    return blended(photo, neighbours).on(photo)


def warped_view(photo: Tensor, neighbour: Neighbour) -> Target:  # [3, H, W]
    """The target, going by one neighbour alone."""
    detail = density(neighbour.match)
    if neighbour.detail is not None:
        detail = detail * sample(neighbour.detail, neighbour.match.warp_ab)
    return Target(*warp_edit(photo, neighbour), detail)


def warp_edit(photo: Tensor, neighbour: Neighbour) -> tuple[Tensor, Tensor]:  # [3, H, W], [1, H, W]
    """The neighbour's edit in this view, and the confidence in it."""
    match = neighbour.match
    confidence = (3 * match.confidence[None]).clamp(max=1)
    images = [neighbour.edited] if neighbour.photo is None else [neighbour.edited, neighbour.photo]
    warped = sample(torch.cat(images), match.warp_ab, "bicubic").clamp_(0, 1)
    image, before = warped[:3], warped[3:]
    if neighbour.photo is not None:
        confidence = confidence * agreement(photo, before, match.confidence[None])
        image = image.addcmul(kept_detail(before, image), photo - before)
    # Close pinholes, and feather the edges.
    return image, confidence * (2 * box_blur(confidence, 2) - 0.6).clamp(0, 1)


def density(match: Match, pixels: int = 0) -> Tensor:  # [1, H, W]
    """How many of the neighbour's `pixels` show each of ours; else against the usual number."""
    found = match.confidence > 0
    if min(found.shape) < 2:
        return torch.ones_like(match.confidence[None])
    (x_down, y_down), (x_right, y_right) = torch.gradient(match.warp_ab.movedim(-1, 0), dim=(1, 2))
    area = x_right * y_down - y_right * x_down
    stride = 1 + max(found.shape) // _MEDIAN_SIDE
    usual = area.where(found, torch.nan)[::stride, ::stride].abs().nanmedian()
    # A jump in depth is no area. Nor is a mirrored one, which is the back of a thin thing.
    area = (area / usual).nan_to_num(1).clamp(0, 2)
    area = area * usual.nan_to_num() * pixels / 4 if pixels else area
    total, share = box_blur(torch.stack([area * found, found]), 2).split(1)
    return total / share.clamp(min=1e-3)


def agreement(photo: Tensor, before: Tensor, confidence: Tensor) -> Tensor:  # [1, H, W]
    """0 where the unedited photos disagree, beyond their exposure, so that a match is wrong."""
    ours, theirs = (x.flatten(1) @ confidence.flatten() + 1e-3 for x in (photo, before))
    exposure = (ours / theirs).clamp(0.5, 2)[:, None, None]
    difference = box_blur(photo - (before * exposure).clamp_(max=1), 1).abs_().mean(0, keepdim=True)
    return fading((difference / _AGREEMENT).square().square())
