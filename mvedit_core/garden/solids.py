"""Convex solids, and tracing rays against them. Here, unlike everywhere else, y is up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Paint = Callable[[Tensor], Tensor]  # points about the solid's centre [R, 3] -> colours [R, 3]
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class Solid:
    """The points p, about `centre`, that are inside every plane and inside the quadric."""

    centre: Triple
    radius: float  # of a sphere that holds it
    paint: Paint
    planes: tuple[tuple[float, float, float, float], ...] = ()  # normal . p <= offset
    quadric: Triple | None = None  # (a, b, c): x^2 + z^2 + a y^2 + b y + c <= 0

    def entry(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:  # [R, 3] twice
        """How far each ray goes before it enters [R], or infinity; and the normal there [R, 3]."""
        origins = origins - torch.tensor(self.centre)
        near, far = torch.zeros(len(origins)), torch.full((len(origins),), math.inf)
        normals = torch.zeros_like(origins)
        for *facing, offset in self.planes:
            normal = torch.tensor(facing, dtype=torch.float32)
            approach = directions @ normal
            distance = (offset - origins @ normal) / approach
            enters = (approach < 0) & (distance > near)
            near, normals = distance.where(enters, near), normal.where(enters[:, None], normals)
            far = far.minimum(distance.where(approach >= 0, math.inf))
        if self.quadric:
            square, linear = (
                torch.tensor([1.0, self.quadric[0], 1]),
                torch.tensor([0, self.quadric[1] / 2, 0]),
            )
            a = directions**2 @ square
            half_b = ((origins * square + linear) * directions).sum(1)
            c = origins**2 @ square + 2 * origins @ linear + self.quadric[2]
            root = (half_b**2 - a * c).sqrt()
            into, out = (-half_b - root) / a, (-half_b + root) / a
            # A ray steeper than a cone's side meets its two halves; the solid is the lower one.
            into = into.where((a > 0) | (directions[:, 1] < 0), 0)
            out = out.where((a > 0) | (directions[:, 1] > 0), math.inf)
            slope = (origins + into[:, None] * directions) * square + linear
            normals = slope.where((into > near)[:, None], normals)
            near, far = near.maximum(into), far.minimum(out)
        return near.where(near < far, math.inf), F.normalize(normals, dim=1)


def ball(centre: Triple, radius: float, paint: Paint) -> Solid:
    return Solid(centre, radius, paint, quadric=(1, 0, -(radius**2)))


def column(foot: Triple, height: float, below: float, above: float, paint: Paint) -> Solid:
    """A cylinder or cone, with radii `below` and `above`."""
    middle, taper = (below + above) / 2, (above - below) / height
    ends = ((0, 1, 0, height / 2), (0, -1, 0, height / 2))
    quadric = (-(taper**2), -2 * taper * middle, -(middle**2))
    centre = (foot[0], foot[1] + height / 2, foot[2])
    return Solid(centre, math.hypot(below, height / 2), paint, ends, quadric)


def block(centre: Triple, half: Triple, paint: Paint, gabled: bool = False) -> Solid:
    """A box, or a roof with its ridge along x."""
    x, y, z = half
    planes = [(1, 0, 0, x), (-1, 0, 0, x), (0, 1, 0, y), (0, -1, 0, y), (0, 0, 1, z), (0, 0, -1, z)]
    planes += [(0, z, side * 2 * y, y * z) for side in (1, -1) if gabled]
    return Solid(centre, math.hypot(*half), paint, tuple(planes))


def trace(
    solids: list[Solid], origins: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor, Tensor]:  # [R, 3] twice -> [R], [R, 3], [R]
    """For unit `directions`: the distance to the first solid, its normal there, and its index."""
    distances = torch.full((len(origins),), math.inf)
    normals, owners = torch.zeros_like(origins), torch.full((len(origins),), -1)
    start, square = (origins * directions).sum(1), (origins * origins).sum(1)
    for index, solid in enumerate(solids):
        centre = torch.tensor(solid.centre, dtype=torch.float32)
        gap = square - 2 * (origins @ centre) + centre @ centre - (directions @ centre - start) ** 2
        rays = (gap < solid.radius**2).nonzero()[:, 0]
        distance, normal = solid.entry(origins[rays], directions[rays])
        nearer = distance < distances[rays]
        rays = rays[nearer]
        distances[rays], normals[rays], owners[rays] = distance[nearer], normal[nearer], index
    return distances, normals, owners
