"""Photometric losses: (render, target) -> a number. Both are [3, H, W]."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...imaging.perceptual import MIN_SIDE, Perceptual

PhotometricLoss = Callable[[Tensor, Tensor], Tensor]
_TAPS = (-((torch.arange(11.0) - 5) ** 2) / (2 * 1.5**2)).softmax(0).tolist()


class _Window(torch.autograd.Function):
    """SSIM's Gaussian window on [C, H, W]. Shifted sums beat a depthwise convolution fourfold."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        for axis, padding in ((1, (0, 0, 5, 5)), (2, (5, 5))):
            padded, maps = F.pad(maps, padding), torch.zeros_like(maps)
            for shift, weight in enumerate(_TAPS):
                maps.add_(padded.narrow(axis, shift, maps.shape[axis]), alpha=weight)
        return maps

    @staticmethod
    def backward(ctx: Any, *v_maps: Tensor) -> Tensor:
        return _Window.forward(ctx, v_maps[0])  # the window is symmetric


def ssim(a: Tensor, b: Tensor) -> Tensor:  # [3, H, W] twice -> []
    """Wang et al. 2004, with an 11-pixel window and zero padding, as in 3DGS."""
    windowed: Any = [_Window.apply(maps) for maps in (a, b, a * a + b * b, a * b)]
    mean_a, mean_b, squares, product = windowed
    cross, own = mean_a * mean_b, mean_a**2 + mean_b**2
    luminance = (2 * cross + 0.01**2) / (own + 0.01**2)
    return (luminance * (2 * (product - cross) + 0.03**2) / (squares - own + 0.03**2)).mean()


def l1_and_ssim(render: Tensor, target: Tensor) -> Tensor:
    """The loss of standard 3DGS training."""
    return 0.8 * F.l1_loss(render, target) + 0.2 * (1 - ssim(render, target))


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
