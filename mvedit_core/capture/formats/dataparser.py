"""nerfstudio's dataparser_transforms.json: how it moved and scaled a capture for training."""

import json
from pathlib import Path

import numpy as np

from ...errors import parsing
from ...runtime import limits
from ..camera import inverse_of_pose

FILENAME = "dataparser_transforms.json"


def frames_in(folder: Path, applied: np.ndarray) -> tuple[np.ndarray, ...]:  # [4, 4] each
    """The frames that a splat from that training may be in, if the folder has the file.

    It starts from COLMAP's world, to which a transforms.json may have `applied` a turn already.
    """
    if not (path := folder / FILENAME).is_file():
        return ()
    with parsing(path):
        limits.CAMERA_FILE.check(path.stat().st_size, path)
        document = json.loads(path.read_bytes())
        frame = np.linalg.inv(inverse_of_pose(np.array(document["transform"], float)))
        frame[:3] *= (scale := float(document["scale"]))
        if not (scale > 0 and np.isfinite(frame).all()):
            raise ValueError("its scale is not above 0, or a number is not finite")
    return frame, frame @ np.linalg.inv(applied)
