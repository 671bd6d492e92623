"""The loss of 3DGS, L1 and SSIM together, and its gradient.

SSIM's window is separable, so each direction takes two kernels: down the columns, then along the
rows. Images have their channels stacked, [C * H, W]. The maps between the two kernels have RADIUS
zeros at each end of a row.
"""

import numpy as np
from numba import prange

from ...optim.ssim import C1, C2, RADIUS, TAPS
from .jit import across, inline

_TAPS, _C1, _C2 = np.array(TAPS, np.float32), np.float32(C1), np.float32(C2)
_SIZE = len(TAPS)


@inline
def _tap_down(row: int, y: int, height: int, k: int) -> tuple[int, float]:
    """The row that tap k reads, and its weight, which is 0 beyond the channel's edge."""
    is_inside = (y + k >= RADIUS) & (y + k < height + RADIUS)
    return (row + k - RADIUS if is_inside else row), (_TAPS[k] if is_inside else 0.0)


def window_images(
    render: np.ndarray,  # [C * H, W]
    target: np.ndarray,  # [C * H, W]
    height: int,
    moments: np.ndarray,  # [C * H, 4, W + 2 * RADIUS] out: a, b, a a + b b and a b
) -> None:
    width = render.shape[1]
    for i in prange(len(render)):
        row = np.int64(i)
        y = row % height
        for x in across(RADIUS):
            for k in range(4):
                moments[row, k, x] = moments[row, k, x + width + RADIUS] = 0.0
        for x in across(width):
            mean_a = mean_b = squares = product = 0.0
            for k in range(_SIZE):
                other, weight = _tap_down(row, y, height, k)
                a, b = render[other, x], target[other, x]
                mean_a, mean_b = mean_a + weight * a, mean_b + weight * b
                squares, product = squares + weight * (a * a + b * b), product + weight * (a * b)
            at = np.uint64(x + RADIUS)
            moments[row, 0, at], moments[row, 1, at] = mean_a, mean_b
            moments[row, 2, at], moments[row, 3, at] = squares, product


@inline
def _along(maps: np.ndarray, row: int, which: int, x: int) -> float:  # [C * H, K, W + 2 * RADIUS]
    total = 0.0
    for k in range(_SIZE):
        total += _TAPS[k] * maps[row, which, np.uint64(x + k)]
    return total


def pixel_losses(
    render: np.ndarray,  # [C * H, W]
    target: np.ndarray,  # [C * H, W]
    moments: np.ndarray,  # [C * H, 4, W + 2 * RADIUS]
    ssim_weight: float,
    losses: np.ndarray,  # [C * H, W] out
    partials: np.ndarray,  # [C * H, 3, W] out: SSIM's derivatives by all the moments but b
) -> None:
    for row in prange(len(render)):
        for x in across(render.shape[1]):
            mean_a, mean_b = _along(moments, row, 0, x), _along(moments, row, 1, x)
            squares, product = _along(moments, row, 2, x), _along(moments, row, 3, x)
            cross, own = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
            by_own, by_variance = 1.0 / (own + _C1), 1.0 / (squares - own + _C2)
            luminance = (2.0 * cross + _C1) * by_own
            structure = (2.0 * (product - cross) + _C2) * by_variance
            ssim, l1 = luminance * structure, abs(render[row, x] - target[row, x])
            losses[row, x] = (1.0 - ssim_weight) * l1 + ssim_weight * (1.0 - ssim)
            v_cross = 2.0 * (structure * by_own - luminance * by_variance)
            partials[row, 0, x] = v_cross * mean_b + 2.0 * mean_a * ssim * (by_variance - by_own)
            partials[row, 1, x] = -ssim * by_variance
            partials[row, 2, x] = 2.0 * luminance * by_variance


def window_partials(
    partials: np.ndarray,  # [C * H, 3, W]
    height: int,
    windowed: np.ndarray,  # [C * H, 3, W + 2 * RADIUS] out
) -> None:
    width = partials.shape[2]
    for i in prange(len(partials)):
        row = np.int64(i)
        y = row % height
        for which in range(3):
            for x in across(RADIUS):
                windowed[row, which, x] = windowed[row, which, x + width + RADIUS] = 0.0
            for x in across(width):
                total = 0.0
                for k in range(_SIZE):
                    other, weight = _tap_down(row, y, height, k)
                    total += weight * partials[other, which, x]
                windowed[row, which, np.uint64(x + RADIUS)] = total


def pixel_gradients(
    render: np.ndarray,  # [C * H, W]
    target: np.ndarray,  # [C * H, W]
    windowed: np.ndarray,  # [C * H, 3, W + 2 * RADIUS]
    ssim_weight: float,
    v_mean: np.ndarray,  # [1], the gradient of the mean of the pixels' losses
    v_render: np.ndarray,  # [C * H, W] out
) -> None:
    for row in prange(len(render)):
        v_loss = v_mean[0] / np.float32(render.size)
        for x in across(render.shape[1]):
            a, b = render[row, x], target[row, x]
            v_mean_a, v_squares = _along(windowed, row, 0, x), _along(windowed, row, 1, x)
            v_ssim = v_mean_a + 2.0 * a * v_squares + b * _along(windowed, row, 2, x)
            sign = (1.0 if a > b else 0.0) - (1.0 if a < b else 0.0)
            v_render[row, x] = v_loss * ((1.0 - ssim_weight) * sign - ssim_weight * v_ssim)
