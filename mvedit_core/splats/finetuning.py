"""Fitting a splat to edited views."""

from dataclasses import dataclass
from typing import Literal

import torch

from ..capture.views import Views, evenly
from ..host import Host, gradients
from .align.check import aligned_to_splat
from .gaussians import Gaussians
from .optim.detail import with_detail_seeds
from .optim.recolour import recolour
from .optim.refitting import FAST_RATES, Geometry, Recipe, Refitter
from .paint.fitting import paint_splat
from .render.supersampling import Supersampled

ScheduleName = Literal["fast", "paper"]
_ERROR_ALLOWED = 1.3  # times the splat's error on the photos; about 1 dB, which nobody sees
_STAGE = "Fine-tuning the splat"


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings:
    epochs: int = 20  # the paper's; `fast` stops sooner, unless the geometry grows
    schedule: ScheduleName = "fast"
    # "auto" freezes a splat that is finer than the views, or for which new colours are enough.
    # It adds Gaussians for new shapes, and for detail that the splat is too coarse to show.
    geometry: Geometry = "auto"


# The paper resumes training, so its means have the rate that they ended with.
_PAPER = Recipe(
    loss="lpips", learning_rates={"means": 0.01}, lpips_weight=1, cpu_crop=64, is_fast=False
)
_FAST = Recipe(loss="lpips", learning_rates=FAST_RATES | {"means": 0.1}, lpips_weight=4)
# LPIPS hides that views disagree. Where they agree, the time is better spent on more steps.
_AGREED = Recipe(loss="ssim", learning_rates=FAST_RATES)
_DETAILED = Recipe(loss="ssim", learning_rates=FAST_RATES | {"means": 0.3})
_FAST_STEPS = {"crops": 180, "whole frames": 400, "agreed": 700}
_BEFORE_DETAIL = 0.35  # the share of the steps in which the old Gaussians find their places


def finetune_splat(
    splat: Gaussians,
    views: Views,
    host: Host,
    settings: FinetuneSettings | None = None,
    seed: int = 0,
) -> Gaussians:
    """The result is in the splat's own frame and order, with any new Gaussians at the end.

    Where the views have a selection, the Gaussians outside it stay exactly as they are.
    """
    settings, splat = settings or FinetuneSettings(), splat.to("cpu")
    views = aligned_to_splat(splat, views, host)
    with gradients():
        may_add = settings.schedule == "fast" and settings.geometry in {"auto", "grow"}
        if may_add and views.edit and views.edit.painted:
            return paint_splat(splat, views, host)
        refitter = Refitter(splat, views, host)
        geometry = refitter.geometry(settings.geometry, bool(views.edit and views.edit.reshaped))
        views, steps = refitter.where_covered(views), settings.epochs * len(views)
        if settings.schedule == "paper":
            return refitter.fit(splat, views, _PAPER, steps, geometry, _STAGE, seed)
        return _fast(refitter, views, steps, geometry, seed)


def _fast(refitter: Refitter, views: Views, steps: int, geometry: Geometry, seed: int) -> Gaussians:
    host, rasteriser, start = refitter.host, refitter.rasteriser, refitter.recoloured(views)
    if geometry == "frozen" or (
        geometry == "auto" and _is_enough(refitter.splat, start, views, rasteriser)
    ):
        return recolour(start, views, rasteriser, refitter.selected, host)
    agree = bool(views.edit and views.edit.agree)
    if geometry != "grow":
        kind = "agreed" if agree else "crops" if host.device.type == "cpu" else "whole frames"
        steps = min(steps, max(_FAST_STEPS[kind], len(views)))
    if not agree or geometry == "free":
        recipe = _AGREED if agree else _FAST
        return refitter.fit(start, views, recipe, steps, geometry, _STAGE, seed)
    first = max(1, round(_BEFORE_DETAIL * steps))
    rough = refitter.fit(start, views, _AGREED, first, geometry, _STAGE, seed)
    seeded = with_detail_seeds(rough, views, refitter.selected, rasteriser, host)
    return refitter.fit(seeded, views, _DETAILED, steps - first, "free", "Fitting the detail", seed)


def _is_enough(
    before: Gaussians, mapped: Gaussians, views: Views, rasteriser: Supersampled
) -> bool:
    """Whether new colours fit the edit as well as the old ones fitted the photos."""
    views, errors = views.subset(evenly(len(views), 8)), []
    splats = [splat.to(rasteriser.device) for splat in (before, mapped)]
    for view, photo in zip(views, views.unedited or views, strict=True):
        layers = view.layers()
        drawn = [rasteriser(splat, view.camera) for splat in splats]
        old, new = (layers.on_background(r.image, r.alpha).to(layers.image) for r in drawn)
        weight = layers.product(layers.training_weight, layers.selection)
        pairs = ((new, layers.image), (old, photo.pixels()), (old, new))
        errors.append(torch.stack([(weight * (a - b) ** 2).mean() for a, b in pairs]))
    remaining_error, usual_error, change = torch.stack(errors).mean(0).tolist()
    # Without the photos, the usual error is known only if the views are the photos themselves.
    # They are not, if the colours have changed by more than the error that remains.
    if views.unedited is None and change >= remaining_error:
        usual_error = 0.0
    return remaining_error < _ERROR_ALLOWED * usual_error + 1e-5
