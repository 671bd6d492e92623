"""Lens distortion, in COLMAP's camera models."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import MVEditError
from ..imaging.operations import normalised
from .camera import Camera
from .distortion import camera_model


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
        plane = camera_model(self.model).distort(rays[..., :2].double(), self.coefficients)
        intrinsics = torch.from_numpy(camera.intrinsics)
        pixels = plane * intrinsics.diagonal()[:2] + intrinsics[:2, 2]
        return normalised(pixels, camera.width, camera.height).float()
