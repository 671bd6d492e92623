"""Painting stripes on one view of a splat, and counting those that are whole from other sides."""

import math

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mvedit_core.imaging.operations import normalised, sample
from mvedit_core.splats.render.rasterisers import render

BLUE = torch.tensor([0.0, 0.2, 1.0])[:, None, None]


def stripe_masks(width, height, centre, thickness, length):
    """[5, H, W]: upright stripes, with gaps twice as wide."""
    masks, (x, y) = torch.zeros(5, height, width), centre
    for number in range(5):
        left = x + (number - 2) * 3 * thickness - thickness // 2
        masks[number, y - length // 2 : y + length // 2, left : left + thickness] = 1
    return masks


def turned(camera, pivot, degrees):
    """The camera, carried round an axis through the pivot that is upright in its image."""
    move = np.eye(4)
    move[:3, :3] = Rotation.from_rotvec(
        math.radians(degrees) * camera.world_to_camera[1, :3]
    ).as_matrix()
    move[:3, 3] = pivot - move[:3, :3] @ pivot
    return camera.transformed(move)


def on_white(splat, camera, host):
    canvas = next(render(splat, [camera], host))
    return canvas[:3] + 1 - canvas[3:]


def whole_stripes(image, camera, masks, points):
    """How many stripes are blue all along their middle, with a gap beside them that is not.

    `points` [H, W, 3] are the surface under the painted view's pixels.
    """

    def blueness(rows, column, reach):
        places = camera.project(points[rows, column])[0]
        around = places[:, None] + torch.arange(-reach, reach + 1)[:, None] * torch.tensor([1, 0])
        found = sample(image, normalised(around, camera.width, camera.height))
        return found[2] - found[0]

    count = 0
    for number, mask in enumerate(masks):
        rows, columns = (mask.any(axis).nonzero()[:, 0] for axis in (1, 0))
        middle, reach = int(columns.float().median()), max(1, len(columns) // 2)
        gap = middle + (3 * len(columns) // 2) * (1 if number < 2 else -1)
        is_blue = blueness(rows[2:-2], middle, reach).amax(1).min() > 0.7
        count += bool(is_blue and blueness(rows[2:-2], gap, reach).amin(1).max() < 0.3)
    return count
