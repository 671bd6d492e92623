"""Reading the cameras.json that the original 3DGS code leaves beside a splat."""

from typing import Any

import numpy as np

from ...errors import parsing
from ...runtime import limits
from ..camera import Camera, inverse_of_pose
from ..folder import Folder
from ..lens import Lens
from ..points import read_points
from ..stored import Capture


def read_inria(folder: Folder, name: str, entries: list[Any]) -> Capture:
    capture, path = Capture(folder), folder.files[name]
    limits.VIEWS.check(len(entries), path)
    for number, entry in enumerate(entries, start=1):
        with parsing(f"Camera {number} of {path}"):
            if file := capture.locate(entry["img_name"]):
                width, height, fx, fy = (float(entry[k]) for k in ("width", "height", "fx", "fy"))
                pose = inverse_of_pose(
                    np.column_stack([np.array(entry[k], float) for k in ("rotation", "position")])
                )
                camera = Camera(round(width), round(height), fx, fy, width / 2, height / 2, pose)
                capture.add(file, camera, Lens())
    if points := folder.find("input.ply"):
        capture.points = read_points(folder.files[points])
    return capture.finish()
