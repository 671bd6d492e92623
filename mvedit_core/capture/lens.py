"""Lens distortion, in COLMAP's camera models."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..errors import MVEditError
from ..images import normalised
from .camera import Camera

if TYPE_CHECKING:
    import pycolmap


def unit_camera(model: str | int) -> "pycolmap.Camera":
    """A new camera of one of COLMAP's models, given by its name or its number."""
    import pycolmap

    for name, member in pycolmap.CameraModelId.__members__.items():
        if model in {name, member.value} and member.value >= 0:
            unit = pycolmap.Camera.create_from_model_name(0, name, 1.0, 1, 1)
            if unit.focal_length_idxs():
                return unit
            model = name
    raise ValueError(f"the {model} camera model is not supported")


@dataclass(frozen=True)
class Lens:
    model: str = "PINHOLE"
    coefficients: tuple[float, ...] = ()  # those that follow the focal length and principal point

    @property
    def is_pinhole(self) -> bool:
        return "FISHEYE" not in self.model and not any(self.coefficients)

    def undistort(self, camera: Camera) -> tuple[float, Tensor]:  # [H, W, 2] normalised
        """The least zoom that leaves no border blank, and where each pixel then lies."""
        zoom = 1.0
        while zoom < 4:
            rays = camera.zoomed(zoom).rays()
            border = torch.cat([rays[0], rays[-1], rays[:, 0], rays[:, -1]])
            if (self._locate(border, camera).abs() <= 1).all():
                return zoom, self._locate(rays, camera)
            zoom *= 1.005
        raise MVEditError(f"The {self.model} distortion {self.coefficients} is not plausible.")

    def _locate(self, rays: Tensor, camera: Camera) -> Tensor:  # [..., 3] -> [..., 2] normalised
        unit = unit_camera(self.model)
        unit.params = [*[1.0] * len(unit.focal_length_idxs()), 0, 0, *self.coefficients]
        plane = np.asarray(unit.img_from_cam(rays.reshape(-1, 3).double().numpy()))
        pixels = torch.from_numpy(plane * [camera.fx, camera.fy] + [camera.cx, camera.cy])
        return normalised(pixels, camera.width, camera.height).float().view(*rays.shape[:-1], 2)
