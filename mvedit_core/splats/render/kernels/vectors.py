"""Three-vectors as tuples, which Numba keeps in registers."""

from typing import Any

import numpy as np

from .jit import inline

Vector = tuple[float, float, float]


@inline
def three(array: np.ndarray, i: int, first: int) -> Vector:  # [N, first + 3 or more]
    return array[i, first], array[i, first + 1], array[i, first + 2]


@inline
def row(array: np.ndarray, i: int) -> Vector:  # [N, 3]
    return three(array, i, 0)


@inline
def put(array: np.ndarray, i: int, a: Vector) -> None:  # [N, 3]
    array[i, 0], array[i, 1], array[i, 2] = a


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def mix(s: float, a: Vector, t: float, b: Vector) -> Vector:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def apply(rows: Any, a: Vector) -> Vector:  # three Vectors
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def combine(rows: Any, a: Vector) -> Vector:  # three Vectors
    """The transpose of `apply`."""
    return mix(1.0, mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])
