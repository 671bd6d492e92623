"""Views from a network that predicts cameras and depth, such as Depth Anything 3."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import MVEditError
from ...host import Host
from ...imaging.operations import resize
from ..camera import Camera
from ..layers import Layers
from ..views import View, Views, with_points

_PATCH = 14


def predicted_views(
    images: Tensor,  # [S, 3, H, W]
    depths: Tensor,  # [S, H, W]; 0 where it is not known
    extrinsics: Tensor,  # [S, 3 or 4, 4] world to camera
    intrinsics: Tensor,  # [S, 3, 3], in the pixels that the network worked at
    size: int,
    host: Host,
) -> Views:
    """That size is not stored, but the principal point is its middle and its sides divide by 14."""
    if len(images) < 2 or (intrinsics[:, :2, 2] < _PATCH).any():
        raise MVEditError(
            "Depth Anything gave no cameras. Run it on two or more images in multiview mode, with "
            "its Small or Base model."
        )
    width, height = (
        _PATCH * round(2 * x / _PATCH) for x in intrinsics[:, :2, 2].median(0).values.tolist()
    )
    scratch, views = host.scratch(), []
    for number in host.progress.track("Loading views", range(len(images))):
        (fx, _, cx), (_, fy, cy), _ = intrinsics[number].tolist()
        pose = np.vstack([extrinsics[number, :3].double().numpy(), [0, 0, 0, 1]])
        camera = Camera(width, height, fx, fy, cx, cy, pose)
        camera = camera.resized(images.shape[3], images.shape[2]).capped(size)
        shape = (camera.height, camera.width)
        depth = F.interpolate(depths[number, None, None].float(), shape, mode="nearest-exact")[0, 0]
        layers = Layers(resize(images[number].float(), camera.width, camera.height))
        view = View.from_layers(f"view_{number:04}.png", camera, layers, scratch)
        depth = torch.nan_to_num(depth, 0, 0, 0).clamp(min=0)
        views.append(replace(view, depth=scratch.keep({"depth": depth})))
    return with_points(Views(tuple(views)))
