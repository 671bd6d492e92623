"""The .splat of antimatter15's viewer: 32 bytes a Gaussian, no header, and base colour only."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from ...imaging.operations import to_bytes
from ...runtime import limits
from ..gaussians import SH_C0, Gaussians, block_slices

_RECORD = np.dtype([("xyz", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("wxyz", "u1", 4)])


def read(path: Path) -> Gaussians:
    count, spare = divmod(path.stat().st_size, _RECORD.itemsize)
    limits.GAUSSIANS.check(count, path)
    if spare:
        raise ValueError(f"its length is no multiple of {_RECORD.itemsize} bytes")
    with path.open("rb") as file:
        return Gaussians.from_blocks(_decode(file, count), count)


def _decode(file: BinaryIO, count: int) -> Iterator[Gaussians]:
    implausible = 0
    for rows in block_slices(count):
        length = rows.stop - rows.start
        table = np.frombuffer(file.read(length * _RECORD.itemsize), _RECORD, length)
        xyz, scales, rgba, wxyz = (
            torch.from_numpy(table[name].copy()) for name in table.dtype.names or ()
        )
        quats, rgba = (wxyz - 128.0) / 128, rgba / 255
        # With no header, only the values can tell this from a file of another kind.
        plausible = (scales >= 0).all(1) & ((quats.norm(dim=1) - 1).abs() < 0.05)
        implausible += length - int(plausible.sum())
        if implausible > count / 2:
            raise ValueError("its scales and rotations are not those of a .splat file")
        sh = (rgba[:, None, :3] - 0.5) / SH_C0
        yield Gaussians.from_activated(xyz, scales, quats, rgba[:, 3], sh)


def write(gaussians: Gaussians, path: Path) -> None:
    with path.open("wb") as file:
        for g in gaussians.blocks():
            table = np.empty(len(g), _RECORD)
            table["xyz"], table["scale"] = g.means.numpy(), g.log_scales.exp().numpy()
            rgba = torch.cat([0.5 + SH_C0 * g.sh_dc, g.opacity_logits.sigmoid()[:, None]], dim=1)
            table["rgba"] = to_bytes(rgba).numpy()
            table["wxyz"] = to_bytes((g.unit_quats + 1) * 128 / 255).numpy()
            file.write(table.view(np.uint8).data)
