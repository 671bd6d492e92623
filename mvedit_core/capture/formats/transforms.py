"""Reading and writing transforms.json, as nerfstudio, Instant NGP and NeRF-synthetic have it."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import parsing
from ...imaging.files import read_header, saving_pictures
from ...runtime import limits
from ...runtime.progress import Progress
from ..camera import Camera, inverse_of_pose
from ..folder import Folder
from ..lens import Lens
from ..points import read_points, write_points
from ..record import EditRecord
from ..stored import Capture
from ..views import View, Views

FILENAME = "transforms.json"
_FLIP = np.diag([1.0, -1, -1, 1])  # between OpenGL's and OpenCV's camera axes
_PERSPECTIVE = {"SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV"}


def read_transforms(folder: Folder, name: str, document: Any) -> Capture:
    capture, path = Capture(folder), folder.files[name]
    with parsing(path):
        limits.VIEWS.check(len(document["frames"]), path)
        for number, frame in enumerate(document["frames"], start=1):
            with parsing(f"Frame {number} of {path}"):
                if file := capture.locate(frame["file_path"]):
                    given = [*document.items(), *frame.items()]
                    values = {key: value for key, value in given if value is not None}
                    camera = _camera(values, folder.files[file])
                    capture.add(file, camera, _lens(values), frame.get("mask_path"))
                    if weight := folder.find(frame.get("edit_weight_path", "")):
                        photo = capture.photos.pop()
                        capture.photos.append(replace(photo, edit_weight=folder.files[weight]))
        capture.edit = _edit_record(document, folder)
        with suppress(KeyError, ValueError, TypeError):  # it is only a hint
            applied = np.array(document["applied_transform"], float)
            capture.applied = np.linalg.inv(inverse_of_pose(applied))
        if written := document.get("ply_file_path"):
            if file := folder.find(written):
                capture.points = read_points(folder.files[file])
            else:
                capture.notes.append(f"The point cloud {written} is missing.")
    return capture.finish()


def _edit_record(document: Mapping[str, Any], folder: Folder) -> EditRecord | None:
    if saved := document.get("mvedit"):
        agree, reshaped = bool(saved["agree"]), bool(saved["reshaped"])
        painted = tuple(map(str, saved.get("painted", ())))
        return EditRecord(agree=agree, reshaped=reshaped, painted=painted)
    # An output folder of 0.2.0 says the same only in its report.
    with suppress(KeyError, TypeError, ValueError):
        report = json.loads(folder.files["report.json"].read_bytes())
        reshaped = report["settings"]["guidance"].get("reshape", False)
        return EditRecord(agree="edited consistently" in report["scores"], reshaped=reshaped)
    return None


def _camera(values: Mapping[str, Any], photo: Path) -> Camera:
    if "w" in values and "h" in values:
        width, height = (round(float(values[key])) for key in "wh")
    else:
        width, height = read_header(photo)[0]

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
    pose = _FLIP @ inverse_of_pose(np.array(values["transform_matrix"], float))
    cx, cy = float(values.get("cx", width / 2)), float(values.get("cy", height / 2))
    return Camera(width, height, fx, fy, cx, cy, pose)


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


def write_transforms(views: Views, folder: Path, progress: Progress) -> None:
    """Save `views` as a capture: images/<stem>.png, their masks, cameras and points."""
    with saving_pictures() as save:
        tracked = progress.track("Saving views", views.items)
        frames = [_saved(view, folder, save) for view in tracked]
    if not views.has_cameras:
        return
    document: dict[str, Any] = {"camera_model": "OPENCV", "frames": frames}
    document["mvedit"] = {}
    if edit := views.edit:
        document["mvedit"] = {
            "agree": edit.agree,
            "reshaped": edit.reshaped,
            "painted": edit.painted,
        }
    if len(views.points):
        document["ply_file_path"] = "sparse_pc.ply"
        write_points(views.points, folder / document["ply_file_path"])
    (folder / FILENAME).write_text(json.dumps(document, indent=1))


def _saved(view: View, folder: Path, save: Callable[[Tensor, Path], None]) -> dict[str, Any]:
    """Save its images, and return its entry in the file."""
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
    image, alpha = layers.image, layers.alpha
    if alpha is not None:
        image = torch.cat([1 - (1 - image) / alpha.clamp(min=1e-3), alpha])
    save(image, folder / frame["file_path"])
    maps = (
        (layers.training_weight, "masks", "mask_path"),
        (layers.edit_weight, "weights", "edit_weight_path"),
        (layers.selection, "selections", None),
        (layers.unseen, "unseen", None),
    )
    for layer, place, key in maps:
        if layer is not None:
            save(layer, folder / (name := f"{place}/{view.stem}.png"))
            frame |= {key: name} if key else {}
    return frame
