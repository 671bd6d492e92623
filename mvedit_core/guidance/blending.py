"""One look from several edits of the same surfaces, by which view sees each of them best."""

import torch
from torch import Tensor

from ..imaging.operations import box_blur, sample
from .target import Neighbour, density, warp_edit

_DECISIVENESS = 10  # a view with a fifth more pixels on a surface gets six times the weight
_SMOOTHING = 40  # weights are smoothed over this fraction of an image, so that they do not speckle


def best_seen(
    photo: Tensor,  # [3, H, W]
    own: Tensor,  # [3, H, W], its edit
    others: list[Neighbour],
    leads: list[float],  # of each over this view, in log pixels: ties would be averaged, and blur
) -> Tensor:  # [3, H, W]
    """Two views' blend weights have the same ratio in both views, so they reach the same image."""
    total, weights = own, torch.ones_like(own[:1])
    radius = max(1, max(own.shape) // _SMOOTHING)
    for other, lead in zip(others, leads, strict=True):
        image, confidence = warp_edit(photo, other)
        if other.detail is not None:
            confidence = confidence * sample(other.detail, other.match.warp_ab)
        log_pixels = density(other.match, other.edited[0].numel()).clamp(0.1, 4).log()
        support = box_blur(confidence, radius).clamp(min=1e-3)
        advantage = box_blur(confidence * log_pixels, radius) / support
        # Apply confidence after the sigmoid, so that a sharp view cannot override a bad match.
        share = confidence**2 * (_DECISIVENESS * (advantage + lead)).sigmoid()
        blend_weight = share / (1 - share).clamp(min=1e-4)
        total, weights = total + blend_weight * image, weights + blend_weight
    return total / weights
