"""What compositing is on either device.

A 2D Gaussian is a row of nine numbers: its centre (2), conic (3), opacity and colour (3).
"""

import numpy as np

from .jit import inline

MIN_ALPHA, MAX_ALPHA = np.float32(1 / 255), np.float32(0.999)
MIN_TRANSMITTANCE = np.float32(1e-4)
# The transmittances between which a pixel is taken to meet its surface.
SURFACE_BAND = (np.float32(0.45), np.float32(0.8))
# On a GPU. A tile's list of 2D Gaussians is cut into batches of as many as the tile has pixels.
WARP, TILE_WIDTH, TILE_HEIGHT = 32, 16, 8
BATCH = TILE_WIDTH * TILE_HEIGHT


@inline
def shape_gradients(
    gaussians2d: np.ndarray, i: int, moments: tuple[float, ...]
) -> tuple[float, ...]:
    """Those of a 2D Gaussian's first six numbers.

    `moments` sums the gradient by log alpha over its pixels, times 1, dx, dy, dx dx, dx dy, dy dy.
    """
    m, mx, my, mxx, mxy, myy = moments
    a, b, c, opacity = gaussians2d[i, 2], gaussians2d[i, 3], gaussians2d[i, 4], gaussians2d[i, 5]
    return a * mx + b * my, b * mx + c * my, -0.5 * mxx, -mxy, -0.5 * myy, m / opacity
