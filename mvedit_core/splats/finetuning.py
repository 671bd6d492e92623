"""Fitting a splat to edited views."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ..capture.views import View, Views, evenly
from ..errors import MVEditError
from ..host import Host, gradients
from ..imaging.perceptual import Perceptual
from ..runtime.cache import Scratch, digest
from ..runtime.checkpoints import run_resumably
from ..runtime.memory import Retries
from .align.check import aligned_to_splat
from .gaussians import Gaussians
from .optim.colour_maps import map_colours
from .optim.lifting import lifted_means
from .optim.loop import COLOURS, LEARNING_RATES, Fit, Schedule
from .optim.losses import l1_and_lpips, l1_and_ssim
from .optim.recolour import recolour
from .render.supersampling import Supersampled, rasteriser_for

ScheduleName = Literal["fast", "paper"]
Geometry = Literal["auto", "frozen", "free", "grow"]
_GROWTH = 1.25  # of the number of Gaussians
_ERROR_ALLOWED = 1.3  # times the splat's error on the photos; about 1 dB, which nobody sees
_COVERED = (0.6, 0.3)  # the alpha at which a pixel starts to count, and how much more makes it full


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings:
    epochs: int = 20  # the paper's; `fast` stops sooner, unless the geometry grows
    schedule: ScheduleName = "fast"
    # "auto" lets the splat grow if the edit has new shapes. Otherwise it freezes a splat that is
    # finer than the views, or for which new colours are enough.
    geometry: Geometry = "auto"


@dataclass(frozen=True)
class _Recipe:
    cpu_crop: int  # the side of what LPIPS sees
    lpips_weight: float  # 0 takes SSIM in its place
    learning_rates: dict[str, float]  # as multiples of those that training starts with


# The paper resumes training, so its means have the rate that they ended with.
_PAPER = _Recipe(64, 1, {"means": 0.01})
_FAST = _Recipe(
    192,
    4,
    {"means": 0.1, "log_scales": 5, "quats": 10, "opacity_logits": 2, "sh_dc": 12, "sh_rest": 6},
)
# LPIPS hides that views disagree. Where they agree, the time is better spent on more steps.
_AGREED = _Recipe(0, 0, _FAST.learning_rates | {"means": 1})
_FAST_STEPS = {"crops": 180, "whole frames": 400, "agreed": 700}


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
    chosen, splat = settings or FinetuneSettings(), splat.to("cpu")
    views, crop = aligned_to_splat(splat, views, host), _recipe(chosen).cpu_crop
    on_cpu = host.device.type == "cpu"
    advice = "Lower the size of the views, or use a splat with fewer Gaussians."
    crops = (crop, crop // 3) if on_cpu else (None, 256, 64)
    with gradients():
        return Retries(host, crops, "fine-tuning the splat", advice)(
            lambda crop: _finetune(splat, views, host, chosen, seed, crop)
        )


def _recipe(settings: FinetuneSettings) -> _Recipe:
    return _FAST if settings.schedule == "fast" else _PAPER


def _finetune(
    splat: Gaussians,
    views: Views,
    host: Host,
    settings: FinetuneSettings,
    seed: int,
    crop: int | None,
) -> Gaussians:
    rasteriser = rasteriser_for(splat, views.unedited or views, host)
    selected = _selected(splat, views, rasteriser, host)
    views, recipe = _where_covered(splat, views, rasteriser, host), _recipe(settings)
    is_fast = recipe is _FAST
    if is_fast and views.edit and views.edit.agree:
        recipe = _AGREED
    geometry, steps, start = settings.geometry, settings.epochs * len(views), splat
    if geometry == "auto" and views.edit and views.edit.reshaped:
        geometry = "grow"
    if geometry == "auto" and rasteriser.factor > 1:
        geometry = "frozen"
    if is_fast:
        start = map_colours(splat, views, rasteriser, host).where(selected, splat)
        if geometry == "frozen" or (
            geometry == "auto" and _is_enough(splat, start, views, rasteriser)
        ):
            return recolour(start, views, rasteriser, selected, host)
        most = _FAST_STEPS["agreed" if recipe is _AGREED else "crops" if crop else "whole frames"]
        steps = steps if geometry == "grow" else min(steps, max(most, len(views)))
    learning_rates = recipe.learning_rates | ({"means": 1} if geometry == "grow" else {})

    def learning_rate_factor(name: str, done: float) -> float:
        # Ours ease in, as Adam has lost its moments, and out, so that no view leaves noise behind.
        return learning_rates.get(name, 1) * (min(10 * done, 1 - done) if is_fast else 1)

    def begin() -> Fit:
        generator = torch.Generator().manual_seed(seed)
        loss = l1_and_ssim
        if recipe.lpips_weight:
            loss = l1_and_lpips(Perceptual(host, is_fast), recipe.lpips_weight, crop, generator)
        schedule = Schedule(
            steps,
            loss,
            learning_rate_factor,
            budget=int(_GROWTH * len(splat)) if geometry == "grow" else 0,
            only_adds=True,
            parameters=COLOURS if geometry == "frozen" else tuple(LEARNING_RATES),
        )
        return Fit(start, views, schedule, rasteriser, host, generator, selected)

    key = digest(
        start.key, views.key, selected, rasteriser.factor, recipe, geometry, steps, crop, seed
    )
    return Gaussians(**run_resumably(key, "Fine-tuning the splat", steps, begin, host))


def _is_enough(
    before: Gaussians, mapped: Gaussians, views: Views, rasteriser: Supersampled
) -> bool:
    """Whether new colours fit the edit as well as the old ones fitted the photos."""
    views, errors = views.subset(evenly(len(views), 8)), []
    splats = [splat.to(rasteriser.device) for splat in (before, mapped)]
    for view, photo in zip(views, views.unedited or views, strict=True):
        layers = view.layers()
        drawn = [rasteriser(splat, view.camera) for splat in splats]
        old, new = (layers.on_background(r.image, r.alpha).cpu() for r in drawn)
        weight = layers.product(layers.training_weight, layers.selection)
        pairs = ((new, layers.image), (old, photo.image()), (old, new))
        errors.append([float((weight * (a - b) ** 2).mean()) for a, b in pairs])
    remaining_error, usual_error, change = torch.tensor(errors).mean(0).tolist()
    # Without the photos, the usual error is known only if the views are the photos themselves.
    # They are not, if the colours have changed by more than the error that remains.
    if views.unedited is None and change >= remaining_error:
        usual_error = 0.0
    return remaining_error < _ERROR_ALLOWED * usual_error + 1e-5


def _selected(splat: Gaussians, views: Views, rasteriser: Supersampled, host: Host) -> Tensor:
    """The Gaussians that lie mostly inside the views' selections, [N] bool; without any, all."""
    marked = views.subset(
        [n for n, view in enumerate(views) if view.layers().selection is not None]
    )
    if not marked:
        return torch.ones(len(splat), dtype=torch.bool)

    def maps_of(number: int) -> Tensor:
        layers = marked[number].layers()
        return layers.or_zeros(layers.selection)

    key = digest("selection", splat.key, marked.key, rasteriser.factor)
    shares = lifted_means(splat, marked, maps_of, rasteriser, host, key, "Lifting the masks")
    if not (selected := shares[:, 0] > 0.5).any():
        raise MVEditError(
            "The masks select no part of the splat. They must be white on what is to be edited, in "
            "most of the views that see it."
        )
    return selected


def _where_covered(splat: Gaussians, views: Views, rasteriser: Supersampled, host: Host) -> Views:
    """Mask what the splat lacks, or the Gaussians at a crop's edge would try to paint it."""
    scratch, splat = Scratch(host.temporary_folder), splat.to(rasteriser.device)

    def masked(view: View) -> View:
        layers = view.layers()
        weight, (least, ramp) = layers.product(layers.training_weight, layers.edit_weight), _COVERED
        if layers.alpha is None:
            weight *= ((rasteriser(splat, view.camera).alpha.cpu() - least) / ramp).clamp(0, 1)
        return view.with_layers(replace(layers, valid=None, loss_weight=weight), scratch)

    tracked = host.progress.track("Finding what the splat shows", views.items)
    return replace(views, items=tuple(map(masked, tracked)))
