"""Adam over a set of Gaussians that grows and shrinks."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...runtime.cache import Tensors, prefixed, under
from ..gaussians import Gaussians
from ..render.rasterisers import kernels_on

_BETAS, _EPSILON = (0.9, 0.999), 1e-15


class SplatOptimiser:
    """Only the parameters that have a rate change, and only for the selected Gaussians."""

    def __init__(
        self,
        gaussians: Gaussians,
        learning_rates: dict[str, float],
        selected: Tensor,  # [N] bool
    ) -> None:
        self.learning_rates, self.steps = learning_rates, 0
        self.selected = selected.to(gaussians.means.device)
        self._has_frozen = not selected.all()
        self._adopt(gaussians.map(lambda x: x.clone(memory_format=torch.contiguous_format)))
        # Adam's running means of each gradient and of its square, [2, N, ...].
        self._moments = {n: x.new_zeros(2, *x.shape) for n, x in self.parameters.items()}

    def _adopt(self, gaussians: Gaussians) -> None:
        self.gaussians = gaussians.map(Tensor.detach)
        values = self.gaussians.tensors()
        self.parameters = {name: values[name].requires_grad_() for name in self.learning_rates}

    @torch.no_grad()
    def step(self, factors: dict[str, float], visible: Tensor) -> None:  # [N] bool
        """Move the visible Gaussians, with each rate times its factor, and clear the gradients."""
        self.steps += 1
        active = visible & self.selected if self._has_frozen else visible
        correction = math.sqrt(1 - _BETAS[1] ** self.steps) / (1 - _BETAS[0] ** self.steps)
        for name, values in self.parameters.items():
            gradients, values.grad = values.grad, None
            if gradients is not None and values.numel():
                step_size = float(self.learning_rates[name] * factors[name] * correction)
                _adam(values, gradients, self._moments[name], active, step_size)

    def state(self) -> Tensors:
        own = {"selected": self.selected, "steps": torch.tensor(self.steps)}
        return self.gaussians.tensors() | own | prefixed("moments", self._moments)

    def restored(self, state: Tensors) -> "SplatOptimiser":
        device, names = self.selected.device, self.gaussians.tensors()
        gaussians = Gaussians(**{name: state[name] for name in names}).to(device)
        other = SplatOptimiser(gaussians, self.learning_rates, state["selected"])
        other.steps = int(state["steps"])
        for name, moments in under("moments", state).items():
            other._moments[name].copy_(moments)
        return other

    @torch.no_grad()
    def replace(self, keep: Tensor, added: Gaussians) -> None:  # [N] bool
        """Drop some Gaussians and append others, which start with no momentum."""
        kept = keep.nonzero()[:, 0]
        self._adopt(self.gaussians.map(lambda value: value[kept]).joined(added))
        self.selected = torch.cat([self.selected[kept], keep.new_ones(len(added))])
        for name, moments in self._moments.items():
            blank = moments.new_zeros(2, len(added), *moments.shape[2:])
            self._moments[name] = torch.cat([moments[:, kept], blank], dim=1)

    @torch.no_grad()
    def raise_sh_degree(self) -> None:
        """Append the next band of spherical harmonics, as zeros."""
        padding = (0, 0, 0, 2 * self.gaussians.sh_degree + 3)
        self._adopt(replace(self.gaussians, sh_rest=F.pad(self.gaussians.sh_rest, padding)))
        self._moments["sh_rest"] = F.pad(self._moments["sh_rest"], padding)

    @torch.no_grad()
    def cap_opacity(self, logit: float) -> None:
        self.gaussians.opacity_logits.clamp_(max=logit)
        self._moments["opacity_logits"].zero_()


def _adam(
    values: Tensor,  # [N, ...]
    gradients: Tensor,  # [N, ...]
    moments: Tensor,  # [2, N, ...]
    active: Tensor,  # [N] bool
    step_size: float,
) -> None:
    count = values.shape[0]
    values, gradients = values.view(count, -1), gradients.reshape(count, -1)
    moments = moments.view(2, count, -1)
    if run := kernels_on(values.device):
        from ..render.kernels.adam import adam

        arguments = (values, gradients, moments, active, step_size, *_BETAS, _EPSILON)
        run(adam, *arguments, grid=values.shape)
        return
    (first, second), rows = moments, active[:, None]
    first.copy_(first.lerp(gradients, 1 - _BETAS[0]).where(rows, first))
    second.copy_(second.lerp(gradients.square(), 1 - _BETAS[1]).where(rows, second))
    moved = values.addcdiv(first, second.sqrt() + _EPSILON, value=-step_size)
    values.copy_(moved.where(rows, values))
