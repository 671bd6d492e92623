"""SuperSplat's compressed PLY: values quantised between the bounds of each chunk of Gaussians."""

import io
import math
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from ...capture.formats.ply import Table, columns, names_in, ply_header, records, write_ply
from ..gaussians import Gaussians, block_slices
from .gsply_data import from_gsply, to_gsply
from .ply import numbered, rest_names

_CHUNK = 256  # a block of Gaussians is a whole number of these
_PACKED = [f"packed_{name}" for name in ("position", "rotation", "scale", "color")]
_BOUNDS = [
    f"{end}_{prefix}{axis}"
    for prefix, axes in (("", "xyz"), ("scale_", "xyz"), ("", "rgb"))
    for end in ("min", "max")
    for axis in axes
]


def decode(tables: dict[str, Table]) -> Gaussians:
    """gsply reads by position and checks no lengths, so it gets a copy in the usual layout."""
    from gsply import decompress_from_bytes

    chunk, vertex, sh = tables["chunk"], tables["vertex"], tables.get("sh")
    if len(chunk) != math.ceil(len(vertex) / _CHUNK) or (sh is not None and len(sh) != len(vertex)):
        raise ValueError("its elements do not agree in length")
    bounds = np.tile(np.array([0] * 15 + [1] * 3, np.float32), (len(chunk), 1))
    known = len(_BOUNDS) if "min_r" in names_in(chunk) else 12  # early files have no colour bounds
    bounds[:, :known] = columns(chunk[:], _BOUNDS[:known])

    def decode_block(rows: slice) -> Gaussians:
        chunks = slice(rows.start // _CHUNK, math.ceil(rows.stop / _CHUNK))
        usual = {
            "chunk": records(bounds[chunks], _BOUNDS),
            "vertex": records(columns(vertex[rows], _PACKED, np.uint32), _PACKED),
        }
        if sh is not None and (names := rest_names(sh)):
            usual["sh"] = records(columns(sh[rows], names, np.uint8), names)
        write_ply(buffer := io.BytesIO(), usual)
        with np.errstate(all="ignore"):
            return from_gsply(decompress_from_bytes(buffer.getvalue()))

    return Gaussians.from_blocks(map(decode_block, block_slices(len(vertex))), len(vertex))


def write(g: Gaussians, path: Path) -> None:
    """Neighbours share a chunk, which keeps its bounds tight and so its positions precise."""
    from gsply import compress_to_arrays
    from scipy.spatial import KDTree

    order = torch.from_numpy(KDTree(g.means.numpy(), leafsize=32).indices)
    elements = {
        "chunk": (math.ceil(len(g) / _CHUNK), np.dtype([(name, "<f4") for name in _BOUNDS])),
        "vertex": (len(g), np.dtype([(name, "<u4") for name in _PACKED])),
    }
    if names := numbered("f_rest", 3 * g.sh_rest.shape[1]):
        elements["sh"] = len(g), np.dtype([(name, "u1") for name in names])
    with path.open("wb") as file:
        file.write(ply_header(elements))
        # Each block adds to every element, so each element has its own position in the file.
        sizes = (count * record.itemsize for count, record in elements.values())
        positions = list(accumulate(sizes, initial=file.tell()))
        for rows in block_slices(len(g)):
            block = g.map(partial(torch.index_select, dim=0, index=order[rows]))
            _, *tables = compress_to_arrays(to_gsply(block))
            for index, table in enumerate(tables):
                if table is not None:
                    file.seek(positions[index])
                    positions[index] += file.write(table.tobytes())
