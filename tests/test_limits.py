"""Past a limit, or where a header lies, the refusal is quick and takes little memory."""

import gzip
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import zstandard
from PIL import Image
from spots import colmap_model, inria_cameras, llff_rows, load, spot_photo, transforms, write

PROBE = """
import json, sys, time
from pathlib import Path
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.errors import MVEditError
from mvedit_core.host import Host
from mvedit_core.output.description import is_splat
from mvedit_core.splats.files import read_splat

def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

for path in map(Path, sys.argv[1:]):
    start, message = time.process_time(), "it was read"
    try:
        read_splat(path) if is_splat(path) else load_views(read_capture(path), Host())
    except MVEditError as error:
        message = str(error)
    print(json.dumps([message, time.process_time() - start, peak()]))
"""


def ply(path, count, kind="binary_little_endian"):
    path.write_text(
        f"ply\nformat {kind} 1.0\nelement vertex {count}\nproperty float x\nend_header\n"
    )


def spz_header(count, version=3):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, 3, 12, 0, 6)


def spz_with_a_bomb(path):
    frame = zstandard.ZstdCompressor().compressobj(size=2**40)
    start = frame.compress(b"0") + frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    table = b"".join(struct.pack("<QQ", len(start), size) for size in (9, 1, 3, 3, 4, 45))
    path.write_bytes(spz_header(1, 4) + struct.pack("<I12x", 32) + table + 6 * start)


def sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def png_that_claims(path, width, height):
    spot_photo(path / "a.png")
    data = bytearray((path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (path / "a.png").write_bytes(data[:200])
    write(path, transforms(["a.png"]))


def model_with(path, file, offset, count, size=0):
    colmap_model(path / "sparse", ["a.png"], binary=True)
    spot_photo(path / "images/a.png")
    with (path / "sparse" / file).open("r+b") as stream:
        stream.truncate(max(size, stream.seek(0, 2)))
        stream.seek(offset)
        stream.write(struct.pack("<Q", count))


def zip_that_claims(path, size):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.png", "small")
        archive.infolist()[0].file_size = size


def npy_that_claims(path):
    np.save(path, llff_rows(1))
    path.write_bytes(path.read_bytes().replace(b"(1, 17), }" + b" " * 9, b"(1000000000, 17), }"))


CASES = {
    "many.ply": (lambda p: ply(p, 30_000_001), "limit of 30,000,000"),
    "short.ply": (lambda p: ply(p, 30_000_000), "cut short"),
    "text.ply": (lambda p: ply(p, 30_000_000, "ascii"), "cut short"),
    "endless.ply": (lambda p: sparse_file(p, 8 * 10**9), "no PLY header"),
    "many.splat": (lambda p: sparse_file(p, 32 * 30_000_001), "limit of 30,000,000"),
    "many.spz": (lambda p: p.write_bytes(gzip.compress(spz_header(30_000_001))), "limit of 30,"),
    "short.spz": (lambda p: p.write_bytes(gzip.compress(spz_header(30_000_000))), "header says"),
    "bomb.spz": (spz_with_a_bomb, "header says"),
    "many.json": (lambda p: p.write_text(json.dumps(transforms(["a"] * 5001))), "limit of 5,000"),
    "3dgs.json": (lambda p: p.write_text(json.dumps(inria_cameras(["a"] * 5001))), "limit of 5,0"),
    "huge.json": (lambda p: sparse_file(p, 8 * 10**9), "limit of 20,000,000 bytes"),
    "deep.json": (lambda p: p.write_text("[" * 10**6), "not valid"),
    "many.npy": (lambda p: np.save(p, llff_rows(5001)), "limit of 5,000"),
    "short.npy": (npy_that_claims, "damaged"),
    "text model": (lambda p: colmap_model(p / "sparse", range(5001)), "limit of 5,000"),
    "views": (lambda p: model_with(p, "images.bin", 0, 5001, 10**9), "limit of 5,000"),
    "keypoints": (lambda p: model_with(p, "images.bin", 78, 2**33), "cut short"),
    "points": (lambda p: model_with(p, "points3D.bin", 0, 29_000_000), "cut short"),
    "large photo": (lambda p: png_that_claims(p, 16400, 12300), "limit of 200,000,000"),
    "short photo": (lambda p: png_that_claims(p, 16000, 12000), "cannot be read"),
    "bomb.zip": (lambda p: zip_that_claims(p, 20 * 10**9 + 1), "limit of 20,000,000,000"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_refusals_come_within_2_seconds_and_1_gb(tmp_path):
    paths = [tmp_path / str(number) / name for number, name in enumerate(CASES)]
    for path, (make, _) in zip(paths, CASES.values(), strict=True):
        path.parent.mkdir()
        make(path)
    printed = subprocess.check_output([sys.executable, "-c", PROBE, *paths], cwd=tmp_path)
    for (name, (_, expected)), line in zip(CASES.items(), printed.splitlines(), strict=True):
        message, seconds, peak = json.loads(line)
        assert expected in message
        assert name in message
        assert seconds < 2, name
        assert peak < 10**9, name
        print(name, round(seconds, 3), peak >> 20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["jpg", "tif"])
def test_a_photo_at_the_limit_loads_and_pillows_own_limit_is_kept(tmp_path, host, kind):
    theirs = Image.MAX_IMAGE_PIXELS
    options = {"compression": "packbits"} if kind == "tif" else {}
    Image.new("L", (16320, 12240), 102).save(tmp_path / f"a.{kind}", **options)
    write(tmp_path, transforms([f"a.{kind}"]))
    assert load(tmp_path, host)[0].image().unique().tolist() == [pytest.approx(0.4)]
    assert theirs == Image.MAX_IMAGE_PIXELS
