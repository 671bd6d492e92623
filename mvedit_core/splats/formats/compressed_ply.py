"""SuperSplat's compressed PLY: values quantised between the bounds of each chunk of Gaussians."""

import io
import math
from pathlib import Path

import numpy as np
import torch

from ...capture.formats.ply import Tables, columns, names_in, records, write_ply
from ..gaussians import Gaussians
from .gsply_data import from_gsply, to_gsply
from .ply import rest_names

_CHUNK = 256
_PACKED = [f"packed_{name}" for name in ("position", "rotation", "scale", "color")]
_BOUNDS = [
    f"{end}_{prefix}{axis}"
    for prefix, axes in (("", "xyz"), ("scale_", "xyz"), ("", "rgb"))
    for end in ("min", "max")
    for axis in axes
]


def decode(tables: Tables) -> Gaussians:
    """gsply reads by position and checks no lengths, so it gets a copy in the usual layout."""
    from gsply import decompress_from_bytes

    chunk, vertex, sh = tables["chunk"], tables["vertex"], tables.get("sh")
    if len(chunk) != math.ceil(len(vertex) / _CHUNK) or (sh is not None and len(sh) != len(vertex)):
        raise ValueError("its elements do not agree in length")
    bounds = np.tile(np.array([0] * 15 + [1] * 3, np.float32), (len(chunk), 1))
    known = len(_BOUNDS) if "min_r" in names_in(chunk) else 12  # early files have no colour bounds
    bounds[:, :known] = columns(chunk, _BOUNDS[:known])
    usual = {
        "chunk": records(bounds, _BOUNDS),
        "vertex": records(columns(vertex, _PACKED, np.uint32), _PACKED),
    }
    if sh is not None and (names := rest_names(sh)):
        usual["sh"] = records(columns(sh, names, np.uint8), names)
    write_ply(buffer := io.BytesIO(), usual)
    with np.errstate(all="ignore"):
        return from_gsply(decompress_from_bytes(buffer.getvalue()))


def write(g: Gaussians, path: Path) -> None:
    """Neighbours share a chunk, which keeps its bounds tight and so its positions precise."""
    from gsply import compress_to_bytes
    from scipy.spatial import KDTree

    order = torch.from_numpy(KDTree(g.means.numpy(), leafsize=32).indices)
    path.write_bytes(compress_to_bytes(to_gsply(g.map(lambda value: value[order]))))
