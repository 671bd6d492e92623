"""Photometric losses: (render, target) -> a number. Both are [3, H, W]."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...imaging.perceptual import MIN_SIDE, Perceptual
from ..render.rasterisers import kernels_on
from .ssim import ssim

PhotometricLoss = Callable[[Tensor, Tensor], Tensor]
_SSIM_WEIGHT = 0.2


def l1_and_ssim(render: Tensor, target: Tensor) -> Tensor:
    """The loss of standard 3DGS training. The target gets no gradient."""
    if (run := kernels_on(render.device)) is None:
        dissimilarity = 1 - ssim(render, target.detach())
        return F.l1_loss(render, target.detach()).lerp(dissimilarity, _SSIM_WEIGHT)
    from ..render.kernels.autograd import L1AndSsim

    loss: Any = L1AndSsim.apply(run, render, target, _SSIM_WEIGHT)
    return loss


def charbonnier(render: Tensor, target: Tensor) -> Tensor:
    """Squared for small errors, so that edits which disagree are averaged smoothly."""
    return ((render - target).square() + 0.1**2).sqrt().mean()


def with_ssim_for_colour(perceptual: PhotometricLoss) -> PhotometricLoss:
    """The perceptual loss moves only the brightness. Left alone, LPIPS paints coloured speckles."""

    def loss(render: Tensor, target: Tensor) -> Tensor:
        brightness = render.mean(0, keepdim=True)
        only_brightness = render.detach() + brightness - brightness.detach()
        return perceptual(only_brightness, target) + l1_and_ssim(render, target)

    return loss


def l1_and_lpips(
    perceptual: Perceptual, weight: float, crop: int | None, generator: torch.Generator
) -> PhotometricLoss:
    """The paper's loss for fine-tuning (appendix C). LPIPS sees one random crop, if any."""

    def loss(render: Tensor, target: Tensor) -> Tensor:
        l1 = F.l1_loss(render, target)
        if min(render.shape[1:]) < MIN_SIDE:
            return l1
        window = [slice(None)] * 3
        if crop:
            for axis in (1, 2):
                spare = max(0, render.shape[axis] - crop)
                start = int(torch.randint(spare + 1, (), generator=generator))
                window[axis] = slice(start, start + crop)
        crops = (image[tuple(window)][None] for image in (render, target))
        return l1 + weight * perceptual(*crops)[0].to(l1.device)

    return loss
