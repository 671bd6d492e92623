"""Adam over a set of Gaussians that grows and shrinks."""

import torch
from torch import Tensor

from ..store import Tensors, prefixed, under
from .gaussians import Gaussians


class SplatOptimiser:
    def __init__(self, gaussians: Gaussians, rates: dict[str, float]) -> None:
        self.gaussians = gaussians.map(lambda value: value.detach().clone().requires_grad_())
        self.rates = rates
        groups = [{"params": [v], "name": name} for name, v in self.gaussians.tensors().items()]
        self._adam = torch.optim.Adam(groups, eps=1e-15, fused=True)

    def step(self, factors: dict[str, float]) -> None:
        """Take a step, with each rate times its factor."""
        for group in self._adam.param_groups:
            group["lr"] = self.rates[group["name"]] * factors[group["name"]]
        self._adam.step()
        self._adam.zero_grad()

    def state(self) -> Tensors:
        state = self.gaussians.tensors()
        for name, value in self.gaussians.tensors().items():
            state |= prefixed(name, self._adam.state.get(value, {}))
        return state

    @classmethod
    def restored(
        cls, state: Tensors, rates: dict[str, float], device: torch.device
    ) -> "SplatOptimiser":
        optimiser = cls(Gaussians(**{name: state[name] for name in rates}).to(device), rates)
        for name, value in optimiser.gaussians.tensors().items():
            moments = {kind: v.to(device, copy=True) for kind, v in under(name, state).items()}
            optimiser._adam.state[value] = moments
        return optimiser

    @torch.no_grad()
    def replace(self, keep: Tensor, added: Gaussians) -> None:  # [N] bool
        """Drop some Gaussians and append others, which start with no momentum."""
        for group in self._adam.param_groups:
            old, extra = group["params"][0], getattr(added, group["name"])
            new = group["params"][0] = torch.cat([old[keep], extra]).requires_grad_()
            state = self._adam.state[new] = self._adam.state.pop(old, {})
            for moment in state.keys() - {"step"}:
                state[moment] = torch.cat([state[moment][keep], torch.zeros_like(extra)])
        self.gaussians = Gaussians(**{g["name"]: g["params"][0] for g in self._adam.param_groups})

    @torch.no_grad()
    def cap_opacity(self, logit: float) -> None:
        logits = self.gaussians.opacity_logits.clamp_(max=logit)
        for moment in ("exp_avg", "exp_avg_sq"):
            self._adam.state[logits][moment].zero_()
