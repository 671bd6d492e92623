"""Niantic's SPZ, versions 2 to 4. Axes are taken as stored, as in ComfyUI and splat-transform."""

import gzip
import io
import math
import struct
from pathlib import Path

from ...errors import MVEditError
from ...runtime import limits
from ...runtime.scratch import TemporaryFolder
from ..gaussians import Gaussians
from .gsply_data import from_gsply, to_gsply

_HEADER = struct.Struct("<4sIIBBBB")
_EXTENSIONS = 2**20  # bytes that may follow the Gaussians
_MOST_FRACTION_BITS = 16  # of the 24 that a coordinate has


def read(path: Path, temporary_folder: Path) -> Gaussians:
    """gsply unpacks whatever a file holds, so that is checked against the header first."""
    from gsply import read_spz

    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
        length = file.seek(0, io.SEEK_END)
        if zipped:
            file.seek(-4, io.SEEK_END)
            length = int.from_bytes(file.read(4), "little")
    with (gzip.open if zipped else open)(path, "rb") as stream:
        header = stream.read(_HEADER.size)
        magic, version, count, degree, _, _, sections = _HEADER.unpack(header)
        if magic != b"NGSP":
            raise ValueError("it has no SPZ header")
        if version not in {2, 3, 4} or degree > 3:
            raise MVEditError(
                f"{path} is SPZ version {version} at SH degree {degree}. Versions 2 to 4 are read, "
                "up to degree 3."
            )
        limits.GAUSSIANS.check(count, path)
        size = count * (16 + min(version + 1, 4) + 3 * ((degree + 1) ** 2 - 1))
        if version == 4:
            return _read_version_4(path, sections, size)
        if not size <= length - _HEADER.size <= size + _EXTENSIONS:
            raise ValueError("it does not hold what its header says")
        scratch = TemporaryFolder(temporary_folder)
        with gzip.open(scratch.folder / "checked.spz", "wb", compresslevel=0) as checked:
            checked.write(header)
            while block := stream.read(2**24):
                checked.write(block)
                if checked.tell() > length:
                    raise ValueError("it holds more than its header says")
    return from_gsply(read_spz(scratch.folder / "checked.spz"))


def _read_version_4(path: Path, sections: int, size: int) -> Gaussians:
    """It has a table of contents, then a zstd frame for each section."""
    import zstandard
    from gsply import read_spz

    try:
        with path.open("rb") as file:
            file.seek(_HEADER.size)
            file.seek(int.from_bytes(file.read(4), "little"))
            for packed, _ in struct.iter_unpack("<QQ", file.read(16 * sections)):
                size -= max(0, zstandard.frame_content_size(start := file.read(min(packed, 18))))
                file.seek(packed - len(start), io.SEEK_CUR)
            if size < 0 or file.tell() > path.stat().st_size:
                raise ValueError("it does not hold what its header says")
        return from_gsply(read_spz(path))
    except zstandard.ZstdError as error:
        raise ValueError(error) from error


def write(g: Gaussians, path: Path) -> None:
    """Version 3, which more readers take than 4, as precise as the scene's extent allows."""
    from gsply import write_spz

    reach = float(g.means.abs().max())
    bits = min(_MOST_FRACTION_BITS, 23 - math.frexp(reach)[1])
    if bits < 1:
        raise MVEditError(f"SPZ cannot hold a position as far out as {reach:g}. Save it as .ply.")
    write_spz(path, to_gsply(g), version=3, fractional_bits=bits)
