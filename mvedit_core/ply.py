"""The vertex table of a PLY file."""

from pathlib import Path

import numpy as np

from .errors import MVEditError
from .files import staged

_TYPES = {"<f4": "float", "|u1": "uchar"}


def read_vertices(path: Path) -> dict[str, np.ndarray]:  # property name -> [N]
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        try:
            vertex = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
            return {
                name: np.reshape(vertex["data"][name], vertex["length"])
                for name in vertex["properties"]
            }
        except Exception as error:  # trimesh raises many kinds on a damaged file
            raise MVEditError(
                f"{path.name} is damaged, empty or not a plain PLY file ({error}). Export it again."
            ) from error


def write_vertices(path: Path, table: np.ndarray) -> None:  # [N] records of float32 and uint8
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(table)}"]
    header += [f"property {_TYPES[field[1]]} {field[0]}" for field in table.dtype.descr]  # pyright: ignore[reportArgumentType]
    with staged(path) as draft, draft.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        table.tofile(file)
