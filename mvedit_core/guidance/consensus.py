"""One look from several edits of the same surfaces, by which view sees each of them best."""

import torch
from torch import Tensor

from ..images import box_blur, sample
from .target import Neighbour, density, offer

_DECISIVENESS = 10  # a view with a fifth more pixels on a surface has six times the say
_SMOOTHING = 40  # the say is smoothed over this fraction of a picture, so that it has no speckle


def best_seen(
    photo: Tensor,  # [3, H, W]
    own: Tensor,  # [3, H, W], its edit
    others: list[Neighbour],
    leads: list[float],  # of each over this view, in log pixels: ties would be averaged, and blur
) -> Tensor:  # [3, H, W]
    """The ratio of two views' say is the same in both of them, so they come to the same picture."""
    total, weights = own, torch.ones_like(own[:1])
    radius = max(1, max(own.shape) // _SMOOTHING)
    for other, lead in zip(others, leads, strict=True):
        offered, pixels = offer(photo, other), density(other.match, other.edited[0].numel())
        trust = offered.trust * (
            1 if other.detail is None else sample(other.detail, other.match.warp_ab)
        )
        more = box_blur(trust * pixels.clamp(0.1, 4).log(), radius) / box_blur(trust, radius).clamp(
            min=1e-3
        )
        # Trust scales the share that results, and not the say, or a great say would undo it.
        share = trust**2 * (_DECISIVENESS * (more + lead)).sigmoid()
        say = share / (1 - share).clamp(min=1e-4)
        total, weights = total + say * offered.image, weights + say
    return total / weights
