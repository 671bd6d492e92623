"""What the loader's panel shows of a capture."""

import base64
import io
from typing import Any

import numpy as np

from ..capture.camera import Camera
from ..capture.stored import Capture, Photo
from ..capture.views import evenly
from ..imaging.operations import to_pil

_THUMBNAILS, _THUMBNAIL_SIDE = 48, 96


def main_axes(points: np.ndarray) -> np.ndarray:  # [N, D] -> [2, D]
    """The two directions in which they spread most."""
    return np.linalg.eigh(np.cov(np.vstack([points, points]).T))[1][:, :-3:-1].T


def floor_plan(cameras: list[Camera]) -> list[list[float]]:
    """Each camera's place and heading in their own plane: x, y, and the direction's x, y."""
    centres, forwards = np.array([(c.centre, c.forward) for c in cameras]).transpose(1, 0, 2)
    axes = main_axes(centres).T
    return np.hstack([centres @ axes, forwards @ axes]).round(5).tolist()


def _thumbnail(photo: Photo) -> str:
    to_pil(photo.upright(_THUMBNAIL_SIDE)).save(data := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


def capture_preview(capture: Capture) -> dict[str, Any]:
    photos = capture.photos
    shown = [photos[index] for index in evenly(len(photos), _THUMBNAILS)]
    return {
        "count": len(photos),
        "thumbnails": [{"name": photo.name, "url": _thumbnail(photo)} for photo in shown],
        "cameras": floor_plan([photo.camera for photo in photos]) if capture.has_cameras else [],
        "remarks": capture.remarks(),
    }
