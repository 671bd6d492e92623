"""Reading and writing nerfstudio's transforms.json."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import MVEditError
from ..images import to_pil
from ..ply import read_vertices, write_vertices
from ..progress import Progress
from .camera import Camera
from .folder import Folder
from .lens import Lens
from .stored import Capture, opened
from .views import Points, Views

FILENAME = "transforms.json"
_FLIP = np.diag([1.0, -1, -1, 1])  # between OpenGL's and OpenCV's camera axes
_RGB = ("red", "green", "blue")
_POINT = np.dtype([(axis, "<f4") for axis in "xyz"] + [(name, "u1") for name in _RGB])
_PERSPECTIVE = {"SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV"}


def read_transforms(folder: Folder) -> Capture:
    capture, path = Capture(folder), folder.files[FILENAME]
    where = str(path)
    try:
        document = json.loads(path.read_bytes())
        for number, frame in enumerate(document["frames"], start=1):
            where = f"Frame {number} of {path}"
            if file := capture.locate(frame["file_path"]):
                values = {k: v for k, v in [*document.items(), *frame.items()] if v is not None}
                camera = _camera(values, folder.files[file])
                capture.add(file, camera, _lens(values), frame.get("mask_path"))
        where = str(path)
        if written := document.get("ply_file_path"):
            if file := folder.find(written):
                capture.points = _read_points(folder.files[file])
            else:
                capture.notes.append(f"The point cloud {written} is missing.")
    except KeyError as error:
        raise MVEditError(f"{where} has no {error}.") from error
    except (ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise MVEditError(f"{where} is not valid: {error}") from error
    return capture.finish()


def _camera(values: Mapping[str, Any], photo: Path) -> Camera:
    if "w" in values and "h" in values:
        width, height = (round(float(values[key])) for key in "wh")
    else:
        with opened(photo) as image:
            width, height = image.size

    def focal(axis: str, extent: int) -> float | None:
        if f"fl_{axis}" in values:
            return float(values[f"fl_{axis}"])
        if f"camera_angle_{axis}" in values:
            return extent / 2 / math.tan(float(values[f"camera_angle_{axis}"]) / 2)
        return None

    fx, fy = focal("x", width), focal("y", height)
    fx, fy = (fy if fx is None else fx), (fx if fy is None else fy)
    if fx is None or fy is None:
        raise KeyError("fl_x")
    matrix = np.array(values["transform_matrix"], float)
    if matrix.shape not in {(3, 4), (4, 4)}:
        raise ValueError("its transform_matrix is not 4x4")
    pose = np.vstack([matrix[:3], [0, 0, 0, 1]]) @ _FLIP
    pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)  # Blender keeps a camera's scale here
    if not abs(np.linalg.det(pose) - 1) < 0.01 or not np.allclose(
        matrix[3:], [0, 0, 0, 1], atol=1e-4
    ):
        raise ValueError("its transform_matrix is not a rotation and a position")
    cx, cy = float(values.get("cx", width / 2)), float(values.get("cy", height / 2))
    return Camera(width, height, fx, fy, cx, cy, np.linalg.inv(pose))


def _lens(values: Mapping[str, Any]) -> Lens:
    model = "OPENCV_FISHEYE" if values.get("is_fisheye") else values.get("camera_model", "OPENCV")
    if "distortion_params" in values:
        listed = zip(("k1", "k2", "k3", "k4", "p1", "p2"), values["distortion_params"], strict=True)
        values = dict(listed)
    if model == "OPENCV_FISHEYE":
        keys = ("k1", "k2", "k3", "k4")
    elif model in _PERSPECTIVE:
        model, keys = "FULL_OPENCV", ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
    else:
        raise ValueError(f"the {model} camera model is not supported")
    return Lens(model, tuple(float(values.get(key, 0)) for key in keys))


def _read_points(path: Path) -> Points:
    columns = read_vertices(path)
    positions = np.stack([columns[axis] for axis in "xyz"], 1).astype(np.float32)
    grey = np.full(len(positions), 128)
    colours = np.stack([columns.get(name, grey) for name in _RGB], 1)
    if colours.dtype.kind == "f" and colours.max() <= 1:
        colours = colours * 255
    finite = np.isfinite(positions).all(1)
    return Points(positions[finite], colours[finite].astype(np.uint8))


def save_picture(image: torch.Tensor, path: Path) -> None:  # [C, H, W]
    path.parent.mkdir(parents=True, exist_ok=True)
    to_pil(image).save(path, compress_level=3)


def write_transforms(views: Views, folder: Path, progress: Progress) -> None:
    """Save `views` as a capture: images/<stem>.png, their masks, cameras and points."""
    frames = []
    for view in progress.track("Saving views", views.items):
        camera, layers = view.camera, view.layers()
        frame = {
            "file_path": f"images/{view.stem}.png",
            "w": camera.width,
            "h": camera.height,
            "fl_x": camera.fx,
            "fl_y": camera.fy,
            "cx": camera.cx,
            "cy": camera.cy,
            "transform_matrix": (camera.camera_to_world @ _FLIP).tolist(),
        }
        image = layers["image"]
        if (alpha := layers.get("alpha")) is not None:
            image = torch.cat([1 - (1 - image) / alpha.clamp(min=1e-3), alpha])
        save_picture(image, folder / frame["file_path"])
        if "mask" in layers:
            frame["mask_path"] = f"masks/{view.stem}.png"
            save_picture(layers["mask"], folder / frame["mask_path"])
        frames.append(frame)
    document: dict[str, Any] = {"camera_model": "OPENCV", "frames": frames}
    if len(views.points):
        document["ply_file_path"] = "sparse_pc.ply"
        columns = [*views.points.positions.T, *views.points.colours.T]
        table = np.rec.fromarrays(columns, dtype=_POINT)
        write_vertices(folder / document["ply_file_path"], table)
    (folder / FILENAME).write_text(json.dumps(document, indent=1))
