"""Drawing the points of a few views from a new camera."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera
from ..capture.layers import Layers
from ..capture.views import View, Views
from ..imaging.operations import sample, spread_out, tensor_like
from ..matching.depth import reproject

_SOURCES = 3
_SAME_SURFACE = 0.05  # of the depth
_GUESSED, _MADE_UP = 0.5, 0.1  # weights in training: seen but of unsure depth, and never seen


def _depth_at(camera: Camera, view: View, depth: Tensor) -> Tensor:  # [h, w] -> [H, W]
    """The view's depth as the camera sees it; 0 in the holes. Each point covers four pixels."""
    small = camera.capped(round(max(camera.width, camera.height) * view.camera.fx / camera.fx))
    pixels, depths = small.project(view.camera.unproject(depth).flatten(0, 1))
    corners = (pixels - 0.5).floor().clamp(-2, 1e6).long()
    corners = corners + tensor_like([[0, 0], [0, 1], [1, 0], [1, 1]], corners)[:, None]
    size = tensor_like([small.width, small.height], corners)
    inside = ((corners >= 0) & (corners < size)).all(-1) & (depths > 0)
    places = (corners[..., 1] * small.width + corners[..., 0])[inside]
    nearest = depth.new_zeros(small.height * small.width).scatter_reduce(
        0, places, depths.expand(4, -1)[inside], "amin", include_self=False
    )
    shape = (camera.height, camera.width)
    return F.interpolate(nearest.view(1, 1, small.height, -1), shape, mode="nearest-exact")[0, 0]


def drawn_at(camera: Camera, sources: Views) -> Layers:
    """The image is grey in its holes, which are marked as unseen."""
    distances = np.array([np.linalg.norm(camera.centre - c.centre) for c in sources.cameras])
    rows = []
    for index in distances.argsort()[:_SOURCES].tolist():
        view = sources[index]
        assert view.depth
        own, layers = view.depth(), view.layers()
        depth = _depth_at(camera, view, own["depth"])
        match = reproject(camera, depth, view.camera, own["depth"], _SAME_SURFACE)
        maps = torch.cat([own["sure"][None].float(), layers.product(layers.training_weight)])
        sure, usable = sample(maps, match.warp_ab)
        closeness = (distances.min() + 1e-9) / (distances[index] + 1e-9)
        weight = match.confidence * usable * (0.1 + sure) * max(closeness**3, 1e-4)
        colour = sample(layers.image, match.warp_ab, "bicubic")
        rows.append(torch.cat([colour, torch.stack([depth, sure, weight])]))
    colours, depths, sure, weights = torch.stack(rows).split([3, 1, 1, 1], dim=1)
    # Only those that show the same surface as the most confident one are blended.
    best = depths.gather(0, weights.max(0, keepdim=True).indices)
    weights = weights * ((depths - best).abs() <= 2 * _SAME_SURFACE * best)
    total = weights.sum(0)
    image, sure = ((weights * x).sum(0) / total.clamp(min=1e-20) for x in (colours, sure))
    return Layers(
        image.where(total > 0, 0.5).clamp(0, 1),
        unseen=(total == 0).float(),
        loss_weight=(_GUESSED + (1 - _GUESSED) * sure).where(total > 0, _MADE_UP),
    )


def inpainted(image: Tensor, holes: Tensor) -> Tensor:  # [3, H, W], [1, H, W]
    """The built-in filler, for where there is no video model."""
    return spread_out((1 - holes) * image, 1 - holes)
