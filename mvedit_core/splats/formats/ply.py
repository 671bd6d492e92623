"""The PLY of the original 3DGS code."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...capture.formats.ply import Table, columns, names_in, ply_header
from ...errors import MVEditError
from ..gaussians import SH_C0, Gaussians, block_slices

_NORMALS, _RGB = ["nx", "ny", "nz"], ["red", "green", "blue"]


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def rest_names(table: Table) -> list[str]:
    """The higher SH bands' properties: all of red, then of green, then of blue."""
    count = sum(name.startswith("f_rest_") for name in names_in(table))
    if count not in {0, 9, 24, 45}:
        raise ValueError(f"it has {count} f_rest properties, and not 0, 9, 24 or 45")
    return numbered("f_rest", count)


def decode(vertex: Table, path: Path) -> Gaussians:  # [N] records
    """By property name, in any order."""
    present = names_in(vertex)
    if not {"opacity", "scale_0", "rot_0"}.intersection(present):
        raise MVEditError(
            f"{path.name} is only a point cloud or mesh: it has no opacities, scales or rotations. "
            "Pick the trained splat, or train one from the photos."
        )
    unused = set(present) - {*_NORMALS, *_RGB}

    def gather(block: np.ndarray, names: list[str]) -> Tensor:  # [B] records -> [B, len(names)]
        values = columns(block, names)
        if whole := [name for name in names if block.dtype[name].kind != "f"]:
            raise ValueError(f"its {whole[0]} is a whole number, on a scale that is not known")
        unused.difference_update(names)
        return torch.from_numpy(values)

    def decode_block(block: np.ndarray) -> Gaussians:  # [B] records
        if "f_dc_0" not in present and "red" in present:
            kind = block.dtype["red"]
            full = 1 if kind.kind == "f" else 65535 if kind.name == "uint16" else 255
            sh_dc = (torch.from_numpy(columns(block, _RGB)) / full - 0.5) / SH_C0
        else:
            sh_dc = gather(block, numbered("f_dc", 3))
        rest = gather(block, rest_names(block))
        return Gaussians(
            means=gather(block, ["x", "y", "z"]),
            log_scales=gather(block, numbered("scale", 3)),
            quats=gather(block, numbered("rot", 4)),
            opacity_logits=gather(block, ["opacity"])[:, 0],
            sh_dc=sh_dc,
            sh_rest=rest.view(len(rest), 3, rest.shape[1] // 3).mT,
        )

    blocks = (decode_block(vertex[rows]) for rows in block_slices(len(vertex)))
    gaussians = Gaussians.from_blocks(blocks, len(vertex))
    if unused:
        logging.getLogger("mvedit").warning(
            "%s has properties that are no part of a splat, and are left out: %s.",
            path.name,
            ", ".join(sorted(unused)),
        )
    return gaussians


def write(gaussians: Gaussians, path: Path) -> None:
    names = ["x", "y", "z", *_NORMALS, *numbered("f_dc", 3)]
    names += numbered("f_rest", 3 * gaussians.sh_rest.shape[1])
    names += ["opacity", *numbered("scale", 3), *numbered("rot", 4)]
    with path.open("wb") as file:
        file.write(ply_header({"vertex": (len(gaussians), np.dtype([(n, "<f4") for n in names]))}))
        for g in gaussians.blocks():
            parts = [g.means, torch.zeros_like(g.means), g.sh_dc, *g.sh_rest.unbind(2)]
            parts += [g.opacity_logits[:, None], g.log_scales, g.quats]
            file.write(np.concatenate([part.numpy() for part in parts], 1, dtype="<f4").data)
