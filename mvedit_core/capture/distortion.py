"""COLMAP's camera models, as formulas.

pycolmap has them too, but it cannot share a process with torch on macOS: each brings its own
OpenMP, and the second one to load aborts the program. The tests compare the two.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Points [..., 2] on the plane z = 1, and the model's coefficients -> the distorted points.
Distortion = Callable[[Tensor, Sequence[float]], Tensor]


def _squared_radius(points: Tensor) -> Tensor:  # [..., 2] -> [..., 1]
    return (points**2).sum(-1, keepdim=True)


def _series(points: Tensor, coefficients: Sequence[float]) -> Tensor:  # [..., 2] -> [..., 1]
    """1 + k1 r^2 + k2 r^4 + ..."""
    squared = _squared_radius(points)
    terms = (k * squared**power for power, k in enumerate(coefficients, start=1))
    return sum(terms, torch.ones_like(squared))


def _tangential(points: Tensor, p1: float, p2: float) -> Tensor:  # [..., 2]
    direction = points.new_tensor([p2, p1])
    return _squared_radius(points) * direction + 2 * (points @ direction)[..., None] * points


def _equidistant(points: Tensor) -> Tensor:  # [..., 2]
    """A fisheye's radius is the ray's angle, and not that angle's tangent."""
    radius = _squared_radius(points).sqrt().clamp(min=1e-12)
    return points * radius.atan() / radius


def _radial(points: Tensor, k: Sequence[float]) -> Tensor:
    return points * _series(points, k)


def _opencv(points: Tensor, coefficients: Sequence[float]) -> Tensor:
    k1, k2, p1, p2, *higher = coefficients
    radial = _series(points, (k1, k2, *higher[:1])) / _series(points, higher[1:])
    return points * radial + _tangential(points, p1, p2)


def _fisheye(points: Tensor, k: Sequence[float]) -> Tensor:
    return _radial(_equidistant(points), k)


def _thin_prism_fisheye(points: Tensor, coefficients: Sequence[float]) -> Tensor:
    k1, k2, p1, p2, k3, k4, *prism = coefficients
    angles = _equidistant(points)
    shift = _tangential(angles, p1, p2) + _squared_radius(angles) * points.new_tensor(prism)
    return _radial(angles, (k1, k2, k3, k4)) + shift


def _radial_tangential_thin_prism_fisheye(points: Tensor, coefficients: Sequence[float]) -> Tensor:
    *k, p0, p1, s0, s1, s2, s3 = coefficients
    bent = _fisheye(points, k)
    prism = torch.cat([_series(bent, (s0, s1)), _series(bent, (s2, s3))], dim=-1) - 1
    return bent + _tangential(bent, p1, p0) + prism


def _field_of_view(points: Tensor, coefficients: Sequence[float]) -> Tensor:
    (omega,) = coefficients
    return _equidistant(2 * math.tan(omega / 2) * points) / omega if omega else points


def _division(points: Tensor, coefficients: Sequence[float]) -> Tensor:
    (k,) = coefficients
    return 2 * points / (1 + (1 - 4 * k * _squared_radius(points)).sqrt())


def _extended_unified(points: Tensor, coefficients: Sequence[float]) -> Tensor:
    alpha, beta = coefficients
    return points / (alpha * (beta * _squared_radius(points) + 1).sqrt() + 1 - alpha)


class CameraModel(NamedTuple):
    """Its parameters are the focal lengths, then cx and cy, then the coefficients."""

    name: str
    focal_lengths: int
    coefficients: int
    distort: Distortion

    @property
    def parameters(self) -> int:
        return self.focal_lengths + 2 + self.coefficients


# In the order of the numbers that COLMAP's binary files give them.
MODELS = (
    CameraModel("SIMPLE_PINHOLE", 1, 0, _radial),
    CameraModel("PINHOLE", 2, 0, _radial),
    CameraModel("SIMPLE_RADIAL", 1, 1, _radial),
    CameraModel("RADIAL", 1, 2, _radial),
    CameraModel("OPENCV", 2, 4, _opencv),
    CameraModel("OPENCV_FISHEYE", 2, 4, _fisheye),
    CameraModel("FULL_OPENCV", 2, 8, _opencv),
    CameraModel("FOV", 2, 1, _field_of_view),
    CameraModel("SIMPLE_RADIAL_FISHEYE", 1, 1, _fisheye),
    CameraModel("RADIAL_FISHEYE", 1, 2, _fisheye),
    CameraModel("THIN_PRISM_FISHEYE", 2, 8, _thin_prism_fisheye),
    CameraModel("RAD_TAN_THIN_PRISM_FISHEYE", 2, 12, _radial_tangential_thin_prism_fisheye),
    CameraModel("SIMPLE_DIVISION", 1, 1, _division),
    CameraModel("DIVISION", 2, 1, _division),
    CameraModel("SIMPLE_FISHEYE", 1, 0, _fisheye),
    CameraModel("FISHEYE", 2, 0, _fisheye),
    CameraModel("EUCM", 2, 2, _extended_unified),
)
_UNSUPPORTED = {17: "EQUIRECTANGULAR"}


def camera_model(name_or_number: str | int) -> CameraModel:
    for number, model in enumerate(MODELS):
        if name_or_number in {model.name, number}:
            return model
    name = _UNSUPPORTED.get(name_or_number) if isinstance(name_or_number, int) else None
    raise ValueError(f"the {name or name_or_number} camera model is not supported")
