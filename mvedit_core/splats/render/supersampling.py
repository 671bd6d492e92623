"""Comparing a splat with views that are smaller than the photos it was trained on.

Drawn straight at their size, its fine Gaussians swell to a pixel each. Fitting that image to the
views would wipe out the detail that they are too small to show.
"""

from dataclasses import replace
from statistics import fmean

import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import Camera
from ...capture.views import Views, evenly
from ...host import Host
from ..align.likeness import detail_correlation
from ..gaussians import Gaussians
from .interface import Rasteriser, Rendering
from .rasterisers import choose_rasteriser

_FACTORS = (1, 2, 4)
_LARGEST_SIDE = 2048
_WORTHWHILE = 0.005  # gain in correlation


class Supersampled:
    """Draws at `factor` times the size, and averages down."""

    def __init__(self, inner: Rasteriser, factor: int) -> None:
        self.inner, self.factor, self.name, self.device = inner, factor, inner.name, inner.device

    def __call__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        colours: Tensor | None = None,  # [N, 3]
    ) -> Rendering:
        if self.factor == 1:
            return self.inner(gaussians, camera, colours)
        large = camera.resized(self.factor * camera.width, self.factor * camera.height)
        fine = self.inner(gaussians, large, colours)
        image, alpha = (F.avg_pool2d(x, self.factor) for x in (fine.image, fine.alpha))
        return replace(fine, image=image, alpha=alpha)


def rasteriser_for(splat: Gaussians, views: Views, host: Host) -> Supersampled:
    """With the factor at which the splat's fine detail is most like the views'."""
    inner, chosen = choose_rasteriser(host), views.subset(evenly(len(views), 4))
    splat, side = splat.to(inner.device), views.long_side

    def score(rasteriser: Supersampled) -> float:
        host.progress.poll()
        renders = ((rasteriser(splat, view.camera), view.pixels()) for view in chosen)
        return fmean(
            abs(detail_correlation(r.image.to(v), r.alpha.to(v), v, 1)) for r, v in renders
        )

    best = Supersampled(inner, 1)
    best_score = score(best)
    for finer in (Supersampled(inner, k) for k in _FACTORS[1:] if k * side <= _LARGEST_SIDE):
        if (finer_score := score(finer)) < best_score + _WORTHWHILE:
            break
        best, best_score = finer, finer_score
    return best
