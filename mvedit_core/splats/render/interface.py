"""What every rasteriser takes and gives."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ...capture.camera import Camera
from ..gaussians import Gaussians


@dataclass(frozen=True)
class Rendering:
    image: Tensor  # [3, H, W], on black
    alpha: Tensor  # [1, H, W]
    # [..., N, 2 or more]. A visible one starts with its centre in pixels, whose gradient
    # densification reads.
    gaussians2d: Tensor
    visible: Tensor  # [N] bool


class Rasteriser(Protocol):
    """Differentiable, with gsplat's "classic" image model. The Gaussians must be on `device`."""

    name: str
    device: torch.device

    def __call__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        colours: Tensor | None = None,  # [N, 3], drawn in place of the Gaussians' own
    ) -> Rendering: ...
