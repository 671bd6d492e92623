"""Filtering depth maps without blurring their edges. A map is [H, W], and 0 where it is empty."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import Camera
from ...imaging.operations import dilated, guided_upsample

JUMP = 0.06  # of the depth. A larger step between two pixels is an occlusion edge
_BEND = 0.03  # of the depth. A larger second difference is an edge too


class SurfaceBlur:
    """A blur of images [C, H, W] that stays on each pixel's own surface.

    It takes neighbours in opposite pairs, so that a slope keeps its values up to an edge.
    """

    def __init__(self, depth: Tensor, reaches: tuple[int, ...]) -> None:
        inverse = inverted(depth)[None]
        self.passes = [
            (axis, reach, (_pair_sum(inverse, axis, reach) - 2 * inverse).abs() < _BEND * inverse)
            for reach in reaches
            for axis in (1, 2)
        ]

    def __call__(self, image: Tensor) -> Tensor:  # [C, H, W]
        for axis, reach, is_flat in self.passes:
            image = torch.where(is_flat, (image + _pair_sum(image, axis, reach)) / 3, image)
        return image


def _pair_sum(image: Tensor, axis: int, reach: int) -> Tensor:  # [C, H, W]
    padded = F.pad(image, (reach, reach) if axis == 2 else (0, 0, reach, reach))
    length = image.shape[axis]
    return padded.narrow(axis, 0, length) + padded.narrow(axis, 2 * reach, length)


def inverted(depth: Tensor) -> Tensor:
    """Inverse depth is linear in the pixels of a plane."""
    return torch.where(depth > 0, 1 / depth, 0)


def smoothed(depth: Tensor, reaches: tuple[int, ...]) -> Tensor:
    return inverted(SurfaceBlur(depth, reaches)(inverted(depth)[None])[0])


def near_edge(depth: Tensor, radius: int) -> Tensor:  # [H, W] bool
    """Within `radius` pixels of an occlusion edge, or of empty space."""
    inverse = inverted(depth)[None]
    padded = F.pad(inverse, (1, 1, 1, 1), mode="replicate")
    bends = [(_pair_sum(padded, axis, 1) - 2 * padded)[:, 1:-1, 1:-1].abs() for axis in (1, 2)]
    is_edge = torch.maximum(*bends) >= _BEND * inverse
    return dilated(is_edge.float(), radius - 1)[0] > 0


def subsampled(depth: Tensor, camera: Camera) -> Tensor:  # [H, W] -> [h, w]
    """The depth at each new pixel's centre. It is never a blend of the two sides of an edge."""
    size = (camera.height, camera.width)
    nearest = F.interpolate(depth[None, None], size, mode="nearest-exact")[0, 0]
    blend = F.interpolate(depth[None, None], size, mode="bilinear")[0, 0]
    return blend.where((blend - nearest).abs() < _BEND / 2 * nearest, nearest)


def upsampled(values: Tensor, coarse: Tensor, fine: Tensor) -> Tensor:  # [h, w] twice, [H, W]
    """New depths for `coarse`, interpolated between the cells on each pixel's own side of an edge.

    A pixel that has no such cell, as on a thin branch, keeps its depth in `fine`.
    """
    depth, found = guided_upsample(values[None], coarse[None], fine[None], JUMP * fine)
    return depth[0].where(found, fine)
