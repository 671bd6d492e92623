"""The one optimisation loop, for training from scratch and for fine-tuning."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import spread
from ...capture.layers import Layers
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
_LOOK_EVERY = 50  # steps between previews and checks for NaN, which wait for the card
_TARGET_LAYERS = ("image", "alpha", "valid", "loss_weight")
_MAX_SH_DEGREE = 3
_BYTES_A_GAUSSIAN = 2000  # parameters, gradients, Adam's moments and the rasteriser's buffers


@dataclass(frozen=True)
class Schedule:
    steps: int
    loss: PhotometricLoss
    # Of a parameter's name, and the fraction done.
    learning_rate_factor: Callable[[str, float], float]
    steps_per_degree: int = 0  # between two raises of the SH degree; 0 leaves it as it is
    budget: int = 0  # Gaussians that densification may reach; 0 turns it off
    only_adds: bool = False  # densification removes and resets nothing
    parameters: tuple[str, ...] = tuple(LEARNING_RATES)  # the others are frozen
    # Of the fraction done: by how much the views are scaled down.
    downscale: Callable[[float], int] = lambda done: 1


def _scaled_down(layer: Tensor, size: torch.Size) -> Tensor:  # [C, H, W] -> [C, *size]
    return F.interpolate(layer[None], size, mode="bilinear", antialias=True)[0]


def against_target(
    rendering: Rendering, view: View, generator: torch.Generator
) -> tuple[Tensor, Tensor]:  # render and target, [3, H, W]
    """Both on one background, and equal wherever the view's training weight is 0.

    If the rendering is smaller than the view, the view is scaled down to it.
    """
    image, stored = rendering.image, view.read_bytes()
    needed = {name: stored[name].to(image.device) for name in _TARGET_LAYERS if name in stored}
    layers = Layers.from_bytes(needed)
    if layers.image.shape != image.shape:
        layers = layers.map(lambda layer: _scaled_down(layer, image.shape[1:]))
    target, weight = layers.image, layers.training_weight
    if layers.alpha is not None:
        # A background that keeps changing cannot be painted into the splat.
        background = image.new_empty(3, 1, 1)
        for channel, value in enumerate(torch.rand(3, generator=generator).tolist()):
            background[channel].fill_(value)  # an upload would wait for the card
        image = image.addcmul(1 - rendering.alpha, background)
        target = target.addcmul(1 - layers.alpha, background - 1)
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
        self._unchecked: list[tuple[View, Tensor]] = []  # each step's view and loss

    def step(self, number: int) -> None:
        schedule, optimiser, done = self.schedule, self.optimiser, number / self.schedule.steps
        if number % len(self.views) == 0:
            self.order = torch.randperm(len(self.views), generator=self.generator)
        view = self.views[int(self.order[number % len(self.views)])]
        if schedule.steps_per_degree:
            degree = min(number // schedule.steps_per_degree, _MAX_SH_DEGREE)
            if optimiser.gaussians.sh_degree < degree:
                optimiser.raise_sh_degree()
        camera = view.camera
        if (downscale := schedule.downscale(done)) > 1:
            camera = camera.capped(max(camera.width, camera.height) // downscale)
        rendering = self.rasteriser(optimiser.gaussians, camera)
        densifies = schedule.budget and number < self.densifier.stop
        if densifies:
            rendering.gaussians2d.retain_grad()
        loss = schedule.loss(*against_target(rendering, view, self.generator))
        loss.backward()
        self._unchecked.append((view, loss.detach()))
        factors = {name: schedule.learning_rate_factor(name, done) for name in schedule.parameters}
        optimiser.step(factors, rendering.visible)
        if densifies:
            self.densifier.after_step(number + 1, optimiser, rendering, camera)
        if number % _LOOK_EVERY == 0:
            self._check_for_nan()
            self.host.progress.preview(rendering.image.detach())

    def _check_for_nan(self) -> None:
        """In the losses since the last check, and in the parameters, with one wait for them all."""
        if not self._unchecked:
            return
        views, losses = zip(*self._unchecked, strict=True)
        broken = torch.stack([x.isnan().any() for x in self.optimiser.parameters.values()]).any()
        *faults, is_broken = torch.cat([~torch.stack(losses).isfinite(), broken[None]]).tolist()
        if is_broken or any(faults):
            where = f"at {views[faults.index(True)].name}" if any(faults) else "in its gradients"
            raise MVEditError(f"Training turned to NaN {where}. Check the cameras and the splat.")
        self._unchecked.clear()

    def state(self) -> Tensors:
        self._check_for_nan()
        own = {
            "order": self.order,
            "random": self.generator.get_state(),
            "sums": self.densifier.sums,
        }
        return self.optimiser.state() | own

    def restore(self, state: Tensors) -> None:
        self.optimiser, self.order = self.optimiser.restored(state), state["order"].cpu()
        self.densifier.sums = state["sums"].to(self.rasteriser.device, copy=True)
        self.generator.set_state(state["random"].cpu())

    def result(self) -> Tensors:
        self._check_for_nan()
        return self.optimiser.gaussians.tensors()
