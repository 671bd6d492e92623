"""Front-to-back alpha compositing on a GPU.

One warp paints a tile. Each of its threads has four pixels of a column, and they share the
2D Gaussians, 32 at a time. A canvas is [4, H, W]: premultiplied colour, then alpha.

Only tools/compile_kernels.py imports this file. The pack runs the PTX that it makes.
"""

import math
from collections.abc import Callable
from typing import Any

import numba.cuda
import numpy as np

from .gaussians2d import (
    MAX_ALPHA,
    MIN_TRANSMITTANCE,
    SURFACE_BAND,
    TILE_HEIGHT,
    TILE_WIDTH,
    WARP,
    shape_gradients,
)
from .jit import inline, prepared
from .projection import MIN_ALPHA

cuda: Any = numba.cuda  # its names mean something else inside a kernel than to a type checker
_OWN = TILE_WIDTH * TILE_HEIGHT // WARP  # pixels a thread
_ALL = 0xFFFFFFFF


def _device(function: Callable[..., Any]) -> Any:
    return cuda.jit(prepared(function), device=True, fastmath=True)


@_device
def _grid_range(count: int) -> range:
    return range(cuda.grid(1), count, cuda.gridsize(1))


def for_the_gpu(function: Callable[..., None]) -> Any:
    """The grid's threads share its `prange` loop."""
    return prepared(function, prange=_grid_range)


def list_pairs(
    order: np.ndarray,  # [V] the visible 2D Gaussians, nearest first
    spans: np.ndarray,  # [V, 4] their first tile's column and row, and their columns and rows
    ends: np.ndarray,  # [V] running total of their tiles
    columns: int,
    tiles: np.ndarray,  # [pairs] out
    members: np.ndarray,  # [pairs] out
) -> None:
    for i in _grid_range(len(order)):
        at = ends[i] - spans[i, 2] * spans[i, 3]
        for y in range(spans[i, 1], spans[i, 1] + spans[i, 3]):
            for x in range(spans[i, 0], spans[i, 0] + spans[i, 2]):
                tiles[at], members[at] = y * columns + x, order[i]
                at += 1


@_device
def _place(starts: np.ndarray) -> tuple[Any, ...]:  # [tiles + 1]
    """This thread's top pixel, and the range of its tile's pairs."""
    lane, tile = cuda.threadIdx.x, cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x
    x = cuda.blockIdx.x * TILE_WIDTH + lane % TILE_WIDTH
    y = cuda.blockIdx.y * TILE_HEIGHT + lane // TILE_WIDTH * _OWN
    return x, y, starts[tile], starts[tile + 1]


@_device
def _fetch(
    gaussians2d: np.ndarray,  # [N, 9]
    members: np.ndarray,  # [pairs]
    first: int,
    last: int,
    transmittance: np.ndarray,  # [_OWN]
    batch: np.ndarray,  # [WARP, 9] shared
) -> int:
    """Load the next 2D Gaussians, and return their number: 0 if the whole tile is opaque."""
    left, lane = 0.0, cuda.threadIdx.x
    for k in range(_OWN):
        left += transmittance[k]
    if not cuda.syncthreads_or(np.int32(left > 0.0)):
        return 0
    if first + lane < last:
        for k in range(9):
            batch[lane, k] = gaussians2d[members[first + lane], k]
    cuda.syncthreads()
    return min(WARP, last - first)


@inline
def _blend(
    batch: np.ndarray, j: int, dx: float, dy: float, before: float
) -> tuple[float, float, float]:
    """A 2D Gaussian's alpha and weight at a pixel, and the transmittance that it leaves."""
    power = -0.5 * (batch[j, 2] * dx * dx + batch[j, 4] * dy * dy) - batch[j, 3] * dx * dy
    alpha = min(batch[j, 5] * math.exp(power), MAX_ALPHA)
    if not alpha > MIN_ALPHA:
        return 0.0, 0.0, before
    after = before - before * alpha
    return (alpha, before * alpha, after) if after > MIN_TRANSMITTANCE else (alpha, 0.0, 0.0)


@inline
def _in_band(transmittance: float) -> Any:
    return min(max(transmittance, SURFACE_BAND[0]), SURFACE_BAND[1])


def composite(
    gaussians2d: np.ndarray,  # [N, 9]
    starts: np.ndarray,  # [tiles + 1]
    members: np.ndarray,  # [pairs]
    banded: bool,
    canvas: np.ndarray,  # [4, H, W] out, in whole tiles
) -> None:
    batch = cuda.shared.array((WARP, 9), np.float32)
    transmittance, paint = (
        cuda.local.array(_OWN, np.float32),
        cuda.local.array((_OWN, 4), np.float32),
    )
    x, y, start, end = _place(starts)
    for k in range(_OWN):
        transmittance[k], paint[k, 0], paint[k, 1], paint[k, 2], paint[k, 3] = (
            1.0,
            0.0,
            0.0,
            0.0,
            0.0,
        )
    centre_x, centre_y = np.float32(x) + 0.5, np.float32(y) + 0.5
    for first in range(start, end, WARP):
        count = _fetch(gaussians2d, members, first, end, transmittance, batch)
        if count == 0:
            break
        for j in range(count):
            dx, dy = centre_x - batch[j, 0], centre_y - batch[j, 1]
            for k in range(_OWN):
                _, weight, after = _blend(batch, j, dx, dy, transmittance[k])
                if banded:
                    weight = _in_band(transmittance[k]) - _in_band(after)
                for channel in range(3):
                    paint[k, channel] += weight * batch[j, 6 + channel]
                paint[k, 3] += weight
                transmittance[k], dy = after, dy + 1.0
    for k in range(_OWN):
        for channel in range(4):
            canvas[channel, y + k, x] = paint[k, channel]


@_device
def _warp_total(value: float) -> float:
    for step in range(5):
        value += cuda.shfl_xor_sync(_ALL, value, 1 << step)
    return value


def composite_backward(
    gaussians2d: np.ndarray,  # [N, 9]
    starts: np.ndarray,  # [tiles + 1]
    members: np.ndarray,  # [pairs]
    canvas: np.ndarray,  # [4, H, W]
    v_canvas: np.ndarray,  # [4, H, W]
    v_gaussians2d: np.ndarray,  # [N, 9] out, zeroed
) -> None:
    """Walks front to back too. `behind` is what the 2D Gaussians still to come add to the loss."""
    batch = cuda.shared.array((WARP, 9), np.float32)
    transmittance, behind = cuda.local.array(_OWN, np.float32), cuda.local.array(_OWN, np.float32)
    v_paint = cuda.local.array((_OWN, 4), np.float32)
    x, y, start, end = _place(starts)
    for k in range(_OWN):
        transmittance[k], behind[k] = 1.0, 0.0
        for channel in range(4):
            v_paint[k, channel] = v_canvas[channel, y + k, x]
            behind[k] += v_paint[k, channel] * canvas[channel, y + k, x]
    centre_x, centre_y = np.float32(x) + 0.5, np.float32(y) + 0.5
    for first in range(start, end, WARP):
        count = _fetch(gaussians2d, members, first, end, transmittance, batch)
        if count == 0:
            break
        for j in range(count):
            dx, dy = centre_x - batch[j, 0], centre_y - batch[j, 1]
            m = my = myy = v_red = v_green = v_blue = painted = 0.0
            for k in range(_OWN):
                alpha, weight, transmittance[k] = _blend(batch, j, dx, dy, transmittance[k])
                if weight > 0.0:
                    r, g, b = v_paint[k, 0], v_paint[k, 1], v_paint[k, 2]
                    v_red, v_green = v_red + weight * r, v_green + weight * g
                    v_blue, painted = v_blue + weight * b, weight
                    own = v_paint[k, 3] + r * batch[j, 6] + g * batch[j, 7] + b * batch[j, 8]
                    behind[k] -= weight * own
                    if alpha < MAX_ALPHA:
                        v_log = weight * own - behind[k] * alpha / (1.0 - alpha)
                        m, my, myy = m + v_log, my + v_log * dy, myy + v_log * dy * dy
                dy += 1.0
            if cuda.any_sync(_ALL, painted > 0.0):
                v_shape = shape_gradients(batch, j, (m, m * dx, my, m * dx * dx, my * dx, myy))
                mine = 0.0  # each of the first nine threads takes one of the totals
                for k in range(9):
                    total = _warp_total(v_shape[k] if k < 6 else (v_red, v_green, v_blue)[k - 6])
                    mine = total if cuda.threadIdx.x == k else mine
                if cuda.threadIdx.x < 9:
                    cuda.atomic.add(v_gaussians2d, (members[first + j], cuda.threadIdx.x), mine)
