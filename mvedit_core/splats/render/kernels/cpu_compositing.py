"""Front-to-back alpha compositing in tiles, eight pixels of a row at a time.

A tile's canvas is [4, TILE, TILE]: premultiplied colour, then alpha.
"""

import math

import numpy as np
from numba import prange

from .gaussians2d import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE, SURFACE_BAND, shape_gradients
from .jit import cpu_kernel, inline
from .lanes import WIDTH, Lanes, exp2, filled, if_above, load, ramp, store, total

TILE = 32
_AREA = TILE * TILE
_LOG2_E = np.float32(math.log2(math.e))
_CHECK_EVERY = 64  # 2D Gaussians between looks at whether a tile is already opaque


@cpu_kernel
def bin_gaussians(
    boxes: np.ndarray,  # [N, 4]
    order: np.ndarray,  # [V] the visible ones, nearest first
    columns: int,
    rows: int,
) -> tuple[np.ndarray, np.ndarray]:  # [tiles + 1], [pairs]
    """Tile t holds the 2D Gaussians `members[starts[t]:starts[t + 1]]`, nearest first."""
    starts = np.zeros(columns * rows + 2, np.int64)
    members = np.empty(0, np.int32)
    spans = np.empty((len(order), 4), np.int16)
    for i in prange(len(order)):  # with no branch in it, this loop hides its cache misses
        for k in range(4):
            spans[i, k] = (boxes[order[i], k] - k // 2) // TILE
    for filling in range(2):  # count, then fill
        for at in range(len(order)):
            for y in range(spans[at, 1], spans[at, 3] + 1):
                for x in range(spans[at, 0], spans[at, 2] + 1):
                    slot = y * columns + x + 2 - filling
                    if filling:
                        members[starts[slot]] = order[at]
                    starts[slot] += 1
        if not filling:
            starts = np.cumsum(starts)
            members = np.empty(starts[-1], np.int32)
    return starts[:-1], members


@inline
def _gather(
    gaussians2d: np.ndarray,  # [N, 9]
    boxes: np.ndarray,  # [N, 4]
    members: np.ndarray,  # [the tile's pairs]
) -> tuple[np.ndarray, np.ndarray]:  # their rows of each
    """With no branch in it, this loop hides the cache misses that would stall the painting."""
    own2d = np.empty((len(members), 9), np.float32)
    own_boxes = np.empty((len(members), 4), np.int32)
    for pair in range(len(members)):
        i = np.uint64(members[pair])
        for k in range(9):
            own2d[pair, k] = gaussians2d[i, k]
        for k in range(4):
            own_boxes[pair, k] = boxes[i, k]
    return own2d, own_boxes


@inline
def _clip(boxes: np.ndarray, i: int, x: int, y: int) -> tuple[int, int, int, int]:  # [N, 4]
    """A 2D Gaussian's box inside the tile at (x, y), with its left edge on a whole vector."""
    left, top = max(boxes[i, 0] - x, 0) // WIDTH * WIDTH, max(boxes[i, 1] - y, 0)
    return left, top, min(boxes[i, 2] - x, TILE), min(boxes[i, 3] - y, TILE)


@inline
def _exponent(gaussians2d: np.ndarray, i: int, dx: Lanes) -> tuple[Lanes, Lanes, Lanes]:  # [N, 9]
    """log2 of the falloff down eight columns, as a polynomial in dy."""
    return (
        dx * dx * (gaussians2d[i, 2] * _LOG2_E) * -0.5,
        dx * (gaussians2d[i, 3] * -_LOG2_E),
        filled(gaussians2d[i, 4] * _LOG2_E) * -0.5,
    )


@inline
def _blend(
    exponent: tuple[Lanes, Lanes, Lanes],
    dy: Lanes,
    opacity: Lanes,
    transmittance: np.ndarray,
    at: int,
) -> tuple[Lanes, Lanes]:
    """Take a 2D Gaussian's share out of the transmittance `transmittance` [TILE * TILE].

    Returns its alpha and its weight. A pixel that would fall to the minimum takes nothing from
    this 2D Gaussian or any later one.
    """
    alpha = opacity * exp2(exponent[0] + dy * (exponent[1] + dy * exponent[2]))
    alpha = if_above(alpha, MIN_ALPHA, if_above(MAX_ALPHA, alpha, alpha, MAX_ALPHA), 0.0)
    before = load(transmittance, at)
    after = before - before * alpha
    store(transmittance, at, if_above(after, MIN_TRANSMITTANCE, after, 0.0))
    return alpha, if_above(after, MIN_TRANSMITTANCE, before * alpha, 0.0)


@inline
def _in_band(transmittance: Lanes) -> Lanes:
    low, high = SURFACE_BAND
    return if_above(transmittance, high, high, if_above(transmittance, low, transmittance, low))


@inline
def _is_opaque(transmittance: np.ndarray, passed: int) -> bool:  # [TILE * TILE]
    if passed % _CHECK_EVERY != _CHECK_EVERY - 1:
        return False
    left = filled(0.0)
    for at in range(0, _AREA, WIDTH):
        left = left + load(transmittance, at)
    return total(left) == 0


@inline
def _paint_tile(
    gaussians2d: np.ndarray,  # [the tile's pairs, 9]
    boxes: np.ndarray,  # [the tile's pairs, 4]
    x: int,
    y: int,
    banded: bool,
) -> np.ndarray:  # [4, TILE, TILE]
    canvas, transmittance = np.zeros((4, TILE, TILE), np.float32), np.ones(_AREA, np.float32)
    for i in range(len(boxes)):
        if _is_opaque(transmittance, i):
            break
        left, top, right, bottom = _clip(boxes, i, x, y)
        opacity = filled(gaussians2d[i, 5])
        red, green, blue = (
            filled(gaussians2d[i, 6]),
            filled(gaussians2d[i, 7]),
            filled(gaussians2d[i, 8]),
        )
        for column in range(left, right, WIDTH):
            exponent = _exponent(
                gaussians2d, i, ramp(np.float32(x + column) + 0.5 - gaussians2d[i, 0])
            )
            dy = filled(np.float32(y + top) + 0.5 - gaussians2d[i, 1])
            for line in range(top, bottom):
                at = line * TILE + column
                before = load(transmittance, at)
                weight = _blend(exponent, dy, opacity, transmittance, at)[1]
                if banded:
                    weight = _in_band(before) - _in_band(load(transmittance, at))
                store(canvas, at, load(canvas, at) + weight * red)
                store(canvas, at + _AREA, load(canvas, at + _AREA) + weight * green)
                store(canvas, at + 2 * _AREA, load(canvas, at + 2 * _AREA) + weight * blue)
                store(canvas, at + 3 * _AREA, load(canvas, at + 3 * _AREA) + weight)
                dy = dy + 1.0
    return canvas


@inline
def _write_tile(
    canvas: np.ndarray,  # [4, TILE, TILE]
    x: int,
    y: int,
    image: np.ndarray,  # [3, H, W] out
    alpha: np.ndarray,  # [1, H, W] out
) -> None:
    for channel in range(4):
        plane = image[channel] if channel < 3 else alpha[0]
        for line in range(min(TILE, plane.shape[0] - y)):
            for column in range(min(TILE, plane.shape[1] - x)):
                plane[y + line, np.uint64(x + column)] = canvas[channel, line, column]


@inline
def _read_tile(
    image: np.ndarray,  # [3, H, W]
    alpha: np.ndarray,  # [1, H, W]
    x: int,
    y: int,
) -> np.ndarray:  # [4, TILE, TILE], 0 beyond the image's edge
    canvas = np.zeros((4, TILE, TILE), np.float32)
    for channel in range(4):
        plane = image[channel] if channel < 3 else alpha[0]
        for line in range(min(TILE, plane.shape[0] - y)):
            for column in range(min(TILE, plane.shape[1] - x)):
                canvas[channel, line, column] = plane[y + line, np.uint64(x + column)]
    return canvas


@cpu_kernel
def composite(
    gaussians2d: np.ndarray,  # [N, 9]
    boxes: np.ndarray,  # [N, 4]
    starts: np.ndarray,  # [tiles + 1]
    members: np.ndarray,  # [pairs]
    columns: int,
    workers: int,
    banded: bool,  # count only the light that is absorbed within SURFACE_BAND
    image: np.ndarray,  # [3, H, W] out
    alpha: np.ndarray,  # [1, H, W] out
) -> None:
    for worker in prange(workers):
        # Interleaved, to share the load.
        for tile in range(np.int64(worker), len(starts) - 1, workers):
            x, y = tile % columns * TILE, tile // columns * TILE
            own = slice(starts[tile], starts[tile + 1])
            own2d, own_boxes = _gather(gaussians2d, boxes, members[own])
            canvas = _paint_tile(own2d, own_boxes, x, y, banded)
            _write_tile(canvas, x, y, image, alpha)


@inline
def _tile_backward(
    gaussians2d: np.ndarray,  # [the tile's pairs, 9]
    boxes: np.ndarray,  # [the tile's pairs, 4]
    x: int,
    y: int,
    canvas: np.ndarray,  # [4, TILE, TILE]
    v_canvas: np.ndarray,  # [4, TILE, TILE]
    v_pairs: np.ndarray,  # [the tile's pairs, 9]
) -> None:
    """Walks front to back too. `behind` is what the 2D Gaussians still to come add to the loss."""
    transmittance, behind = np.ones(_AREA, np.float32), np.zeros(_AREA, np.float32)
    for at in range(0, 4 * _AREA, WIDTH):
        store(behind, at % _AREA, load(behind, at % _AREA) + load(canvas, at) * load(v_canvas, at))
    for i in range(len(boxes)):
        if _is_opaque(transmittance, i):
            break
        left, top, right, bottom = _clip(boxes, i, x, y)
        opacity = filled(gaussians2d[i, 5])
        red, green, blue = (
            filled(gaussians2d[i, 6]),
            filled(gaussians2d[i, 7]),
            filled(gaussians2d[i, 8]),
        )
        # Moments of the gradient by log alpha, over dx and dy.
        m = mx = my = mxx = mxy = myy = v_red = v_green = v_blue = filled(0.0)
        for column in range(left, right, WIDTH):
            dx = ramp(np.float32(x + column) + 0.5 - gaussians2d[i, 0])
            exponent = _exponent(gaussians2d, i, dx)
            dy = filled(np.float32(y + top) + 0.5 - gaussians2d[i, 1])
            n = ny = filled(0.0)
            for line in range(top, bottom):
                at = line * TILE + column
                alpha, weight = _blend(exponent, dy, opacity, transmittance, at)
                r, g, b = (
                    load(v_canvas, at),
                    load(v_canvas, at + _AREA),
                    load(v_canvas, at + 2 * _AREA),
                )
                v_red, v_green, v_blue = (
                    v_red + weight * r,
                    v_green + weight * g,
                    v_blue + weight * b,
                )
                own = weight * (load(v_canvas, at + 3 * _AREA) + r * red + g * green + b * blue)
                rest = load(behind, at) - own
                store(behind, at, rest)
                v_log = if_above(weight, 0.0, own - rest * alpha / (1.0 - alpha), 0.0)
                v_log = if_above(MAX_ALPHA, alpha, v_log, 0.0)
                n, ny, myy = n + v_log, ny + v_log * dy, myy + v_log * dy * dy
                dy = dy + 1.0
            m, mx, mxx = m + n, mx + n * dx, mxx + n * dx * dx
            my, mxy = my + ny, mxy + ny * dx
        moments = total(m), total(mx), total(my), total(mxx), total(mxy), total(myy)
        for k, value in enumerate(shape_gradients(gaussians2d, i, moments)):
            v_pairs[i, k] = value
        v_pairs[i, 6] = total(v_red)
        v_pairs[i, 7] = total(v_green)
        v_pairs[i, 8] = total(v_blue)


@cpu_kernel
def composite_backward(
    gaussians2d: np.ndarray,  # [N, 9]
    boxes: np.ndarray,  # [N, 4]
    starts: np.ndarray,  # [tiles + 1]
    members: np.ndarray,  # [pairs]
    columns: int,
    workers: int,
    image: np.ndarray,  # [3, H, W]
    alpha: np.ndarray,  # [1, H, W]
    v_image: np.ndarray,  # [3, H, W]
    v_alpha: np.ndarray,  # [1, H, W]
    v_pairs: np.ndarray,  # [pairs, 9] out, zeroed
) -> None:
    for worker in prange(workers):
        for tile in range(np.int64(worker), len(starts) - 1, workers):
            x, y = tile % columns * TILE, tile // columns * TILE
            own = slice(starts[tile], starts[tile + 1])
            canvas, v_canvas = _read_tile(image, alpha, x, y), _read_tile(v_image, v_alpha, x, y)
            own2d, own_boxes = _gather(gaussians2d, boxes, members[own])
            _tile_backward(own2d, own_boxes, x, y, canvas, v_canvas, v_pairs[own])


@cpu_kernel
def sum_pairs(
    members: np.ndarray,  # [pairs]
    v_pairs: np.ndarray,  # [pairs, 9]
    v_gaussians2d: np.ndarray,  # [N, 9] out, zeroed
) -> None:
    """In one fixed order, so that the result does not depend on the number of cores."""
    for pair in range(len(members)):
        i = np.uint64(members[pair])
        for k in range(9):
            v_gaussians2d[i, k] += v_pairs[pair, k]
