"""The records in COLMAP's model files, binary or text.

pycolmap's own reader believes the counts in a damaged file, and then can take the process down.
"""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import parsing
from ...runtime import limits
from ..camera import Camera
from ..distortion import camera_model
from ..points import Points, finite_points

_CAMERA, _IMAGE, _COUNT = struct.Struct("<IiQQ"), struct.Struct("<I7dI"), struct.Struct("<Q")
_POINT = np.dtype([("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8")])
_KEYPOINT_BYTES, _SIGHTING_BYTES = 24, 8
_PINHOLE = 1


class StoredCamera(NamedTuple):
    model: str
    width: int
    height: int
    parameters: tuple[float, ...]


class StoredImage(NamedTuple):
    name: str
    camera: int
    pose: tuple[float, ...]  # world to camera: a wxyz quaternion, then a translation


class _Binary:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 0

    def take(self, layout: struct.Struct) -> tuple:
        return layout.unpack_from(self.data, self.skip(layout.size))

    def skip(self, size: int) -> int:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise ValueError("it is cut short")
        return start

    def name(self) -> str:
        length = self.data[self.at : self.at + 4096].index(b"\0")
        return self.data[self.skip(length + 1) : self.at - 1].decode()


@contextmanager
def _binary(path: Path, limit: limits.Limit, least: int) -> Iterator[tuple[_Binary, range]]:
    """The file, and the range of its records, which have at least `least` bytes each."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        (count,) = (reader := _Binary(data)).take(_COUNT)
        if count * least > len(data):
            raise ValueError("it is cut short, and holds less than its header says")
        limit.check(count, path)
        yield reader, range(count)
        if reader.at != len(data):
            raise ValueError("it holds more than its header says")


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        yield from (text for line in file if (text := line.strip()) and text[0] != "#")


def read_cameras(path: Path) -> dict[int, StoredCamera]:
    cameras = {}
    with parsing(path):
        if path.suffix == ".bin":
            with _binary(path, limits.FILES, _CAMERA.size) as (reader, records):
                for _ in records:
                    number, model, width, height = reader.take(_CAMERA)
                    kind = camera_model(model)
                    parameters = reader.take(struct.Struct(f"<{kind.parameters}d"))
                    cameras[number] = StoredCamera(kind.name, width, height, parameters)
            return cameras
        for line in _lines(path):
            number, model, width, height, *fields = line.split()
            if len(fields) != camera_model(model).parameters or int(number) in cameras:
                raise ValueError(f"camera {number} is repeated, or has the wrong number of values")
            parameters = tuple(map(float, fields))
            cameras[int(number)] = StoredCamera(model, int(width), int(height), parameters)
    return cameras


def read_images(path: Path) -> list[StoredImage]:
    images = []
    with parsing(path):
        if path.suffix == ".bin":
            with _binary(path, limits.VIEWS, _IMAGE.size) as (reader, records):
                for _ in records:
                    _, *pose, camera = reader.take(_IMAGE)
                    images.append(StoredImage(reader.name(), camera, tuple(pose)))
                    reader.skip(_KEYPOINT_BYTES * reader.take(_COUNT)[0])
            return images
        for line in _lines(path):
            # A photo's line of keypoints may be blank or gone, so it is known by its last field.
            fields = line.split(maxsplit=9)
            if line.rsplit(maxsplit=1)[-1].lstrip("-").isdecimal() and not _is_one_word(fields):
                continue
            images.append(StoredImage(fields[9], int(fields[8]), tuple(map(float, fields[1:8]))))
            limits.VIEWS.check(len(images), path)
    return images


def _is_one_word(fields: list[str]) -> bool:
    return len(fields) == 10 and len(fields[9].split(maxsplit=1)) == 1


def read_points3d(path: Path) -> Points:
    with parsing(path):
        if path.suffix == ".bin":
            packed = bytearray()
            with _binary(path, limits.GAUSSIANS, _POINT.itemsize) as (reader, records):
                for _ in records:
                    packed += reader.data[reader.skip(_POINT.itemsize) : reader.at]
                    reader.skip(_SIGHTING_BYTES * reader.take(_COUNT)[0])
            table = np.frombuffer(packed, _POINT)
            return finite_points(table["xyz"], table["rgb"])
        rows = np.fromiter((line.split(maxsplit=7)[1:7] for line in _lines(path)), (float, 6))
        return finite_points(rows[:, :3], rows[:, 3:])


def write_model(cameras: dict[str, Camera], points: Points, folder: Path) -> None:
    """A binary model of pinhole cameras, by their photos' names. It has no keypoints."""
    from scipy.spatial.transform import Rotation

    lenses, images = [_COUNT.pack(len(cameras))], [_COUNT.pack(len(cameras))]
    for number, (name, camera) in enumerate(cameras.items(), start=1):
        lenses.append(_CAMERA.pack(number, _PINHOLE, camera.width, camera.height))
        lenses.append(struct.pack("<4d", camera.fx, camera.fy, camera.cx, camera.cy))
        pose = camera.world_to_camera
        turn = np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1)
        images += [
            _IMAGE.pack(number, *turn, *pose[:3, 3], number),
            name.encode(),
            b"\0",
            _COUNT.pack(0),
        ]
    table = np.zeros(len(points), [*_POINT.descr, ("sightings", "<u8")])
    table["id"], table["xyz"], table["rgb"] = (
        range(1, len(points) + 1),
        points.positions,
        points.colours,
    )
    folder.mkdir(parents=True)
    (folder / "cameras.bin").write_bytes(b"".join(lenses))
    (folder / "images.bin").write_bytes(b"".join(images))
    (folder / "points3D.bin").write_bytes(_COUNT.pack(len(points)) + table.tobytes())
