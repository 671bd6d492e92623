"""What stands in the garden, and how it is painted."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from .solids import Paint, Solid, Triple, ball, block, column

_LATTICE = torch.rand(1, 1, 32, 32, 32, generator=torch.Generator().manual_seed(0))


def _noise(points: Tensor, frequency: float) -> Tensor:  # [R, 3] -> [R, 1] in [0, 1]
    skew = torch.tensor([[0.8, 0.36, -0.48], [-0.6, 0.48, -0.64], [0, 0.8, 0.6]])  # hides the grid
    grid = (points @ skew * frequency / 16).view(1, 1, 1, -1, 3)
    return F.grid_sample(_LATTICE, grid, padding_mode="reflection", align_corners=True).view(-1, 1)


def _over(under: Tensor, colour: Triple | Tensor, where: Tensor) -> Tensor:  # [R, 3], [R] bool
    return torch.as_tensor(colour).where(where[:, None], under)


def _mottled(dark: Triple, light: Triple, frequency: float = 5) -> Paint:
    def paint(p: Tensor) -> Tensor:
        amount = 1.1 * _noise(p, frequency) + 0.7 * _noise(p, 2.7 * frequency) - 0.4
        return torch.tensor(dark).lerp(torch.tensor(light), amount.clamp(0, 1))

    return paint


def _courses(along: Tensor, across: Tensor, dark: Triple, light: Triple) -> Tensor:  # [R] twice
    """Bricks, tiles or flagstones of unit size, each in its own shade."""
    along = along + 0.5 * across.floor()
    shade = (along.floor() * 12.9898 + across.floor() * 4.1414).sin().mul(43.5453) % 1
    joint = (along % 1 < 0.1) | (across % 1 < 0.14)
    return torch.tensor(dark).lerp(torch.tensor(light), shade[:, None]) * (1 - 0.3 * joint[:, None])


def _ground(p: Tensor) -> Tensor:
    x, _, z = p.T
    wobble, radius = _noise(p, 1.3)[:, 0], x.hypot(z)
    colours = _mottled((0.25, 0.44, 0.15), (0.52, 0.68, 0.26), 3.5)(p)
    colours = _over(colours, (0.98, 0.9, 0.4), (_noise(p, 11)[:, 0] > 0.84) & (wobble > 0.5))
    paved = ((radius - 2.45).abs() < 0.3) | (((x + 0.35).abs() < 0.27) & (z > 0) & (radius < 2.4))
    colours = _over(colours, _courses(3 * x, 4 * z, (0.62, 0.56, 0.48), (0.86, 0.8, 0.68)), paved)
    shore = (x - 1.05).hypot(z - 1.15) + 0.3 * wobble
    colours = _over(colours, (0.82, 0.75, 0.56), shore < 0.8)
    return _over(colours, _mottled((0.13, 0.42, 0.62), (0.36, 0.68, 0.8))(p), shore < 0.7)


def _cottage(p: Tensor) -> Tensor:
    x, y, z = p.T
    along = z.where(x.abs() > 0.899, x)
    colours = _mottled((0.88, 0.8, 0.66), (0.98, 0.94, 0.84))(p)
    stone = _courses(5 * along, 9 * y, (0.5, 0.48, 0.46), (0.7, 0.67, 0.62))
    colours = _over(colours, stone, y < -0.28)
    across, up = (along.abs() - 0.5 + 0.2 * (x.abs() > 0.899)).abs(), (y - 0.08).abs()
    colours = _over(colours, (0.38, 0.24, 0.14), (across < 0.18) & (up < 0.2))
    panes = ((across - 0.08).abs() < 0.06) & ((up - 0.09).abs() < 0.07)
    colours = _over(colours, (0.5, 0.74, 0.88), panes)
    return _over(colours, (0.12, 0.36, 0.5), (x.abs() < 0.17) & (y < 0.22) & (z > 0))


def _tiles(p: Tensor) -> Tensor:
    x, y, z = p.T
    tiles = _courses(5 * x, 9 * y, (0.66, 0.22, 0.14), (0.88, 0.42, 0.24))
    boards = _courses(0.5 + 0 * y, 8 * z, (0.5, 0.33, 0.2), (0.64, 0.45, 0.28))
    return _over(tiles, boards, x.abs() > 1.019)


def _tower(p: Tensor) -> Tensor:
    around, y = p[:, 0].atan2(p[:, 2]) / math.tau, p[:, 1]
    colours = _courses(12 * around, 7 * y, (0.62, 0.6, 0.58), (0.86, 0.83, 0.77))
    window = ((3 * around) % 1 < 0.17) & ((y - 0.55).abs() < 0.17)
    return _over(colours, (0.14, 0.18, 0.28), window)


def garden() -> list[Solid]:
    bark = _mottled((0.28, 0.18, 0.1), (0.48, 0.34, 0.2))
    leaves = _mottled((0.12, 0.34, 0.12), (0.46, 0.68, 0.22), 7)
    blossom = _mottled((0.82, 0.38, 0.52), (1.0, 0.84, 0.86), 7)
    needles = _mottled((0.06, 0.26, 0.18), (0.22, 0.52, 0.3), 8)
    rock = _mottled((0.42, 0.42, 0.44), (0.74, 0.72, 0.68))
    slate = _mottled((0.16, 0.28, 0.5), (0.3, 0.48, 0.72), 8)
    solids = [
        Solid((0, 0, 0), math.inf, _ground, ((0, 1, 0, 0),)),
        block((-0.35, 0.5, -0.2), (0.9, 0.5, 0.62), _cottage),
        block((-0.35, 1.36, -0.2), (1.02, 0.38, 0.76), _tiles, gabled=True),
        block((-0.9, 1.6, -0.4), (0.11, 0.35, 0.11), rock),
        column((0.85, 0, -0.55), 1.9, 0.48, 0.4, _tower),
        column((0.85, 1.9, -0.55), 0.75, 0.54, 0, slate),
        column((0.22, 0, 0.64), 0.34, 0.14, 0.14, bark),
    ]
    for x, z, crown in ((-1.4, 1.15, blossom), (0.1, -1.65, leaves), (3.2, 1.6, leaves)):
        solids.append(column((x, 0, z), 0.8, 0.1, 0.07, bark))
        for dx, y, dz, r in (
            (0, 1.12, 0, 0.38),
            (0.25, 0.85, 0.1, 0.3),
            (-0.22, 0.88, -0.12, 0.31),
        ):
            solids.append(ball((x + dx, y, z + dz), r, crown))
    for x, z in ((-1.65, -0.95), (1.8, -0.05), (-3.3, 0.6), (1.7, -3.0)):
        solids.append(column((x, 0, z), 0.3, 0.07, 0.07, bark))
        solids += [
            column((x, 0.22 + 0.3 * k, z), 0.65, 0.4 - 0.08 * k, 0, needles) for k in range(3)
        ]
    solids += [ball((x, 0.04, z), r, rock) for x, z, r in ((0.5, 1.6, 0.17), (1.7, 0.85, 0.2))]
    for k in range(22):
        angle, distance = k * math.tau / 22, 5.2 + 0.5 * math.sin(2.4 * k)
        centre = (distance * math.cos(angle), 0.2, distance * math.sin(angle))
        solids.append(
            ball(centre, 0.62 + 0.15 * math.sin(3.7 * k), (needles, leaves, leaves)[k % 3])
        )
    return solids
