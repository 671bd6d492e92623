"""Writing a gzip stream on several threads, as pigz does."""

import struct
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_HEADER = struct.pack("<2sBBIBB", b"\x1f\x8b", zlib.DEFLATED, 0, 0, 0, 255)  # no name, time or OS
_CHUNK = 2**18  # bytes that are compressed independently of the others
_THREADS = 16


def _deflate(chunk: bytearray, flush: int = zlib.Z_SYNC_FLUSH) -> bytes:
    """A sync flush ends on a whole byte, so the results join into one stream."""
    compressor = zlib.compressobj(6, wbits=-zlib.MAX_WBITS)
    return compressor.compress(chunk) + compressor.flush(flush)


def write_gzip(pieces: Iterable[bytes], path: Path) -> None:
    """One gzip member, since Niantic's SPZ reader stops after the first."""
    pending, checksum, length = bytearray(), 0, 0
    with path.open("wb") as file, ThreadPoolExecutor(_THREADS) as pool:

        def write_all_but_the_last_chunk() -> None:
            starts = range(0, len(pending) - _CHUNK, _CHUNK)
            file.writelines(pool.map(_deflate, [pending[at : at + _CHUNK] for at in starts]))
            del pending[: len(starts) * _CHUNK]

        file.write(_HEADER)
        for piece in pieces:
            pending.extend(piece)
            checksum, length = zlib.crc32(piece, checksum), length + len(piece)
            if len(pending) > _THREADS * _CHUNK:
                write_all_but_the_last_chunk()
        write_all_but_the_last_chunk()
        file.write(_deflate(pending, zlib.Z_FINISH))
        file.write(struct.pack("<II", checksum, length % 2**32))
