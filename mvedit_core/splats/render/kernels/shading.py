"""View-dependent colour from real spherical harmonics, up to degree 3."""

import math
from typing import Any

import numpy as np

from ...gaussians import SH_C0
from .jit import inline
from .vectors import Vector, dot, mix, put, times

# The constant factor of each basis function after the first, with 3DGS's signs.
_EXACT = (
    *(sign * math.sqrt(3 / (4 * math.pi)) for sign in (-1, 1, -1)),
    *(math.copysign(math.sqrt(abs(n) / (16 * math.pi)), n) for n in (60, -60, 5, -60, 15)),
    *(
        math.copysign(math.sqrt(abs(n) / (32 * math.pi)), n)
        for n in (-35, 840, -21, 14, -21, 210, -35)
    ),
)
_FACTORS, _C0 = tuple(map(np.float32, _EXACT)), np.float32(SH_C0)


@inline
def _polynomials(x: float, y: float, z: float) -> Any:  # 15 floats
    xx, yy, zz = x * x, y * y, z * z
    return (
        y, z, x,
        x * y, y * z, 3.0 * zz - 1.0, x * z, xx - yy,
        y * (3.0 * xx - yy), x * y * z, y * (5.0 * zz - 1.0), z * (5.0 * zz - 3.0),
        x * (5.0 * zz - 1.0), z * (xx - yy), x * (xx - 3.0 * yy),
    )  # fmt: skip


def basis_functions(directions: np.ndarray) -> np.ndarray:  # [M, 3] -> [M, 15]
    return np.stack(_polynomials(*directions.T), axis=1) * _EXACT


@inline
def _polynomial_gradients(
    x: float, y: float, z: float
) -> Any:  # 15 Vectors: the gradients of the above
    xx, yy, zz = x * x, y * y, z * z
    return (
        (0.0, 1.0, 0.0), (0.0, 0.0, 1.0), (1.0, 0.0, 0.0),
        (y, x, 0.0), (0.0, z, y), (0.0, 0.0, 6.0 * z), (z, 0.0, x), (2.0 * x, -2.0 * y, 0.0),
        (6.0 * x * y, 3.0 * (xx - yy), 0.0), (y * z, x * z, x * y),
        (0.0, 5.0 * zz - 1.0, 10.0 * y * z), (0.0, 0.0, 15.0 * zz - 3.0),
        (5.0 * zz - 1.0, 0.0, 10.0 * x * z), (2.0 * x * z, -2.0 * y * z, xx - yy),
        (3.0 * (xx - yy), -6.0 * x * y, 0.0),
    )  # fmt: skip


@inline
def _direction(mean: Vector, eye: Vector) -> tuple[Vector, float]:
    offset = mix(1.0, mean, -1.0, eye)
    inverse = 1.0 / math.sqrt(dot(offset, offset))
    return times(offset, (inverse, inverse, inverse)), inverse


@inline
def shade(
    mean: Vector,
    eye: Vector,
    sh_dc: Vector,
    sh_rest: np.ndarray,  # [N, K - 1, 3]
    i: int,
) -> Vector:
    r, g, b = mix(_C0, sh_dc, 0.5, (1.0, 1.0, 1.0))
    x, y, z = _direction(mean, eye)[0]
    basis = _polynomials(x, y, z)
    for k in range(len(basis)):  # of fixed length, so that it is unrolled
        if k < sh_rest.shape[1]:
            weight = _FACTORS[k] * basis[k]
            r = r + weight * sh_rest[i, k, 0]
            g = g + weight * sh_rest[i, k, 1]
            b = b + weight * sh_rest[i, k, 2]
    return max(r, 0.0), max(g, 0.0), max(b, 0.0)


@inline
def shade_backward(
    mean: Vector,
    eye: Vector,
    sh_rest: np.ndarray,  # [N, K - 1, 3]
    i: int,
    colour: Vector,
    v_colour: Vector,
    v_sh_dc: np.ndarray,  # [N, 3] out
    v_sh_rest: np.ndarray,  # [N, K - 1, 3] out
) -> Vector:
    """Returns the gradient of the mean."""
    v_unclamped = (
        v_colour[0] if colour[0] > 0.0 else 0.0,
        v_colour[1] if colour[1] > 0.0 else 0.0,
        v_colour[2] if colour[2] > 0.0 else 0.0,
    )
    put(v_sh_dc, i, times(v_unclamped, (_C0, _C0, _C0)))
    (x, y, z), inverse = _direction(mean, eye)
    basis, gradients = _polynomials(x, y, z), _polynomial_gradients(x, y, z)
    v_direction = (0.0, 0.0, 0.0)
    for k in range(sh_rest.shape[1]):
        v_basis = 0.0
        for channel in range(3):
            v_sh_rest[i, k, channel] = _FACTORS[k] * basis[k] * v_unclamped[channel]
            v_basis = v_basis + sh_rest[i, k, channel] * v_unclamped[channel]
        v_direction = mix(1.0, v_direction, _FACTORS[k] * v_basis, gradients[k])
    along = dot(v_direction, (x, y, z))
    return mix(inverse, v_direction, -inverse * along, (x, y, z))
