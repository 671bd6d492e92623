"""Editing a few views at once, given their edited neighbours."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..capture.views import View
from ..errors import MVEditError
from ..guidance.fast import pull_toward
from ..guidance.loss import ConsistencyLoss
from ..guidance.paper import universal_guidance
from ..guidance.refine import refined
from ..guidance.sampling import Denoiser, Guide, Sampler
from ..guidance.settings import GuidanceSettings
from ..guidance.target import Neighbour, Target, warped_target
from ..host import Host, gradients
from ..images import box_blur, pad_to_multiple, spread_out
from ..memory import Retries
from ..perceptual import Perceptual
from ..store import Tensors, digest

_THRIFT = (1, 4, 32)  # what batch sizes are divided by, each time that memory runs out
LATE_START = 0.7  # the share of the steps that a view skips if its neighbours cover it
MOST_UNSEEN = 0.2  # the share of it that they may leave open


def view_seed(seed: int, view: View) -> int:
    """A view's noise depends on the seed and its name, and on nothing else."""
    return int(digest(seed, view.stem)[:12], 16)


@dataclass(frozen=True)
class Order:
    view: View
    neighbours: list[Neighbour]
    is_key: bool


class BatchEditor:
    def __init__(self, sampler: Sampler, host: Host, settings: GuidanceSettings, seed: int) -> None:
        self.sampler, self.host, self.settings, self.seed = sampler, host, settings, seed
        needs_lpips = settings.mode == "paper" or (settings.refine and not settings.is_off)
        self.perceptual = Perceptual(host) if needs_lpips else None
        self._retries = Retries(host, _THRIFT, "editing", "Lower the size of the views.")

    def __call__(self, orders: list[Order]) -> list[Tensors]:
        """For each: its "image", and perhaps its target's "detail". They have one size."""
        return self._retries(lambda thrift: self._edit(orders, thrift))

    def _edit(self, orders: list[Order], thrift: int) -> list[Tensors]:
        targets = [self._target(order) for order in orders]
        skips = [self._skip(*pair) for pair in zip(orders, targets, strict=True)]
        groups: dict[object, list[int]] = {}
        for number, (target, skip) in enumerate(zip(targets, skips, strict=True)):
            groups.setdefault((skip, target is None, thrift > 1 and number), []).append(number)
        made: dict[int, Tensors] = {}
        for group in groups.values():
            chosen, aims = [orders[n] for n in group], [t for n in group if (t := targets[n])]
            latents = self._sample(chosen, aims, skips[group[0]], thrift)
            for number, latent in zip(group, latents.split(1), strict=True):
                made[number] = self._finish(orders[number].view, targets[number], latent)
        return [made[number] for number in range(len(orders))]

    def _target(self, order: Order) -> Target | None:
        if order.neighbours and self.settings.mode == "fast":
            return warped_target(order.view.image(), order.neighbours)
        return None

    def _skip(self, order: Order, target: Target | None) -> float:
        """A view with much that is newly seen gets the full edit."""
        if target is None or order.is_key:
            return 0.0
        layers = order.view.layers()
        wanted = torch.ones_like(target.trust) * layers.get("alpha", 1) * layers.get("selection", 1)
        trusted = box_blur(wanted * target.trust, 4) / box_blur(wanted, 4).clamp(min=1e-6)
        unseen = (wanted * (trusted < 0.3)).sum() / wanted.sum().clamp(min=1)
        return LATE_START * self.settings.consistency if unseen <= MOST_UNSEEN else 0.0

    def _sample(
        self, orders: list[Order], targets: list[Target], skip: float, thrift: int
    ) -> Tensor:
        guide, start, seeds = None, None, [view_seed(self.seed, order.view) for order in orders]
        if targets:
            aim = torch.cat([self.sampler.codec.encode(self._padded(t.image)) for t in targets])
            trust = torch.stack([self._padded(target.trust) for target in targets])
            guide, start = pull_toward(aim, self._pull * trust), aim if skip else None
        elif self.perceptual and orders[0].neighbours:
            guide = self._paper_guide(orders[0].neighbours, self.perceptual, seeds[0], thrift)

        def cancellable(denoiser: Denoiser) -> Denoiser:
            def polled(x: Tensor, sigma: float) -> Tensor:
                self.host.progress.poll()
                return denoiser(x, sigma)

            return guide(polled) if guide else polled

        photos = torch.stack([self._padded(order.view.image()) for order in orders])
        return self.sampler.sample(photos, seeds, cancellable, start, skip, batched=thrift == 1)

    @property
    def _pull(self) -> float:
        """It acts at every step, so a little of it goes a long way."""
        return self.settings.consistency**3

    def _finish(self, view: View, target: Target | None, latent: Tensor) -> Tensors:  # [1, C, h, w]
        codec, made = self.sampler.codec, {}
        if target and self.perceptual:
            aim, weight = self._padded(target.image), self._padded(target.trust)
            decode, steps = codec.draft_decoder(latent), self.settings.refine
            latent = refined(
                latent, aim, weight, decode, self.perceptual, steps, self.host.progress
            )
        image = codec.decode(latent)[:, : view.camera.height, : view.camera.width].cpu()
        if not (latent.isfinite().all() and image.isfinite().all()):
            raise MVEditError(
                f"The edit of {view.name} turned to NaN. Lower the guidance's scales and rates, "
                "or run the model at a higher precision."
            )
        if target:  # where it rules, the target has no need to lose its detail to the codec again
            image, made = (
                image.lerp(target.image, self._pull * target.trust**2),
                {"detail": target.detail},
            )
        return made | {"image": _within_bounds(view.layers(), image)}

    def _paper_guide(
        self, neighbours: list[Neighbour], perceptual: Perceptual, seed: int, thrift: int
    ) -> Guide:
        paper, generator = self.settings.paper, torch.Generator().manual_seed(seed)
        batch = max(1, (8 if self.host.device.type == "cpu" else 128) // thrift)
        with gradients():
            loss = ConsistencyLoss(neighbours, paper, perceptual, self.host, generator, batch)
        below = (
            self.sampler.sigma_at(paper.guided_below) if paper.guided_below < 1000 else torch.inf
        )
        return universal_guidance(loss, self.sampler.codec, paper, below)

    def _padded(self, image: Tensor) -> Tensor:  # [C, H, W]
        return pad_to_multiple(image, self.sampler.codec.multiple)


def _within_bounds(layers: Tensors, image: Tensor) -> Tensor:  # [3, H, W]
    """Take back what the editor painted on empty space, and outside the selection."""
    change = image - layers["image"]
    if (alpha := layers.get("alpha")) is not None:
        solid = alpha**8  # the pixels at an edge hold some of the painted background
        change = alpha * spread_out(solid * change, solid)
    if (selection := layers.get("selection")) is not None:
        change = change * (2 * box_blur(selection, 2)).clamp(max=1)
    return layers["image"] + change if layers.keys() & {"alpha", "selection"} else image
