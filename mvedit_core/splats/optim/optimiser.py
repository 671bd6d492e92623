"""Adam over a set of Gaussians that grows and shrinks."""

import torch
from torch import Tensor

from ...runtime.cache import Tensors, prefixed, under
from ..gaussians import Gaussians


class SplatOptimiser:
    """Only the parameters that have a rate change, and only for the selected Gaussians."""

    def __init__(
        self, gaussians: Gaussians, learning_rates: dict[str, float], selected: Tensor
    ) -> None:
        self.gaussians, self.learning_rates = (
            gaussians.map(lambda value: value.detach().clone()),
            learning_rates,
        )
        self.fixed = ~selected.to(gaussians.means.device)  # [N] bool
        self._has_fixed = bool(self.fixed.any())
        values = self.gaussians.tensors()
        groups = [
            {"params": [values[name].requires_grad_()], "name": name} for name in learning_rates
        ]
        self._adam = torch.optim.Adam(groups, eps=1e-15, fused=True)

    def step(self, factors: dict[str, float]) -> None:
        """Take a step, with each rate times its factor."""
        for group in self._adam.param_groups:
            group["lr"] = self.learning_rates[group["name"]] * factors[group["name"]]
            if self._has_fixed and (gradient := group["params"][0].grad) is not None:
                gradient.masked_fill_(self.fixed.view(-1, *[1] * (gradient.ndim - 1)), 0)
        self._adam.step()
        self._adam.zero_grad()

    def state(self) -> Tensors:
        state = self.gaussians.tensors() | {"selected": ~self.fixed}
        for name in self.learning_rates:
            state |= prefixed(name, self._adam.state.get(state[name], {}))
        return state

    def restored(self, state: Tensors) -> "SplatOptimiser":
        device, names = self.fixed.device, self.gaussians.tensors()
        gaussians = Gaussians(**{name: state[name] for name in names}).to(device)
        other = SplatOptimiser(gaussians, self.learning_rates, state["selected"])
        for name in self.learning_rates:
            moments = {kind: v.to(device, copy=True) for kind, v in under(name, state).items()}
            other._adam.state[getattr(other.gaussians, name)] = moments
        return other

    @torch.no_grad()
    def replace(self, keep: Tensor, added: Gaussians) -> None:  # [N] bool
        """Drop some Gaussians and append others, which start with no momentum."""
        self.gaussians = self.gaussians.map(lambda value: value[keep]).joined(added)
        self.fixed = torch.cat([self.fixed[keep], keep.new_zeros(len(added))])
        for group in self._adam.param_groups:
            old, new = group["params"][0], getattr(self.gaussians, group["name"]).requires_grad_()
            group["params"][0], blank = new, torch.zeros_like(getattr(added, group["name"]))
            state = self._adam.state[new] = self._adam.state.pop(old, {})
            for moment in state.keys() - {"step"}:
                state[moment] = torch.cat([state[moment][keep], blank])

    @torch.no_grad()
    def cap_opacity(self, logit: float) -> None:
        logits = self.gaussians.opacity_logits.clamp_(max=logit)
        for moment in ("exp_avg", "exp_avg_sq"):
            self._adam.state[logits][moment].zero_()
