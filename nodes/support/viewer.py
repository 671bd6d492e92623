"""Setting up ComfyUI's splat viewer, whose space is three.js's: y is up, and -z is forward."""

import math
from typing import Any

import numpy as np

from ...mvedit_core.splats.framing import Framing
from ...mvedit_core.splats.rotating import rotation_between

_FLIP = np.diag([1.0, -1, -1])  # the viewer gives every splat this half turn
_VIEWER_FOV = 35.0  # degrees. It keeps this whatever it is sent, so the zoom frames the subject
_DISTANCE = 10.0  # from the camera to the subject, which suits the viewer's grid and mouse speeds


def _named(values: Any) -> dict[str, float]:
    return dict(zip("xyzw", map(float, values), strict=False))


def viewer_inputs(framing: Framing) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Its model_3d_info, which stands the splat on the grid, and its camera_info."""
    from scipy.spatial.transform import Rotation

    camera = framing.camera
    rotation = rotation_between(_FLIP @ framing.up, [0, 1, 0])
    scale = _DISTANCE / float(np.linalg.norm(framing.target - camera.centre))
    linear, target = scale * rotation @ _FLIP, np.array([0, scale * framing.bottom, 0])
    offset = target - linear @ framing.target
    model = {
        "position": _named(offset),
        "quaternion": _named(Rotation.from_matrix(rotation).as_quat()),
        "scale": _named([scale] * 3),
    }
    half_side = min(camera.width / camera.fx, camera.height / camera.fy) / 2
    facing = rotation @ _FLIP @ camera.camera_to_world[:3, :3] @ _FLIP
    return [model], {
        "position": _named(linear @ camera.centre + offset),
        "target": _named(target),
        "quaternion": _named(Rotation.from_matrix(facing).as_quat()),
        "fov": _VIEWER_FOV,
        "zoom": math.tan(math.radians(_VIEWER_FOV / 2)) / half_side,
        "cameraType": "perspective",
    }
