"""How much a splat looks like the images from their cameras."""

from statistics import median

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.views import Views, evenly
from ...host import Host
from ...imaging.operations import box_blur, resize
from ..gaussians import Gaussians
from ..render.rasterisers import render

_SAMPLED_VIEWS, _DRAWN_SIDE = 8, 1024


def _details(
    image: Tensor,  # [3, H, W], a render
    alpha: Tensor,  # [1, H, W]
    picture: Tensor,  # [3, H, W]
    radius: int,
) -> Tensor:  # [2, H, W]
    """What each has beyond its local mean, where the splat is opaque."""
    both, opaque = torch.stack([image.mean(0), picture.mean(0)]), (alpha > 0.8).float()
    mean = box_blur(both * opaque, radius) / box_blur(opaque, radius).clamp(min=1e-3)
    return (both - mean) * opaque


def detail_correlation(image: Tensor, alpha: Tensor, picture: Tensor, radius: int) -> float:
    ours, theirs = _details(image, alpha, picture, radius).flatten(1)
    return float(torch.cosine_similarity(ours, theirs, dim=0, eps=1e-3))


def _pairs(
    splat: Gaussians, views: Views, size: int, host: Host
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Render, alpha and image, for a few of the views that see the splat."""
    chosen, pairs = views.subset(evenly(len(views), _SAMPLED_VIEWS)), []
    # Drawn small, a fine splat's Gaussians swell, and its outlines seem to be in the wrong place.
    large = [c.resized(4 * c.width, 4 * c.height).capped(_DRAWN_SIDE) for c in chosen.cameras]
    for view, canvas in zip(chosen, render(splat, large, host), strict=True):
        small = view.camera.capped(size)
        both = torch.cat([resize(x, small.width, small.height) for x in (canvas, view.pixels())])
        if (both[3] > 0.8).sum() > 16:
            pairs.append((both[:3], both[3:4], both[4:]))
    return pairs


def likeness(splat: Gaussians, views: Views, host: Host) -> float:
    """The correlation of coarse detail: about 0 for another scene, and 1 at best."""
    return abs(median([detail_correlation(*p, 4) for p in _pairs(splat, views, 64, host)] or [0.0]))


def misplaced_share(splat: Gaussians, views: Views, host: Host) -> float:
    """The share of the detail that would fit the images better if it were moved by a pixel."""
    misplaced, total = 0.0, 1e-9
    for pair in _pairs(splat, views, 512, host):
        ours, theirs = _details(*pair, 2)
        shifted = torch.stack([ours.roll((y, x), (0, 1)) for y in (0, -1, 1) for x in (0, -1, 1)])
        fits, shifts = F.adaptive_avg_pool2d(shifted * theirs, 4).abs().max(0)
        misplaced, total = misplaced + float(fits[shifts > 0].sum()), total + float(fits.sum())
    return misplaced / total


def is_featureless(views: Views) -> bool:
    """Such as a flat colour, which no splat can be compared with."""
    images = (view.pixels() for view in views.subset(evenly(len(views), _SAMPLED_VIEWS)))
    return median(float((image - box_blur(image, 4)).abs().mean()) for image in images) < 1e-3
