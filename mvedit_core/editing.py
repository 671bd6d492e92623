"""The view-by-view loop."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from .capture.views import View, Views
from .errors import MVEditError
from .guidance.fast import pull_toward
from .guidance.loss import ConsistencyLoss
from .guidance.paper import universal_guidance
from .guidance.sampling import Denoiser, Guide, Sampler
from .guidance.settings import GuidanceSettings
from .guidance.target import Neighbour, warped_target
from .host import Host, gradients
from .images import box_blur, pad_to_multiple, spread_out, to_bytes
from .matching.graph import Step
from .matching.matches import Matches
from .memory import Retries
from .perceptual import Perceptual
from .store import Scratch, Tensors, digest

_THRIFT = (1, 4, 32)  # what batch sizes are divided by, each time that memory runs out


def view_seed(seed: int, view: View) -> int:
    """A view's noise depends on the seed and its name, and on nothing else."""
    return int(digest(seed, view.stem)[:12], 16)


@torch.no_grad()
def edit_views(
    views: Views,
    matches: Matches | None,
    sampler: Sampler,
    host: Host,
    settings: GuidanceSettings | None = None,
    seed: int = 0,
) -> Views:
    """Edit every view, guided by the neighbours edited before it. `off` needs no matches."""
    settings = settings or GuidanceSettings()
    if settings.mode == "off":
        steps = [Step(index, ()) for index in range(len(views))]
    elif matches is None:
        raise MVEditError(f'"{settings.mode}" guidance needs matches. Give them, or use "off".')
    elif matches.views.cameras_key != views.cameras_key:
        raise MVEditError("The matches were made for other views. Match the views that you edit.")
    else:
        steps = matches.prepare(host.progress, settings.neighbours)

    editor = _ViewEditor(views, matches, sampler, host, settings, seed)
    for step in host.progress.track("Editing", steps):
        editor.edit(step)
    edited = tuple(editor.edited[index] for index in range(len(views)))
    return replace(views, items=edited, unedited=views.unedited or views)


class _ViewEditor:
    """Finished views go into the cache, so that a job that was stopped does not redo them.

    No key can name a ComfyUI model with all of its patches. So the first view is always made
    afresh, and its exact values stand for the model, the prompt and the sampler's settings.
    """

    def __init__(
        self,
        views: Views,
        matches: Matches | None,
        sampler: Sampler,
        host: Host,
        settings: GuidanceSettings,
        seed: int,
    ) -> None:
        self.views, self.matches, self.sampler = views, matches, sampler
        self.host, self.settings, self.seed = host, settings, seed
        self.perceptual = Perceptual(host) if settings.mode == "paper" else None
        self.edited: dict[int, View] = {}
        self._details: dict[int, Callable[[], Tensors]] = {}
        self._history = ""  # a digest of all that the edits so far were made from
        self._scratch = Scratch(host.temporary_folder)
        self._retries = Retries(host, _THRIFT, "editing", "Lower the size of the views.")

    def edit(self, step: Step) -> None:
        view, matches = self.views[step.view], self.matches
        links = [(other, matches.key(step.view, other)) for other in step.neighbours if matches]
        key = digest("edit", self._history, self.settings, self.seed, view.key, view.stem, links)

        def build() -> Tensors:
            return self._retries(lambda thrift: self._make(step, thrift))

        if self._history:
            made = self.host.store.get(key, lambda: _for_keeping(build()))
        else:
            made = build()
            key, made = digest(key, *made.values()), _for_keeping(made)
        self._history, image = key, made.pop("image") / 255
        self.edited[step.view] = view.with_image(image, self._scratch)
        self._details[step.view] = self._scratch.keep(f"detail-{step.view}", made)
        self.host.progress.preview(image)

    def _make(self, step: Step, thrift: int) -> Tensors:
        view, photo = self.views[step.view], self.views[step.view].image()
        seed, made = view_seed(self.seed, view), {}
        if not (neighbours := self._neighbours(step)):
            guide = _unguided
        elif self.perceptual is None:
            target = warped_target(photo, neighbours)
            made["detail"] = target.detail
            latent = self.sampler.codec.encode(self._padded(target.image))
            guide = pull_toward(latent, self.settings.pull * self._padded(target.trust))
        else:
            guide = self._paper_guide(neighbours, self.perceptual, seed, thrift)

        def cancellable(denoiser: Denoiser) -> Denoiser:
            def polled(x: Tensor, sigma: float) -> Tensor:
                self.host.progress.poll()
                return denoiser(x, sigma)

            return guide(polled)

        latent = self.sampler.sample(self._padded(photo), seed, cancellable, batched=thrift == 1)
        image = self.sampler.codec.decode(latent)[:, : photo.shape[1], : photo.shape[2]].cpu()
        if not (latent.isfinite().all() and image.isfinite().all()):
            raise MVEditError(
                f"The edit of {view.name} turned to NaN. Lower the guidance's scales and rates, "
                "or run the model at a higher precision."
            )
        return made | {"image": _within_bounds(view.layers(), image)}

    def _neighbours(self, step: Step) -> list[Neighbour]:
        if self.matches is None:
            return []
        try:
            return [
                Neighbour(
                    self.views[other].image(),
                    self.edited[other].image(),
                    self.matches.between(step.view, other),
                    self._details[other]().get("detail"),
                )
                for other in step.neighbours
            ]
        finally:
            self.matches.matcher.release()  # it loads again if the cache has lost a match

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


def _unguided(denoiser: Denoiser) -> Denoiser:
    return denoiser


def _for_keeping(made: Tensors) -> Tensors:
    return made | {"image": to_bytes(made["image"])}
