"""Reading COLMAP models, binary or text."""

import re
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


def read_colmap(folder: Folder) -> Capture:
    places = sorted({path.parent for n, path in folder.files.items() if MODEL_FILE.fullmatch(n)})
    models = {place: _open(place) for place in places}
    place, model = max(models.items(), key=lambda item: item[1].num_reg_images())
    capture = Capture(folder)
    if len(models) > 1:
        chosen = place.relative_to(folder.root).as_posix()
        capture.notes.append(f"Used {chosen}, the largest of {len(models)} COLMAP models.")
    names = _text_names(place)
    for image_id in model.reg_image_ids():
        image = model.images[image_id]
        if file := capture.locate(names.get(image_id, image.name)):
            stored = model.cameras[image.camera_id]
            if not stored.focal_length_idxs():
                raise MVEditError(f"The {stored.model.name} camera model is not supported.")
            pose = np.vstack([image.cam_from_world().matrix(), [0, 0, 0, 1]])
            fx, fy = stored.focal_length_x, stored.focal_length_y
            cx, cy = stored.principal_point_x, stored.principal_point_y
            lens = Lens(
                stored.model.name, tuple(stored.params[stored.extra_params_idxs()].tolist())
            )
            capture.add(file, Camera(stored.width, stored.height, fx, fy, cx, cy, pose), lens)
    points = [point for _, point in sorted(model.points3D.items())]
    capture.points = Points(
        np.array([point.xyz for point in points], np.float32).reshape(-1, 3),
        np.array([point.color for point in points], np.uint8).reshape(-1, 3),
    )
    return capture.finish()


def _open(place: Path) -> "pycolmap.Reconstruction":
    import pycolmap

    try:
        return pycolmap.Reconstruction(place)
    except (ValueError, IndexError, RuntimeError, MemoryError) as error:
        raise MVEditError(
            f"The COLMAP model in {place} is damaged or incomplete; it needs its cameras, images "
            f"and points3D files ({str(error).strip()})"
        ) from error


def _text_names(place: Path) -> dict[int, str]:
    """The photos' names in a text model. COLMAP's own reader cuts them at the first space."""
    if (place / "images.bin").exists():
        return {}
    text = (place / "images.txt").read_text(encoding="utf-8-sig", errors="replace")
    lines = iter(text.splitlines())
    names = {}
    for line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            fields = line.split(maxsplit=9)
            names[int(fields[0])] = fields[-1].strip()
            next(lines, None)  # the photo's keypoints
    return names
