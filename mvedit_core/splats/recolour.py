"""Solving for the base colours, with the geometry frozen."""

from dataclasses import replace

import torch

from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from .gaussians import SH_C0, Gaussians
from .rasterisers import choose_rasteriser
from .trainer import against_target

# The step of each pass. Together they shrink a slow error as seven plain passes would, and leave
# under a fifth of any fast one: (1 - x)(1 - 4.5 x)(1 - 1.7 x) is nearly a Chebyshev polynomial.
_STEPS = (1.0, 4.5, 1.7)


def recolour(start: Gaussians, views: Views, host: Host, generator: torch.Generator) -> Gaussians:
    """Least squares by simultaneous iterative reconstruction. Call it with gradients on.

    A picture is linear in the colours, so each pass moves a Gaussian's colour by the mean error of
    the pixels that it paints, weighted by its share in them. Adam would need hundreds of steps for
    a large change, and would spend them bending the geometry.
    """
    rasteriser = choose_rasteriser(host.device)
    gaussians = start.to(rasteriser.device).map(torch.clone)
    probe = torch.zeros_like(gaussians.sh_dc, requires_grad=True)
    shares, errors = torch.zeros_like(probe), torch.zeros_like(probe)
    for visit in host.progress.track("Solving colours", range(len(_STEPS) * len(views))):
        view = views[visit % len(views)]
        image, target = against_target(rasteriser(gaussians, view.camera), view, generator)
        painted = rasteriser(gaussians, view.camera, probe).image
        if visit < len(views):
            weights = view.layers().get("mask", torch.ones(1)).to(painted).expand_as(painted)
            shares += torch.autograd.grad(painted, probe, weights, retain_graph=True)[0]
        errors += torch.autograd.grad(painted, probe, target - image)[0]
        if (visit + 1) % len(views) == 0:
            if not shares.any():
                raise MVEditError("No camera sees the splat. Is it the splat of this capture?")
            change = _STEPS[visit // len(views)] * errors / shares.clamp(min=1e-6)
            gaussians = replace(gaussians, sh_dc=gaussians.sh_dc + change / SH_C0)
            errors.zero_()
    return gaussians
