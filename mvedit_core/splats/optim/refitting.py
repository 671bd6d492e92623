"""Fitting a trained splat to edits of its views, in one stage or in several."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ...capture.views import View, Views
from ...errors import MVEditError
from ...host import Host
from ...imaging.perceptual import Perceptual
from ...runtime.checkpoints import run_resumably
from ...runtime.digests import digest
from ...runtime.memory import Retries
from ..gaussians import Gaussians
from ..render.supersampling import rasteriser_for
from . import losses
from .colour_maps import map_colours
from .lifting import lifted_means
from .loop import COLOURS, LEARNING_RATES, Fit, Schedule

Geometry = Literal["auto", "frozen", "free", "grow"]
LossName = Literal["charbonnier", "ssim", "lpips", "ssim and lpips"]
# As multiples of the rates that training starts with.
FAST_RATES: dict[str, float] = {
    "means": 1.0,
    "log_scales": 5,
    "quats": 10,
    "opacity_logits": 2,
    "sh_dc": 12,
    "sh_rest": 6,
}
_GROWTH = 1.25  # of the number of Gaussians
_COVERED = (0.6, 0.3)  # the alpha at which a pixel starts to count, and how much more makes it full


@dataclass(frozen=True, kw_only=True)
class Recipe:
    loss: LossName
    learning_rates: dict[str, float]  # as multiples of those that training starts with
    lpips_weight: float = 0
    cpu_crop: int = 192  # the side of what LPIPS sees on a CPU
    is_fast: bool = True  # the rates ease in and out, and LPIPS may use half precision


class Refitter:
    """What all the stages share. Use it with gradients on."""

    def __init__(self, splat: Gaussians, views: Views, host: Host) -> None:
        """`views` are edits, with their cameras in the splat's frame."""
        self.splat, self.host, self._scratch = splat, host, host.scratch()
        self.rasteriser = rasteriser_for(splat, views.unedited or views, host)
        self.selected = self._selected(views)  # [N] bool; the others never change

    def geometry(self, wanted: Geometry, has_new_shapes: bool) -> Geometry:
        """It stays "auto" if the Gaussians may move, but need not."""
        if wanted != "auto":
            return wanted
        if has_new_shapes:
            return "grow"
        # Moving would wipe out detail that is finer than the views.
        return "frozen" if self.rasteriser.factor > 1 else "auto"

    def recoloured(self, views: Views) -> Gaussians:
        mapped = map_colours(self.splat, views, self.rasteriser, self.host)
        return mapped.where(self.selected, self.splat)

    def where_covered(self, views: Views) -> Views:
        """Mask what the splat lacks, or the Gaussians at a crop's edge would try to paint it."""
        splat = self.splat.to(self.rasteriser.device)

        def masked(view: View) -> View:
            layers = view.layers()
            weight = layers.product(layers.training_weight, layers.edit_weight)
            if layers.alpha is None:
                weight *= coverage_weight(self.rasteriser(splat, view.camera).alpha).to(weight)
            return view.with_layers(replace(layers, valid=None, loss_weight=weight), self._scratch)

        tracked = self.host.progress.track("Finding what the splat shows", views.items)
        return replace(views, items=tuple(map(masked, tracked)))

    def fit(
        self,
        start: Gaussians,  # the splat's Gaussians, and then any that were added
        views: Views,
        recipe: Recipe,
        steps: int,
        geometry: Geometry,
        stage: str,
        seed: int = 0,
    ) -> Gaussians:
        host, rasteriser = self.host, self.rasteriser
        added = self.selected.new_ones(len(start) - len(self.splat))
        selected = torch.cat([self.selected, added])
        learning_rates = recipe.learning_rates | ({"means": 1} if geometry == "grow" else {})

        def learning_rate_factor(name: str, done: float) -> float:
            # Ease in, as Adam has lost its moments, and out, so that no view leaves noise behind.
            easing = min(10 * done, 1 - done) if recipe.is_fast else 1
            return learning_rates.get(name, 1) * easing

        def run(crop: int | None) -> Gaussians:
            def begin() -> Fit:
                generator = torch.Generator().manual_seed(seed)
                schedule = Schedule(
                    steps,
                    self._loss(recipe, crop, generator),
                    learning_rate_factor,
                    budget=int(_GROWTH * len(self.splat)) if geometry == "grow" else 0,
                    only_adds=True,
                    parameters=COLOURS if geometry == "frozen" else tuple(LEARNING_RATES),
                )
                return Fit(start, views, schedule, rasteriser, host, generator, selected)

            parts = (start.key, views.key, selected, rasteriser.factor, recipe, geometry)
            key = digest(*parts, steps, crop, seed)
            return Gaussians(**run_resumably(key, stage, steps, begin, host))

        on_cpu = host.device.type == "cpu"
        crops = (recipe.cpu_crop, recipe.cpu_crop // 3) if on_cpu else (None, 256, 64)
        advice = "Lower the size of the views, or use a splat with fewer Gaussians."
        return Retries(host, crops, stage.lower(), advice)(run)

    def _loss(
        self, recipe: Recipe, crop: int | None, generator: torch.Generator
    ) -> losses.PhotometricLoss:
        if recipe.loss == "charbonnier":
            return losses.charbonnier
        if recipe.loss == "ssim":
            return losses.l1_and_ssim
        perceptual = Perceptual(self.host, recipe.is_fast)
        lpips = losses.l1_and_lpips(perceptual, recipe.lpips_weight, crop, generator)
        return lpips if recipe.loss == "lpips" else losses.with_ssim_for_colour(lpips)

    def _selected(self, views: Views) -> Tensor:  # [N] bool
        """The Gaussians that lie mostly inside the views' selections; without any, all."""
        splat, rasteriser = self.splat, self.rasteriser
        marked = views.subset([n for n, view in enumerate(views) if view.has_layer("selection")])
        if not marked:
            return torch.ones(len(splat), dtype=torch.bool)

        def maps_of(number: int) -> Tensor:
            layers = marked[number].layers()
            return layers.or_zeros(layers.selection)

        key, stage = (
            digest("selection", splat.key, marked.key, rasteriser.factor),
            "Lifting the masks",
        )
        shares = lifted_means(splat, marked, maps_of, rasteriser, self.host, key, stage)
        if not (selected := shares[:, 0] > 0.5).any():
            raise MVEditError(
                "The masks select no part of the splat. They must be white on what is to be "
                "edited, in most of the views that see it."
            )
        return selected


def coverage_weight(alpha: Tensor) -> Tensor:  # [1, H, W] twice
    """1 where a render with this alpha shows the scene, and 0 where the splat lacks it."""
    least, ramp = _COVERED
    return ((alpha - least) / ramp).clamp(0, 1)
