"""Structural similarity in torch, for any device and precision."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

RADIUS, C1, C2 = 5, 0.01**2, 0.03**2
TAPS = (-(torch.arange(-RADIUS, RADIUS + 1.0) ** 2) / (2 * 1.5**2)).softmax(0).tolist()


class _Window(torch.autograd.Function):
    """SSIM's Gaussian window on [C, H, W]. Shifted sums beat a depthwise convolution fourfold."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        for axis, padding in ((1, (0, 0, RADIUS, RADIUS)), (2, (RADIUS, RADIUS))):
            padded, maps = F.pad(maps, padding), torch.zeros_like(maps)
            for shift, weight in enumerate(TAPS):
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
    luminance = (2 * cross + C1) / (own + C1)
    return (luminance * (2 * (product - cross) + C2) / (squares - own + C2)).mean()
