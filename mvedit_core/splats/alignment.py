"""Checking that a splat and a capture show the same scene, in the same frame."""

from statistics import median

import torch

from ..capture.views import Views, evenly
from ..errors import MVEditError
from ..host import Host
from ..images import box_blur, resize
from .gaussians import Gaussians
from .rasterisers import render

_MIN_LIKENESS = 0.3


def likeness(splat: Gaussians, photos: Views, host: Host) -> float:
    """How coarse detail in renders correlates with the photos', where the splat is opaque."""
    chosen, scores = photos.subset(evenly(len(photos), 8)), []
    for view, canvas in zip(chosen, render(splat, chosen.cameras, host), strict=True):
        small = view.camera.capped(64)
        both = resize(torch.cat([view.image(), canvas]), small.width, small.height)
        opaque = (both[6:] > 0.8).float()
        mean = box_blur(both * opaque, 4) / box_blur(opaque, 4).clamp(min=1e-3)
        detail = ((both - mean) * opaque)[:6].view(2, -1)
        if opaque.any():
            scores.append(float(torch.cosine_similarity(detail[0], detail[1], dim=0)))
    return median(scores or [0.0])


def require_aligned(splat: Gaussians, photos: Views, host: Host) -> None:
    if (score := likeness(splat, photos, host)) < _MIN_LIKENESS:
        raise MVEditError(
            f"The splat does not look like the photos from their cameras (likeness {score:.2f}, "
            f"where {_MIN_LIKENESS} is needed). It may be of another scene, or it was moved, "
            "turned or scaled. Use the splat as it was trained, or train one from the photos."
        )
