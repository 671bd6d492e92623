"""3DGS's adaptive density control: clone, split, prune and reset, within a budget."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ...capture.camera import Camera
from ..render.interface import Rendering
from .optimiser import SplatOptimiser

_EVERY = 100
_RESET_EVERY = 3000
_GRADIENT = 2e-4  # of the loss, by position on a screen that spans -1 to 1
_SMALL, _HUGE = 0.01, 0.1  # of the scene's extent
_MIN_OPACITY = 0.005


class Densifier:
    """Active for the first half of `steps`, as in the published 30,000-step schedule."""

    def __init__(
        self, steps: int, extent: float, budget: int, only_adds: bool, generator: torch.Generator
    ) -> None:
        self.only_adds = only_adds  # keeps every Gaussian in its place
        self.start, self.stop = min(500, steps // 10), steps // 2
        self.every = min(_EVERY, self.stop)  # a short schedule still refines once
        self.extent, self.budget, self.generator = extent, budget, generator
        self.sums = torch.zeros(2, 0)  # [2, N] gradients and sightings since the last refinement

    @torch.no_grad()
    def after_step(
        self, done: int, optimiser: SplatOptimiser, rendering: Rendering, camera: Camera
    ) -> None:
        """`done` is at most `stop`, and the rendering's 2D Gaussians have kept their gradient."""
        gradient = rendering.gaussians2d.grad
        assert gradient is not None
        if not self.sums.numel():
            self.sums = gradient.new_zeros(2, len(rendering.visible))
        gradients, sightings = self.sums
        x, y = gradient[..., 0].view(-1), gradient[..., 1].view(-1)
        gradients.add_(torch.hypot(x * (camera.width / camera.height), y), alpha=camera.height / 2)
        sightings.add_(rendering.visible)
        if done >= self.start and done % self.every == 0:
            self._refine(done, optimiser, gradients / sightings.clamp(min=1))
            self.sums = torch.zeros(2, 0)
        if done % _RESET_EVERY == 0 and not self.only_adds:
            optimiser.cap_opacity(math.log(0.01 / 0.99))

    def _refine(self, done: int, optimiser: SplatOptimiser, gradients: Tensor) -> None:  # [N]
        g = optimiser.gaussians
        size = g.log_scales.amax(1).exp() / self.extent
        keep = g.opacity_logits.sigmoid() >= _MIN_OPACITY
        if done > _RESET_EVERY:
            keep &= size <= _HUGE
        keep |= self.only_adds
        # The room left is shared among the refinements to come; the steepest gradients get it.
        room = max(0, self.budget - int(keep.sum())) // ((self.stop - done) // self.every + 1)
        steepest = (gradients * (keep & optimiser.selected)).topk(min(room, len(g)))
        chosen = steepest.indices[steepest.values > _GRADIENT]
        cloned, split = chosen[size[chosen] <= _SMALL], chosen[size[chosen] > _SMALL]
        keep[split] = self.only_adds

        parents = torch.cat([cloned, split] if self.only_adds else [cloned, split, split])
        added = g.map(lambda value: value[parents])
        is_half = (torch.arange(len(added), device=keep.device) >= len(cloned))[:, None]
        noise = torch.randn(len(added), 3, generator=self.generator).to(keep.device)
        offsets = _rotate(added.unit_quats, noise * added.log_scales.exp())
        means, log_scales = (
            added.means + is_half * offsets,
            added.log_scales - is_half * math.log(1.6),
        )
        optimiser.replace(keep, replace(added, means=means, log_scales=log_scales))


def _rotate(quats: Tensor, vectors: Tensor) -> Tensor:  # [N, 4] unit wxyz, [N, 3] -> [N, 3]
    twist = 2 * torch.linalg.cross(quats[:, 1:], vectors)
    return vectors + quats[:, :1] * twist + torch.linalg.cross(quats[:, 1:], twist)
