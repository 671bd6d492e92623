"""Solving for the base colours, with the geometry frozen."""

from dataclasses import replace

import torch
from torch import Tensor

from ...capture.views import Views
from ...host import Host
from ...imaging.operations import box_blur
from ...runtime.cache import Tensors
from ...runtime.checkpoints import run_resumably
from ...runtime.digests import digest
from ..gaussians import SH_C0, Gaussians
from ..render.supersampling import Supersampled
from .lifting import lift
from .loop import against_target

# The step of each pass. Together they shrink a slow error as seven plain passes would, and leave
# under a fifth of any fast one: (1 - x)(1 - 4.5 x)(1 - 1.7 x) is nearly a Chebyshev polynomial.
_STEPS = (1.0, 4.5, 1.7)
_FAINT = 0.05  # pixels painted, over all views; a Gaussian with fewer moves less


class _Solve:
    """Least squares by simultaneous iterative reconstruction.

    An image is linear in the colours, so each pass moves a Gaussian's colour by the mean error of
    the pixels that it paints, weighted by its share in them.
    """

    def __init__(
        self, start: Gaussians, views: Views, rasteriser: Supersampled, selected: Tensor
    ) -> None:
        self.views, self.rasteriser = views, rasteriser
        self.gaussians = start.to(rasteriser.device).map(torch.clone)
        self.selected = selected.to(rasteriser.device)[:, None]
        self.errors = torch.zeros_like(self.gaussians.sh_dc)
        self.shares = torch.zeros_like(self.errors[:, :1])

    def step(self, number: int) -> None:
        turn, index = divmod(number, len(self.views))
        view, gaussians = self.views[index], self.gaussians
        generator = torch.Generator().manual_seed(number)
        image, target = against_target(self.rasteriser(gaussians, view.camera), view, generator)
        maps = target - image
        if self.rasteriser.factor > 1:
            # The finest errors come from how the views were scaled down, and would be amplified.
            maps = box_blur(maps, 1).lerp(maps, 0.25)
        if turn == 0:
            layers = view.layers()
            weights = layers.product(layers.training_weight).to(maps)
            maps = torch.cat([maps, weights])
        sums = lift(self.rasteriser, gaussians, view.camera, maps)
        self.errors += sums[:, :3]
        self.shares += sums[:, 3:] if turn == 0 else 0
        if index == len(self.views) - 1:
            change = self.selected * self.errors / self.shares.clamp(min=_FAINT)
            gaussians.sh_dc.add_(change, alpha=_STEPS[turn] / SH_C0)
            self.errors.zero_()

    def state(self) -> Tensors:
        return {"sh_dc": self.gaussians.sh_dc, "shares": self.shares, "errors": self.errors}

    def restore(self, state: Tensors) -> None:
        for name, value in self.state().items():
            value.copy_(state[name])

    def result(self) -> Tensors:
        return {"sh_dc": self.gaussians.sh_dc}


def recolour(
    start: Gaussians,
    views: Views,
    rasteriser: Supersampled,
    selected: Tensor,  # [N] bool
    host: Host,
) -> Gaussians:
    """Call it with gradients on."""
    key = digest("colours", start.key, views.key, rasteriser.factor, selected)

    def begin() -> _Solve:
        return _Solve(start, views, rasteriser, selected)

    return replace(
        start, **run_resumably(key, "Solving colours", len(_STEPS) * len(views), begin, host)
    )
