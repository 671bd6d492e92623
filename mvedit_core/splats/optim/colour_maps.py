"""Carrying an edit to the Gaussians as maps of colour, and not as colours.

A map acts on all that a Gaussian holds. So detail finer than the views keeps its contrast where the
edit kept the photo's, and the higher SH bands follow the new colours.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.views import Views, evenly
from ...host import Host
from ...imaging.operations import box_blur, resize
from ...runtime.digests import digest
from ..gaussians import SH_C0, Gaussians
from ..render.supersampling import Supersampled
from .lifting import lifted_means

_CELL = 4  # pixels; a map is fitted to 3x3 cells
_RIDGE = 0.02**2  # below this variance of colour, a place takes the whole view's map
_UNCHANGED = 0.03**2  # below this squared change, it takes none
_MOST_VIEWS = 32


def local_maps(before: Tensor, after: Tensor, weight: Tensor) -> Tensor:  # [3, H, W] -> [12, H, W]
    """At each pixel, the 4x3 matrix M for which after - before is about [before, 1] M nearby."""
    both = torch.cat([before, after - before, torch.ones_like(before[:1])])
    products = (both[:, None] * (both * weight)).flatten(0, 1)
    moments = box_blur(F.avg_pool2d(products, _CELL, ceil_mode=True), 1)
    moments = moments.movedim(0, -1).unflatten(-1, (7, 7)).double()  # [h, w, 7, 7]

    def fit(moments: Tensor, prior: Tensor | float, ridge: float) -> Tensor:  # -> [..., 4, 3]
        moments = moments / moments[..., 6:, 6:].clamp(min=1e-9)
        mean = moments[..., 6:, :6]
        covariance = moments[..., :3, :6] - mean[..., :3].mT * mean
        slope, _ = torch.linalg.solve_ex(
            covariance[..., :3] + ridge * torch.eye(3, device=mean.device),
            covariance[..., 3:] + ridge * prior,
        )
        return torch.cat([slope, mean[..., 3:] - mean[..., :3] @ slope], dim=-2)

    change = moments.diagonal(dim1=-2, dim2=-1)[..., 3:6].mean(-1)[..., None, None]
    edited = 1 - torch.exp(-change / (_UNCHANGED * moments[..., 6:, 6:]).clamp(min=1e-12))
    overall = fit((edited * moments).mean((0, 1)), 0.0, _RIDGE / 40)[:3]
    maps = fit(moments, edited * overall, _RIDGE).flatten(2).movedim(-1, 0).float()
    height, width = before.shape[1:]
    return resize(maps, _CELL * maps.shape[2], _CELL * maps.shape[1])[:, :height, :width]


def map_colours(splat: Gaussians, views: Views, rasteriser: Supersampled, host: Host) -> Gaussians:
    """Where the unedited photos are not known, renders stand for them. Needs gradients on."""
    views, on_device = views.subset(evenly(len(views), _MOST_VIEWS)), splat.to(rasteriser.device)

    def maps_of(number: int) -> Tensor:
        layers = views[number].layers()
        after, weight = layers.image, layers.product(layers.training_weight)
        if views.unedited:
            before = views.unedited[number].pixels()
        else:
            rendering = rasteriser(on_device, views[number].camera)
            before = layers.on_background(rendering.image, rendering.alpha).clamp(0, 1)
        return local_maps(before.to(after), after, weight * layers.product(layers.alpha) ** 8)

    photos = views.unedited and views.unedited.key
    key = digest("colour maps", splat.key, views.key, photos, rasteriser.factor)
    maps = lifted_means(splat, views, maps_of, rasteriser, host, key, "Mapping colours")
    slopes, offsets = maps.view(-1, 4, 3).split([3, 1], dim=1)
    change = (0.5 + SH_C0 * splat.sh_dc[:, None]) @ slopes + offsets
    return replace(
        splat,
        sh_dc=splat.sh_dc + change[:, 0] / SH_C0,
        sh_rest=splat.sh_rest + splat.sh_rest @ slopes,
    )
