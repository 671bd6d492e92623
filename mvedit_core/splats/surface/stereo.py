"""Correcting a depth map against other photos, where they have texture."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...capture.camera import Camera
from ...imaging.operations import is_inside, normalised, sample, tensor_like
from .depth_maps import JUMP, SurfaceBlur, near_edge

_STEPS = 4
_WINDOW = (1, 2)  # the reaches of the blur over which a correction is estimated
_MEAN = (1, 2)  # and of the blur that takes out a difference in exposure
_DAMPING = 0.005  # squared brightness per relative depth. Weaker texture corrects less
_OUTLIER = 0.05  # of brightness. A larger difference is a highlight or an occlusion
_VISIBLE = 0.03  # of the depth


@dataclass(frozen=True)
class DepthImage:
    camera: Camera
    grey: Tensor  # [1, H, W]
    depth: Tensor  # [H, W]


def refined_depth(own: DepthImage, others: list[DepthImage]) -> Tensor:  # [H, W]
    """Lucas-Kanade on one number for each pixel: the relative change of its depth."""
    eye = tensor_like(own.camera.centre, own.depth)
    offsets = own.camera.unproject(own.depth) - eye
    window, mean = SurfaceBlur(own.depth, _WINDOW), SurfaceBlur(own.depth, _MEAN)
    is_smooth = ~near_edge(own.depth, 1)
    lines = [_Line(other, eye, offsets) for other in others]
    weights = torch.stack([line.visible * is_smooth for line in lines])
    change = torch.zeros_like(own.depth)
    for _ in range(_STEPS):
        greys, slopes = map(torch.stack, zip(*(line.at(change) for line in lines), strict=True))
        both = torch.cat([greys - own.grey, slopes]) * weights.repeat(2, 1, 1)
        errors, slopes = (both - mean(both)).chunk(2)
        robust = weights / (1 + (errors / _OUTLIER) ** 2)
        terms = torch.stack([slopes * (slopes * change - errors), slopes**2])
        numerator, denominator = window((robust * terms).sum(1))
        change = (numerator / (denominator + _DAMPING)).clamp(-JUMP / 2, JUMP / 2)
    return own.depth * (1 + change)


class _Line:
    """What another photo shows along each pixel's ray, near its present depth."""

    def __init__(self, other: DepthImage, eye: Tensor, offsets: Tensor) -> None:  # [3], [H, W, 3]
        camera = other.camera
        pixels, depths = camera.project(eye + offsets)
        per_change = (camera.project(eye + 1.01 * offsets)[0] - pixels) / 0.01
        self.start = normalised(pixels, camera.width, camera.height)
        self.direction = normalised(per_change, camera.width, camera.height) + 1
        self.per_change = per_change.movedim(-1, 0)
        seen = sample(other.depth[None], self.start, "nearest")[0]
        self.visible = (is_inside(self.start) & ((seen - depths).abs() < _VISIBLE * depths)).float()
        down, right = torch.gradient(other.grey[0])
        self.maps = torch.stack([other.grey[0], right, down])

    def at(self, change: Tensor) -> tuple[Tensor, Tensor]:  # [H, W] thrice
        """The brightness, and its derivative by the change of depth."""
        found = sample(self.maps, self.start + change[..., None] * self.direction)
        return found[0], (found[1:] * self.per_change).sum(0).nan_to_num(0, 0, 0)
