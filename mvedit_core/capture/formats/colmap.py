"""Reading COLMAP models."""

import re

import numpy as np

from ...errors import MVEditError, parsing
from ..camera import Camera
from ..distortion import camera_model
from ..folder import Folder
from ..lens import Lens
from ..points import read_points
from ..stored import Capture
from .colmap_files import StoredCamera, read_cameras, read_images, read_points3d

MODEL_FILE = re.compile(r"((colmap/)?sparse/([^/]+/)?)?(cameras|images)\.(bin|txt)")


def read_colmap(folder: Folder) -> Capture:
    def first(place: str, *names: str) -> str | None:
        return next((place + name for name in names if place + name in folder.files), None)

    places = sorted({found[1] or "" for found in map(MODEL_FILE.fullmatch, folder.files) if found})
    capture, models = Capture(folder), []
    for place in places:
        cameras, images = (first(place, f"{n}.bin", f"{n}.txt") for n in ("cameras", "images"))
        if cameras and images:
            models.append((place, folder.files[cameras], read_images(folder.files[images])))
    if not models:
        raise MVEditError(
            f"The COLMAP model in {folder.root / places[0]} is incomplete. It needs both its "
            "cameras file and its images file."
        )
    place, path, images = max(models, key=lambda model: len(model[2]))
    if len(models) > 1:
        capture.notes.append(f"Used {place or '.'}, the largest of {len(models)} COLMAP models.")
    cameras = read_cameras(path)
    for image in images:
        if file := capture.locate(image.name):
            with parsing(f"The camera of {image.name} in {path.parent}"):
                if image.camera not in cameras:
                    raise ValueError(f"{path.name} has no camera {image.camera}")
                capture.add(file, *_camera(cameras[image.camera], image.pose))
    if points := first(place, "points3D.bin", "points3D.txt", "points3D.ply"):
        read = read_points if points.endswith(".ply") else read_points3d
        capture.points = read(folder.files[points])
    return capture.finish()


def _camera(stored: StoredCamera, pose: tuple[float, ...]) -> tuple[Camera, Lens]:
    from scipy.spatial.transform import Rotation

    if not abs(np.linalg.norm(pose[:4]) - 1) < 0.01:
        raise ValueError("its quaternion is not of unit length")
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat([*pose[1:4], pose[0]]).as_matrix(), pose[4:]
    count = camera_model(stored.model).focal_lengths
    focal, (cx, cy, *coefficients) = stored.parameters[:count], stored.parameters[count:]
    camera = Camera(stored.width, stored.height, focal[0], focal[-1], cx, cy, matrix)
    return camera, Lens(stored.model, tuple(coefficients))
