"""Solving for the base colours, with the geometry frozen."""

from dataclasses import replace

import torch

from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..resume import run_resumably
from ..store import Tensors, digest
from .gaussians import SH_C0, Gaussians
from .rasterisers import choose_rasteriser
from .trainer import against_target

# The step of each pass. Together they shrink a slow error as seven plain passes would, and leave
# under a fifth of any fast one: (1 - x)(1 - 4.5 x)(1 - 1.7 x) is nearly a Chebyshev polynomial.
_STEPS = (1.0, 4.5, 1.7)


class _Solve:
    """Least squares by simultaneous iterative reconstruction.

    A picture is linear in the colours, so each pass moves a Gaussian's colour by the mean error of
    the pixels that it paints, weighted by its share in them. Adam would need hundreds of steps for
    a large change, and would spend them bending the geometry.
    """

    def __init__(self, start: Gaussians, views: Views, host: Host) -> None:
        self.views, self.rasteriser = views, choose_rasteriser(host)
        self.gaussians = start.to(self.rasteriser.device).map(torch.clone)
        self.probe = torch.zeros_like(self.gaussians.sh_dc, requires_grad=True)
        self.shares, self.errors = torch.zeros_like(self.probe), torch.zeros_like(self.probe)

    def step(self, number: int) -> None:
        turn, index = divmod(number, len(self.views))
        view, gaussians, probe = self.views[index], self.gaussians, self.probe
        generator = torch.Generator().manual_seed(number)
        image, target = against_target(self.rasteriser(gaussians, view.camera), view, generator)
        painted = self.rasteriser(gaussians, view.camera, probe).image
        if turn == 0:
            weights = view.layers().get("mask", torch.ones(1)).to(painted).expand_as(painted)
            self.shares += torch.autograd.grad(painted, probe, weights, retain_graph=True)[0]
        self.errors += torch.autograd.grad(painted, probe, target - image)[0]
        if index == len(self.views) - 1:
            if not self.shares.any():
                raise MVEditError("No camera sees the splat. Is it the splat of this capture?")
            gaussians.sh_dc.add_(_STEPS[turn] / SH_C0 * self.errors / self.shares.clamp(min=1e-6))
            self.errors.zero_()

    def state(self) -> Tensors:
        return {"sh_dc": self.gaussians.sh_dc, "shares": self.shares, "errors": self.errors}

    def restore(self, state: Tensors) -> None:
        for name, value in self.state().items():
            value.copy_(state[name])

    def result(self) -> Tensors:
        return {"sh_dc": self.gaussians.sh_dc}


def recolour(start: Gaussians, views: Views, host: Host) -> Gaussians:
    """Call it with gradients on."""
    key, steps = digest("colours", start.key, views.key), len(_STEPS) * len(views)
    solved = run_resumably(key, "Solving colours", steps, lambda: _Solve(start, views, host), host)
    return replace(start, **solved)
