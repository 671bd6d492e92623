"""Splats as standard 3DGS PLY files."""

import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import MVEditError
from ..ply import read_vertices, write_vertices
from .gaussians import SH_C0, Gaussians

_logger = logging.getLogger("mvedit")


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def require_ply(path: Path) -> None:
    if path.suffix.lower() != ".ply":
        raise MVEditError(
            f"{path.name} is not a .ply file, the one splat format that is supported."
        )


def read_splat(path: Path) -> Gaussians:
    """Read a PLY by property name. Gaussians that cannot be rendered are dropped and counted."""
    require_ply(path)
    columns = read_vertices(path)
    if not {"opacity", "scale_0", "rot_0"} & columns.keys():
        raise MVEditError(
            f"{path.name} is only a point cloud or mesh: it has no opacities, scales or rotations. "
            "Pick the trained splat, or train one from the photos."
        )

    def gather(names: list[str]) -> Tensor:  # [N, len(names)]
        if missing := [name for name in names if name not in columns]:
            raise MVEditError(f"{path.name} is not a 3DGS splat: it lacks {', '.join(missing)}.")
        table = np.empty((len(columns["x"]), len(names)), np.float32)
        for index, name in enumerate(names):
            table[:, index] = columns[name]
        return torch.from_numpy(table)

    rest = sum(name.startswith("f_rest_") for name in columns)
    if rest not in {0, 9, 24, 45}:
        raise MVEditError(f"{path.name} has {rest} f_rest properties, and not 0, 9, 24 or 45.")
    if "f_dc_0" not in columns and "red" in columns:
        full = 255 if columns["red"].dtype.kind in "iu" else 1
        sh_dc = (gather(["red", "green", "blue"]) / full - 0.5) / SH_C0
    else:
        sh_dc = gather(_numbered("f_dc", 3))
    gaussians = Gaussians(
        means=gather(["x", "y", "z"]),
        log_scales=gather(_numbered("scale", 3)),
        quats=gather(_numbered("rot", 4)),
        opacity_logits=gather(["opacity"])[:, 0],
        sh_dc=sh_dc,
        sh_rest=gather(_numbered("f_rest", rest)).view(len(sh_dc), 3, rest // 3).mT.contiguous(),
    ).bounded()
    keep = gaussians.renderable()
    if not keep.any():
        raise MVEditError(f"{path.name} holds no Gaussian that can be rendered.")
    if dropped := int((~keep).sum()):
        _logger.warning("Dropped %d Gaussians of %s that cannot be rendered.", dropped, path.name)
        return gaussians.map(lambda value: value[keep])
    return gaussians


def write_splat(gaussians: Gaussians, path: Path) -> None:
    """Write the layout of the original 3DGS code, which every viewer reads."""
    require_ply(path)
    g = gaussians.map(lambda value: value.detach().cpu())
    rest = g.sh_rest.mT.flatten(1)
    names = ["x", "y", "z", "nx", "ny", "nz", *_numbered("f_dc", 3)]
    names += [*_numbered("f_rest", rest.shape[1]), "opacity"]
    names += [*_numbered("scale", 3), *_numbered("rot", 4)]
    normals = torch.zeros_like(g.means)
    parts = [g.means, normals, g.sh_dc, rest, g.opacity_logits[:, None], g.log_scales, g.quats]
    table = torch.cat(parts, dim=1).numpy()
    write_vertices(path, table.view([(name, "<f4") for name in names])[:, 0])
