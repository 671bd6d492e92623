"""Niantic's SPZ, versions 2 to 4. Axes are taken as stored, as in ComfyUI and splat-transform."""

import gzip
import io
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...errors import MVEditError
from ...runtime import limits
from ...runtime.scratch import TemporaryFolder
from ..gaussians import Gaussians, block_slices
from .gsply_data import from_gsply
from .parallel_gzip import write_gzip

_HEADER = struct.Struct("<4sIIBBBB")
_EXTENSIONS = 2**20  # bytes that may follow the Gaussians
_MOST_FRACTION_BITS = 16  # of the 24 that a coordinate has
_COLOUR_SCALE = 0.15
_MISMATCH = "it does not hold what its header says"


def _section_widths(version: int, degree: int) -> list[int]:
    """Bytes per Gaussian of the positions, opacities, colours, scales, rotations and higher SH."""
    widths = [9, 1, 3, 3, 3 if version == 2 else 4]
    return [*widths, 3 * ((degree + 1) ** 2 - 1)] if degree else widths


def read(path: Path, temporary_folder: Path) -> Gaussians:
    """gsply unpacks a whole file whatever it holds, so it gets checked copies of one block each."""
    from gsply import read_spz

    scratch = TemporaryFolder(temporary_folder)
    with (scratch.folder / "sections").open("w+b") as sections:
        version, count, degree, fraction_bits = _decompress(path, sections)

        def decode_block(rows: slice) -> Gaussians:
            length, start = rows.stop - rows.start, 0
            # Version 4 has the sections of version 3, in another container.
            header = _HEADER.pack(b"NGSP", min(version, 3), length, degree, fraction_bits, 0, 0)
            with gzip.open(scratch.folder / "block.spz", "wb", compresslevel=0) as block:
                block.write(header)
                for width in _section_widths(version, degree):
                    sections.seek(start + rows.start * width)
                    block.write(sections.read(length * width))
                    start += count * width
            return from_gsply(read_spz(scratch.folder / "block.spz"))

        return Gaussians.from_blocks(map(decode_block, block_slices(count)), count)


def _decompress(path: Path, sections: BinaryIO) -> tuple[int, int, int, int]:
    """Fill `sections`, and return the version, the count, the SH degree and the fraction bits."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
        length = file.seek(0, io.SEEK_END)
        if zipped:
            file.seek(-4, io.SEEK_END)
            length = int.from_bytes(file.read(4), "little")
    with (gzip.open if zipped else open)(path, "rb") as stream:
        header = stream.read(_HEADER.size)
        magic, version, count, degree, fraction_bits, _, frames = _HEADER.unpack(header)
        if magic != b"NGSP":
            raise ValueError("it has no SPZ header")
        if version not in {2, 3, 4} or degree > 3:
            raise MVEditError(
                f"{path} is SPZ version {version} at SH degree {degree}. Versions 2 to 4 are read, "
                "up to degree 3."
            )
        limits.GAUSSIANS.check(count, path)
        if not 1 <= fraction_bits <= 24:
            raise ValueError(f"its positions have {fraction_bits} fraction bits, and not 1 to 24")
        sizes = [count * width for width in _section_widths(version, degree) if count]
        if version == 4:
            if zipped or frames != len(sizes):
                raise ValueError(_MISMATCH)
            sections.writelines(_zstd_frames(path, sizes))
        else:
            if not sum(sizes) <= length - _HEADER.size <= sum(sizes) + _EXTENSIONS:
                raise ValueError(_MISMATCH)
            while data := stream.read(2**20):
                sections.write(data)
                if _HEADER.size + sections.tell() > length:
                    raise ValueError("it holds more than its header says")
    return version, count, degree, fraction_bits


def _zstd_frames(path: Path, sizes: list[int]) -> Iterator[bytes]:
    """Version 4 has a table of contents, then a zstd frame for each section."""
    import zstandard

    with path.open("rb") as file:
        file.seek(_HEADER.size)
        if file.seek(int.from_bytes(file.read(4), "little")) < 2 * _HEADER.size:
            raise ValueError("its table of contents overlaps its header")
        contents = struct.unpack(f"<{2 * len(sizes)}Q", file.read(16 * len(sizes)))
        packed_sizes, stated_sizes = contents[::2], contents[1::2]
        if list(stated_sizes) != sizes or file.tell() + sum(packed_sizes) > path.stat().st_size:
            raise ValueError(_MISMATCH)
        try:
            for packed_size, size in zip(packed_sizes, sizes, strict=True):
                frame = file.read(packed_size)
                if zstandard.frame_content_size(frame) > size:
                    raise ValueError(_MISMATCH)
                section = zstandard.decompress(frame, max_output_size=size)
                if len(section) != size:
                    raise ValueError(_MISMATCH)
                yield section
        except zstandard.ZstdError as error:
            raise ValueError(error) from error


def write(g: Gaussians, path: Path) -> None:
    """Version 3, which more readers take than 4, as precise as the scene's extent allows."""
    reach = float(g.means.abs().max())
    bits = min(_MOST_FRACTION_BITS, 23 - math.frexp(reach)[1])
    if bits < 1:
        raise MVEditError(f"SPZ cannot hold a position as far out as {reach:g}. Save it as .ply.")
    write_gzip(_encode(g, bits), path)


def _encode(gaussians: Gaussians, fraction_bits: int) -> Iterator[bytes]:
    """The header, then each section block by block. gsply can only encode a whole splat at once."""
    yield _HEADER.pack(b"NGSP", 3, len(gaussians), gaussians.sh_degree, fraction_bits, 0, 0)
    blocks = list(gaussians.blocks())
    for g in blocks:
        fixed = (g.means.numpy() * 2.0**fraction_bits).round().clip(-(2**23), 2**23 - 1)
        yield fixed.astype("<i4", order="C").view(np.uint8).reshape(-1, 4)[:, :3].tobytes()
    for g in blocks:
        yield _quantise(1 / (1 + np.exp(-g.opacity_logits.clamp(-20, 20).numpy())) * 255)
    for g in blocks:
        yield _quantise(g.sh_dc.numpy() * (_COLOUR_SCALE * 255) + 127.5)
    for g in blocks:
        yield _quantise((g.log_scales.numpy() + 10) * 16)
    for g in blocks:
        yield _smallest_three(g.unit_quats.roll(-1, 1).numpy())
    for g in blocks:
        yield _quantise(g.sh_rest.numpy() * 128 + 128)


def _quantise(values: np.ndarray) -> bytes:
    return values.round().clip(0, 255).astype(np.uint8).tobytes()


def _smallest_three(xyzw: np.ndarray) -> bytes:  # [B, 4]
    """2 bits for the largest component's index, then a sign and 9 bits for each of the others."""
    xyzw = xyzw / np.linalg.norm(xyzw, axis=1, keepdims=True)
    largest = abs(xyzw).argmax(1)[:, None]
    others = np.take_along_axis(xyzw, np.arange(3) + (np.arange(3) >= largest), 1)
    others *= np.sign(np.take_along_axis(xyzw, largest, 1))  # the largest is stored as positive
    magnitudes = (511 * abs(others) / (1 / np.sqrt(2))).round().clip(0, 511).astype(np.int64)
    fields = np.hstack([largest, magnitudes + 512 * (others < 0)])
    return (fields << [30, 20, 10, 0]).sum(1).astype("<u4").tobytes()
