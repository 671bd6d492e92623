"""Each parser, on 10,000 seeded mutations of a good file: it reads it, or raises our own error."""

import gzip
import io
import json
import logging
import random
import re
import shutil
import struct
import warnings
from collections import Counter

import gsply
import numpy as np
import pytest
import twin
from spots import LENSES, colmap_model, inria_cameras, llff_rows, spot_photo, transforms

from mvedit_core.capture.formats.ply import read_ply
from mvedit_core.capture.loading import read_capture
from mvedit_core.errors import MVEditError
from mvedit_core.splats.files import read_splat, write_splat
from mvedit_core.splats.formats.gsply_data import to_gsply

MUTATIONS = 10_000
WORD = re.compile(rb'"[^"]*"|[\w.+-]+')
WORDS = (
    b'0 -1 1e308 NaN nan -Infinity 99999999999999999999 null [] {} "" ".." [[1]] true list'.split()
)
NUMBERS = [struct.pack("<Q", n) for n in (0, 1, 2**31, 2**40, 2**64 - 1)]
NUMBERS += [struct.pack(kind, x) for kind in "fd" for x in (np.nan, np.inf, -1e38)]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at = int(len(data) * rng.random() ** rng.choice([1, 3]))  # headers matter most
        end, word = at + rng.randint(1, 40), WORD.search(data, at)
        match rng.randrange(7):
            case 0:
                data[at : at + 1] = rng.randbytes(1)
            case 1:
                del data[at : rng.choice([end, len(data)])]
            case 2:
                data[at:at] = rng.choice([data[at:end], rng.randbytes(end - at)])
            case 3 | 4:
                data[at : at + len(number)] = (number := rng.choice(NUMBERS))
            case _ if word:
                data[word.start() : word.end()] = rng.choice(WORDS)
    return bytes(data)


def survives(paths, read, wrap=bytes):
    rng, outcomes = random.Random(0), Counter()
    originals = {path: path.read_bytes() for path in paths}
    logging.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for _ in range(MUTATIONS):
                path = rng.choice(paths)
                path.write_bytes(wrap(mutated(originals[path], rng)))
                try:
                    read()
                    outcomes["read"] += 1
                except MVEditError:
                    outcomes["refused"] += 1
                if len(paths) > 1:
                    path.write_bytes(originals[path])
    finally:
        logging.disable(logging.NOTSET)
    assert min(outcomes["read"], outcomes["refused"]) > 20, outcomes


@pytest.mark.parametrize(
    "name", ["a.ply", "text.ply", "a.compressed.ply", "a.splat", "a.spz", "version4.spz"]
)
def test_splats(tmp_path, host, name):
    path, splat, wrap = tmp_path / name, twin.random_gaussians(5, 1), bytes
    write_splat(splat, path)
    if name == "text.ply":
        np.savetxt(rows := io.BytesIO(), read_ply(path)["vertex"], "%.3f")
        header = path.read_bytes().partition(b"end_header")[0]
        header = header.replace(b"binary_little_endian", b"ascii")
        path.write_bytes(header + b"end_header\n" + rows.getvalue())
    elif name == "version4.spz":
        gsply.write_spz(path, to_gsply(splat), version=4)
    elif name == "a.spz":  # both what is zipped, and the zipping
        path.write_bytes(gzip.decompress(path.read_bytes()))

        def wrap(data):
            zipped = gzip.compress(data, mtime=0)
            return zipped if sum(data) % 4 else mutated(zipped, random.Random(data))

    def read():
        assert read_splat(path, host).means.isfinite().all()

    survives([path], read, wrap)


@pytest.mark.parametrize("layout", ["binary", "text", "transforms", "3dgs", "llff", "zip"])
def test_captures(tmp_path, host, layout):
    folder, names = (given := tmp_path / "scan"), ["a.png", "b.png"]
    for name in names:
        spot_photo(folder / "images" / name, scale=0.1)
    if layout in {"binary", "text"}:
        colmap_model(folder / "sparse", names, "OPENCV", binary=layout == "binary")
        paths = sorted(folder.glob("sparse/[cip]*"))
    elif layout == "llff":
        np.save((paths := [folder / "poses_bounds.npy"])[0], llff_rows(2))
    elif layout == "3dgs":
        (paths := [folder / "cameras.json"])[0].write_text(json.dumps(inria_cameras(names)))
    else:
        more = {"camera_model": "OPENCV", "k1": LENSES["OPENCV"][4], "ply_file_path": "p.ply"}
        (paths := [folder / "transforms.json"])[0].write_text(json.dumps(transforms(names, **more)))
    if layout == "zip":
        shutil.make_archive(folder, "zip", folder)
        paths = [given := tmp_path / "scan.zip"]

    def read():
        for photo in read_capture(given, host).photos:
            assert np.isfinite(photo.camera.camera_to_world).all()

    survives(paths, read)
