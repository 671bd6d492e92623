"""The one optimisation loop, for training from scratch and for fine-tuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...capture.camera import spread
from ...capture.views import View, Views
from ...errors import MVEditError
from ...host import Host
from ...runtime.cache import Tensors
from ..gaussians import Gaussians
from ..render.interface import Rasteriser, Rendering
from .densify import Densifier
from .losses import PhotometricLoss
from .optimiser import SplatOptimiser

# Kerbl et al. 2023. That of the means is multiplied by the scene's extent.
LEARNING_RATES = {
    "means": 1.6e-4,
    "log_scales": 5e-3,
    "quats": 1e-3,
    "opacity_logits": 0.05,
    "sh_dc": 2.5e-3,
    "sh_rest": 2.5e-3 / 20,
}
COLOURS = ("sh_dc", "sh_rest")
_PREVIEW_EVERY = 50
_BYTES_A_GAUSSIAN = 2000  # parameters, gradients, Adam's moments and the rasteriser's buffers


@dataclass(frozen=True)
class Schedule:
    steps: int
    loss: PhotometricLoss
    # Of a parameter's name, and the fraction done.
    learning_rate_factor: Callable[[str, float], float]
    steps_per_degree: int = 0  # SH bands join one by one; 0 trains them all from the start
    budget: int = 0  # Gaussians that densification may reach; 0 turns it off
    only_adds: bool = False  # densification removes and resets nothing
    parameters: tuple[str, ...] = tuple(LEARNING_RATES)  # the others are frozen


def against_target(
    rendering: Rendering, view: View, generator: torch.Generator
) -> tuple[Tensor, Tensor]:  # render and target, [3, H, W]
    """Both on one background, and equal wherever the view's training weight is 0."""
    layers = view.layers().map(lambda layer: layer.to(rendering.image.device))
    image, target, weight = rendering.image, layers.image, layers.training_weight
    if layers.alpha is not None:
        # A background that keeps changing cannot be painted into the splat.
        background = torch.rand(3, 1, 1, generator=generator).to(image.device)
        image = image + (1 - rendering.alpha) * background
        target = target + (1 - layers.alpha) * (background - 1)
    return (image if weight is None else target.lerp(image, weight)), target


class Fit:
    """A resumable task. Run it with gradients on. `start` is left as it was."""

    def __init__(
        self,
        start: Gaussians,
        views: Views,
        schedule: Schedule,
        rasteriser: Rasteriser,
        host: Host,
        generator: torch.Generator,
        selected: Tensor | None = None,  # [N] bool; the others are frozen
    ) -> None:
        self.views, self.schedule, self.host, self.generator = views, schedule, host, generator
        self.rasteriser = rasteriser
        if self.rasteriser.device.type != "cpu":
            host.reserve(_BYTES_A_GAUSSIAN * max(len(start), schedule.budget))
        extent = 1.1 * spread(views.cameras)
        learning_rates = {
            n: LEARNING_RATES[n] * (extent if n == "means" else 1) for n in schedule.parameters
        }
        selected = torch.ones(len(start), dtype=torch.bool) if selected is None else selected
        self.optimiser = SplatOptimiser(start.to(rasteriser.device), learning_rates, selected)
        self.densifier = Densifier(
            schedule.steps, extent, schedule.budget, schedule.only_adds, generator
        )
        self.order = torch.arange(len(views))

    def step(self, number: int) -> None:
        schedule, gaussians = self.schedule, self.optimiser.gaussians
        if number % len(self.views) == 0:
            self.order = torch.randperm(len(self.views), generator=self.generator)
        view = self.views[int(self.order[number % len(self.views)])]
        if schedule.steps_per_degree:
            bands = (number // schedule.steps_per_degree + 1) ** 2 - 1
            rest = gaussians.sh_rest if bands else gaussians.sh_rest.detach()
            gaussians = replace(gaussians, sh_rest=rest[:, :bands])
        rendering = self.rasteriser(gaussians, view.camera)
        if schedule.budget:
            rendering.means2d.retain_grad()
        loss = schedule.loss(*against_target(rendering, view, self.generator))
        if not loss.isfinite():
            raise MVEditError(
                f"Training turned to NaN at {view.name}. Check its camera and the splat."
            )
        loss.backward()
        done = number / schedule.steps
        self.optimiser.step(
            {name: schedule.learning_rate_factor(name, done) for name in schedule.parameters}
        )
        if schedule.budget:
            self.densifier.after_step(number + 1, self.optimiser, rendering, view.camera)
        if number % _PREVIEW_EVERY == 0:
            self.host.progress.preview(rendering.image.detach())

    def state(self) -> Tensors:
        own = {
            "order": self.order,
            "random": self.generator.get_state(),
            "sums": self.densifier.sums,
        }
        return self.optimiser.state() | own

    def restore(self, state: Tensors) -> None:
        self.optimiser = self.optimiser.restored(state)
        self.order, self.densifier.sums = state["order"], state["sums"]
        self.generator.set_state(state["random"])

    def result(self) -> Tensors:
        return self.optimiser.gaussians.tensors()
