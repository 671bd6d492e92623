"""Reading COLMAP models, binary or text."""

import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import MVEditError
from .camera import Camera
from .folder import Folder
from .lens import Lens
from .stored import Capture
from .views import Points

if TYPE_CHECKING:
    import pycolmap

MODEL_FILE = re.compile(r"((colmap/)?sparse/([^/]+/)?)?cameras\.(bin|txt)")
_TEXT_FILES = ("cameras.txt", "images.txt", "points3D.txt", "rigs.txt", "frames.txt")


def read_colmap(folder: Folder) -> Capture:
    places = sorted({path.parent for n, path in folder.files.items() if MODEL_FILE.fullmatch(n)})
    capture, models = Capture(folder), {}
    for place in places:
        try:
            models[place] = _open(place)
        except (ValueError, LookupError, RuntimeError, MemoryError) as error:
            raise MVEditError(
                f"The COLMAP model in {place} is damaged or incomplete; it needs its cameras, "
                f"images and points3D files ({str(error).strip()})"
            ) from error
    place, (model, names) = max(models.items(), key=lambda item: len(item[1][1]))
    if len(models) > 1:
        chosen = place.relative_to(folder.root).as_posix()
        capture.notes.append(f"Used {chosen}, the largest of {len(models)} COLMAP models.")
    for image_id, name in names.items():
        if file := capture.locate(name):
            capture.add(file, *_camera(model.images[image_id], model))
    points = [point for _, point in sorted(model.points3D.items())]
    capture.points = Points(
        np.array([point.xyz for point in points], np.float32).reshape(-1, 3),
        np.array([point.color for point in points], np.uint8).reshape(-1, 3),
    )
    return capture.finish()


def _camera(image: "pycolmap.Image", model: "pycolmap.Reconstruction") -> tuple[Camera, Lens]:
    stored = model.cameras[image.camera_id]
    if not stored.focal_length_idxs():
        raise MVEditError(f"The {stored.model.name} camera model is not supported.")
    pose = np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]])
    fx, fy = stored.focal_length_x, stored.focal_length_y
    cx, cy = stored.principal_point_x, stored.principal_point_y
    lens = Lens(stored.model.name, tuple(stored.params[stored.extra_params_idxs()].tolist()))
    return Camera(stored.width, stored.height, fx, fy, cx, cy, pose), lens


def _open(place: Path) -> tuple["pycolmap.Reconstruction", dict[int, str]]:
    """The model, and the names of its registered photos by their ids."""
    import pycolmap

    if (place / "cameras.bin").exists():
        model = pycolmap.Reconstruction(place)
        return model, {number: model.images[number].name for number in model.reg_image_ids()}
    # COLMAP's text reader cuts names at a space, and loses a last photo that has no keypoint line.
    with tempfile.TemporaryDirectory() as tidy:
        texts = {n: (place / n).read_text("utf-8-sig") for n in _TEXT_FILES if (place / n).exists()}
        for name, text in texts.items():
            Path(tidy, name).write_text(f"{text}\n\n", "utf-8")
        model = pycolmap.Reconstruction(tidy)
    lines, names = iter(texts["images.txt"].split("\n")), {}
    for line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            fields = line.split(maxsplit=9)
            names[int(fields[0])] = fields[9].strip()
            next(lines, None)  # the photo's keypoints
    return model, {number: names[number] for number in model.reg_image_ids()}
