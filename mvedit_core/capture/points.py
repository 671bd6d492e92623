"""A capture's point cloud, as a PLY file."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import parsing
from .formats.ply import columns, names_in, read_ply, write_ply

_XYZ, _RGB = ["x", "y", "z"], ["red", "green", "blue"]
_RECORD = np.dtype([(axis, "<f4") for axis in _XYZ] + [(name, "u1") for name in _RGB])


@dataclass(frozen=True, eq=False)
class Points:
    positions: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.float32))  # [N, 3]
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))  # [N, 3]

    def __len__(self) -> int:
        return len(self.positions)


def finite_points(positions: np.ndarray, colours: np.ndarray) -> Points:  # [N, 3] twice
    with np.errstate(all="ignore"):
        positions, colours = positions.astype(np.float32), colours.clip(0, 255).astype(np.uint8)
    finite = np.isfinite(positions).all(1)
    return Points(positions[finite], colours[finite])


def read_points(path: Path) -> Points:
    with parsing(path):
        vertex = read_ply(path)["vertex"]
        positions = columns(vertex, _XYZ)
        if "red" not in names_in(vertex):
            return finite_points(positions, np.full(positions.shape, 128))
        colours, kind = columns(vertex, _RGB), vertex.dtype["red"]
        if kind.kind == "f" and colours.max(initial=0) <= 1:
            colours *= 255
        return finite_points(positions, colours / 257 if kind.name == "uint16" else colours)


def write_points(points: Points, path: Path) -> None:
    table = np.rec.fromarrays([*points.positions.T, *points.colours.T], dtype=_RECORD)
    with path.open("wb") as file:
        write_ply(file, {"vertex": table})
