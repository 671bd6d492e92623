"""Front-to-back alpha compositing on a GPU.

The forward pass has a thread for each pixel. A tile's threads share its 2D Gaussians, a batch at a
time, and save their pixels' state before each batch. So the backward pass can take all batches at
once, a warp for each, and a crowded tile does not keep the rest of the card waiting.

Only tools/compile_kernels.py imports this file. The pack runs the PTX that it makes.
"""

from collections.abc import Callable
from typing import Any

import numba.cuda
import numpy as np
from numba import prange
from numba.cuda import libdevice

from .gaussians2d import (
    BATCH,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    SURFACE_BAND,
    TILE_HEIGHT,
    TILE_WIDTH,
    WARP,
    shape_gradients,
)
from .jit import inline, prepared

cuda: Any = numba.cuda  # its names mean something else inside a kernel than to a type checker
fast_expf: Any = libdevice.fast_expf
_OWN = BATCH // WARP  # the pixels of a column that a thread has in the backward pass
_ROW = 12  # floats for a 2D Gaussian in shared memory, so that it is read four at a time
_ALL = 0xFFFFFFFF


def _device(function: Callable[..., Any]) -> Any:
    return cuda.jit(prepared(function), device=True, fastmath=True)


@inline
def _once(index: int, count: int) -> range:
    """Unsigned, so that the compiler drops Numba's handling of negative indices."""
    own = np.int64(np.uint32(index))
    return range(own, own + np.int64(own < count))


@_device
def _own_row(count: int) -> range:
    return _once(cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y, count)


@_device
def _own_column(count: int) -> range:
    return _once(cuda.blockIdx.y * cuda.blockDim.x + cuda.threadIdx.x, count)


def for_the_gpu(function: Callable[..., None]) -> Any:
    """Each thread takes one turn of its `prange` loop, and one of each `across` loop."""
    return prepared(function, prange=_own_row, across=_own_column)


@inline
def _span(boxes: np.ndarray, i: int) -> tuple[int, int, int, int]:  # [N, 4]
    """The column and row of a box's first tile, and its number of columns and rows."""
    left, top = boxes[i, 0] // TILE_WIDTH, boxes[i, 1] // TILE_HEIGHT
    right, bottom = (boxes[i, 2] - 1) // TILE_WIDTH, (boxes[i, 3] - 1) // TILE_HEIGHT
    return left, top, right + 1 - left, bottom + 1 - top


def count_tiles(
    order: np.ndarray,  # [N] the 2D Gaussians, nearest first
    depths: np.ndarray,  # [N] in that order
    boxes: np.ndarray,  # [N, 4]
    counts: np.ndarray,  # [N] out, in that order
) -> None:
    for at in prange(len(order)):
        count = 0
        if depths[at] > 0.0:
            _, _, columns, rows = _span(boxes, order[at])
            count = columns * rows
        counts[at] = count


@_device
def _touches(gaussians2d: np.ndarray, i: int, column: int, row: int) -> bool:  # [N, 9]
    """Whether a 2D Gaussian reaches MIN_ALPHA in a tile. It peaks on an edge that faces it."""
    a, b, c = gaussians2d[i, 2], gaussians2d[i, 3], gaussians2d[i, 4]
    left = np.float32(column * TILE_WIDTH) - gaussians2d[i, 0]
    top = np.float32(row * TILE_HEIGHT) - gaussians2d[i, 1]
    right, bottom = left + np.float32(TILE_WIDTH), top + np.float32(TILE_HEIGHT)
    near_x, near_y = min(max(0.0, left), right), min(max(0.0, top), bottom)
    best_x, best_y = min(max(-b * near_y / a, left), right), min(max(-b * near_x / c, top), bottom)
    power = max(_power(gaussians2d, i, near_x, best_y), _power(gaussians2d, i, best_x, near_y))
    return not gaussians2d[i, 5] * fast_expf(power) < MIN_ALPHA


def list_pairs(
    gaussians2d: np.ndarray,  # [N, 9]
    boxes: np.ndarray,  # [N, 4]
    order: np.ndarray,  # [N] the 2D Gaussians, nearest first
    ends: np.ndarray,  # [N] running total of their boxes' tiles
    columns: int,
    tile_count: int,
    tiles: np.ndarray,  # [pairs] out; `tile_count` where only the box touches the tile
    members: np.ndarray,  # [pairs] out
) -> None:
    """A thread for each pair, since one 2D Gaussian may cover every tile."""
    for pair in prange(len(tiles)):
        low, high = 0, len(ends) - 1
        while low < high:
            middle = (low + high) >> 1
            if ends[middle] > pair:
                high = middle
            else:
                low = middle + 1
        i = order[low]
        left, top, wide, tall = _span(boxes, i)
        down, along = divmod(pair - (ends[low] - wide * tall), wide)
        is_touched = _touches(gaussians2d, i, left + along, top + down)
        tiles[pair] = (top + down) * columns + left + along if is_touched else tile_count
        members[pair] = i


@_device
def _fetch(
    gaussians2d: np.ndarray,  # [N, 9]
    members: np.ndarray,  # [pairs]
    first: int,
    count: int,  # at most one for each thread
    shared: np.ndarray,  # [threads, _ROW] out
) -> None:
    if cuda.threadIdx.x < count:
        i = members[first + cuda.threadIdx.x]
        for k in range(9):
            shared[cuda.threadIdx.x, k] = gaussians2d[i, k]
    cuda.syncthreads()


@inline
def _power(gaussians2d: np.ndarray, i: int, dx: float, dy: float) -> float:  # [N, 9 or more]
    a, b, c = gaussians2d[i, 2], gaussians2d[i, 3], gaussians2d[i, 4]
    return -0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy


@_device
def _blend(
    shared: np.ndarray, j: int, dx: float, dy: float, before: float
) -> tuple[float, float, float]:
    """A 2D Gaussian's alpha and weight at a pixel, and the transmittance that it leaves."""
    alpha = min(shared[j, 5] * fast_expf(_power(shared, j, dx, dy)), MAX_ALPHA)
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
    batches: np.ndarray,  # [slots, 4] out, zeroed: the tile's x and y, the first pair, the count
    states: np.ndarray,  # [slots, 5, BATCH] out: colour, alpha and transmittance before a batch
    image: np.ndarray,  # [3, H, W] out
    alpha: np.ndarray,  # [1, H, W] out
) -> None:
    shared = cuda.shared.array((BATCH, _ROW), np.float32, alignment=16)
    pixel, tile = cuda.threadIdx.x, cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x
    left, top = cuda.blockIdx.x * TILE_WIDTH, cuda.blockIdx.y * TILE_HEIGHT
    x, y = left + pixel % TILE_WIDTH, top + pixel // TILE_WIDTH
    is_inside = x < image.shape[2] and y < image.shape[1]
    centre_x, centre_y = np.float32(x) + 0.5, np.float32(y) + 0.5
    red = green = blue = absorbed = 0.0
    transmittance = 1.0 if is_inside else 0.0
    for first in range(starts[tile], starts[tile + 1], BATCH):
        if not cuda.syncthreads_or(np.int32(transmittance > 0.0)):
            break
        count = min(BATCH, starts[tile + 1] - first)
        slot = first // BATCH + tile  # a tile's last batch may be short, so each has a spare slot
        if pixel == 0:
            batches[slot, 0], batches[slot, 1] = left, top
            batches[slot, 2], batches[slot, 3] = first, count
        states[slot, 0, pixel], states[slot, 1, pixel], states[slot, 2, pixel] = red, green, blue
        states[slot, 3, pixel], states[slot, 4, pixel] = absorbed, transmittance
        _fetch(gaussians2d, members, first, count, shared)
        j = 0 if transmittance > 0.0 else count
        while j < count:  # Numba's `range` would add half as many instructions again
            dx, dy = centre_x - shared[j, 0], centre_y - shared[j, 1]
            _, weight, after = _blend(shared, j, dx, dy, transmittance)
            if banded:
                weight = _in_band(transmittance) - _in_band(after)
            red, green = red + weight * shared[j, 6], green + weight * shared[j, 7]
            blue, absorbed, transmittance = blue + weight * shared[j, 8], absorbed + weight, after
            j += 1
    if is_inside:
        image[0, y, x], image[1, y, x], image[2, y, x], alpha[0, y, x] = red, green, blue, absorbed


@_device
def _fold(low: float, high: float, bit: int) -> float:
    """Sum over two threads: `low` in the one whose number lacks the bit, `high` in the other."""
    kept, sent = (high, low) if cuda.threadIdx.x & bit else (low, high)
    return kept + cuda.shfl_xor_sync(_ALL, sent, bit)


@_device
def _warp_totals(v: tuple[float, ...]) -> float:  # nine numbers
    """Thread k gets the warp's total of number k. That takes 12 shuffles, and not 45."""
    first = _fold(_fold(v[0], v[1], 1), _fold(v[2], v[3], 1), 2)
    second = _fold(_fold(v[4], v[5], 1), _fold(v[6], v[7], 1), 2)
    ninth = v[8]
    for bit in (1, 2, 4):
        ninth = _fold(ninth, ninth, bit)
    half = _fold(_fold(first, second, 4), ninth, 8)
    return _fold(half, half, 16)


def composite_backward(
    gaussians2d: np.ndarray,  # [N, 9]
    members: np.ndarray,  # [pairs]
    batches: np.ndarray,  # [slots, 4]
    states: np.ndarray,  # [slots, 5, BATCH]
    image: np.ndarray,  # [3, H, W]
    alpha: np.ndarray,  # [1, H, W]
    v_image: np.ndarray,  # [3, H, W]
    v_alpha: np.ndarray,  # [1, H, W]
    v_gaussians2d: np.ndarray,  # [N, 9] out, zeroed
) -> None:
    """Walks front to back too. `behind` is what the 2D Gaussians still to come add to the loss."""
    slot, lane = cuda.blockIdx.x, cuda.threadIdx.x
    start, end = batches[slot, 2], batches[slot, 2] + batches[slot, 3]
    if start == end:  # a spare slot, or a batch behind an opaque tile
        return
    shared = cuda.shared.array((WARP, _ROW), np.float32, alignment=16)
    transmittance, behind = cuda.local.array(_OWN, np.float32), cuda.local.array(_OWN, np.float32)
    v_paint = cuda.local.array((_OWN, 4), np.float32)
    column, line = lane % TILE_WIDTH, lane // TILE_WIDTH * _OWN
    x, y = batches[slot, 0] + column, batches[slot, 1] + line
    # A pixel beyond the image's edge has no transmittance, so what it reads does not matter.
    inside_x = min(x, image.shape[2] - 1)
    for k in range(_OWN):
        pixel, inside_y = (line + k) * TILE_WIDTH + column, min(y + k, image.shape[1] - 1)
        transmittance[k], v_paint[k, 3] = states[slot, 4, pixel], v_alpha[0, inside_y, inside_x]
        behind[k] = v_paint[k, 3] * (alpha[0, inside_y, inside_x] - states[slot, 3, pixel])
        for channel in range(3):
            v_paint[k, channel] = v_image[channel, inside_y, inside_x]
            to_come = image[channel, inside_y, inside_x] - states[slot, channel, pixel]
            behind[k] += v_paint[k, channel] * to_come
    centre_x, centre_y = np.float32(x) + 0.5, np.float32(y) + 0.5
    for first in range(start, end, WARP):
        count = min(WARP, end - first)
        cuda.syncthreads()
        _fetch(gaussians2d, members, first, count, shared)
        j = 0
        while j < count:
            dx, dy = centre_x - shared[j, 0], centre_y - shared[j, 1]
            m = my = myy = v_red = v_green = v_blue = painted = 0.0
            for k in range(_OWN):
                own_alpha, weight, transmittance[k] = _blend(shared, j, dx, dy, transmittance[k])
                if weight > 0.0:
                    r, g, b = v_paint[k, 0], v_paint[k, 1], v_paint[k, 2]
                    v_red, v_green = v_red + weight * r, v_green + weight * g
                    v_blue, painted = v_blue + weight * b, weight
                    own = v_paint[k, 3] + r * shared[j, 6] + g * shared[j, 7] + b * shared[j, 8]
                    behind[k] -= weight * own
                    if own_alpha < MAX_ALPHA:
                        v_log = weight * own - behind[k] * own_alpha / (1.0 - own_alpha)
                        m, my, myy = m + v_log, my + v_log * dy, myy + v_log * dy * dy
                dy += 1.0
            if cuda.any_sync(_ALL, painted > 0.0):
                v_shape = shape_gradients(shared, j, (m, m * dx, my, m * dx * dx, my * dx, myy))
                total = _warp_totals((*v_shape, v_red, v_green, v_blue))
                if lane < 9:
                    cuda.atomic.add(v_gaussians2d, (members[first + j], lane), total)
            j += 1
