"""Running the model on a few views at once, given their edited neighbours."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..capture.views import View
from ..errors import MVEditError
from ..guidance.cropping import placement_for
from ..guidance.descent import descend, optimised_seed
from ..guidance.fast import pull_toward
from ..guidance.loss import ConsistencyLoss, Loss, on_canvas, target_loss
from ..guidance.paper import universal_guidance
from ..guidance.sampling import Denoiser, Editor, Guide, PerView, Setup
from ..guidance.settings import SEED_STEPS, GuidanceSettings
from ..guidance.target import Neighbour, Target
from ..host import Host, gradients
from ..imaging.displacement import registered
from ..imaging.locating import locate
from ..imaging.perceptual import Perceptual
from ..runtime.digests import digest
from ..runtime.memory import Retries, batch_size
from .fingerprint import Fingerprint
from .request import EditRequest, EditResult, within_bounds

_CPU_BATCH, _GPU_BATCH = 4, 16  # views that are cached together, and the most that run together
_BYTES_A_PIXEL = 2500  # of VRAM, for InstructPix2Pix's three conditions of one view
_BATCH_DIVISORS = (1, 4, 32)  # what batch sizes are divided by, each time that memory runs out
LATE_START = 0.7  # the share of the steps that a view skips if its neighbours cover it
MOST_UNSEEN = 0.2  # the share of it that they may leave open
_CLEANING_START = 0.75  # the share of the steps that are skipped to clean an edit
_ALL_PASTED = 0.95  # with so much of a view pasted, the rest is seams that nothing can align


def view_seed(seed: int, view: View) -> int:
    """A view's noise depends on the seed and its name, and on nothing else."""
    return int(digest(seed, view.stem)[:12], 16)


@dataclass(frozen=True)
class SamplingTask:
    """What the model needs of a request. It lets go of the neighbours where it can."""

    view: View
    key: str  # a digest of all that the edit depends on, besides the model and the settings
    setup: Setup
    target: Target | None = None
    neighbours: tuple[Neighbour, ...] = ()  # for `paper` guidance
    start: Tensor | None = None  # [3, H, W]
    skip: float = 0  # the share of the steps
    seed_steps: int = 0

    def target_on_canvas(self) -> tuple[Tensor, Tensor]:  # [3, h, w], [1, h, w]
        """The target and the confidence in it, on the model's canvas."""
        assert self.target
        both = self.setup.placement.take(torch.cat([self.target.image, self.target.confidence]))
        return both[:3].clamp(0, 1), both[3:].clamp(0, 1)


class ModelPass:
    def __init__(self, editor: Editor, host: Host, settings: GuidanceSettings, seed: int) -> None:
        self.editor, self.host, self.settings, self.seed = editor, host, settings, seed
        self.fingerprint = ""  # known once the first view has been edited
        self._recording: Fingerprint | None = None
        self._retries = Retries(host, _BATCH_DIVISORS, "editing", "Lower the size of the views.")

    def key(self, view: View) -> str | None:
        """None if the model does not edit this view."""
        return self.editor.key(view) if isinstance(self.editor, PerView) else ""

    def task(self, request: EditRequest) -> SamplingTask:
        view, editor, settings = request.view, self.editor, self.settings
        if isinstance(editor, PerView):
            setup = editor.setup(view)
        else:
            setup = Setup(editor, placement_for(view, editor.size, editor.vae.multiple))
        own = (view.key, view.stem, request.is_key, request.draft, request.start, self.key(view))
        task = SamplingTask(view, digest(*own, *(n.key for n in request.neighbours)), setup)
        if request.start is not None:
            return replace(task, start=request.start, skip=_CLEANING_START)
        if not request.neighbours or settings.is_off:
            return task
        seed_steps = settings.seed_steps or (SEED_STEPS[settings.mode] if setup.seed_only else 0)
        if settings.mode == "paper":
            return replace(task, neighbours=tuple(request.neighbours), seed_steps=seed_steps)
        # A view with much that is newly seen gets the full edit.
        starts_late = not request.is_key and request.unseen_share <= MOST_UNSEEN
        skip = LATE_START * settings.consistency if starts_late else 0
        return replace(task, target=request.target, skip=skip, seed_steps=seed_steps)

    def batches(self, tasks: Iterable[SamplingTask]) -> Iterator[list[SamplingTask]]:
        """Those that the model can take together. The very first goes alone."""
        most = _CPU_BATCH if self.host.pixel_device.type == "cpu" else _GPU_BATCH
        groups: dict[object, list[SamplingTask]] = {}
        for task in tasks:
            if task.seed_steps or task.neighbours or task.start is not None or not self.fingerprint:
                yield [task]
                continue
            kind = (id(task.setup.sampler), task.setup.placement.canvas, not task.target, task.skip)
            groups.setdefault(kind, []).append(task)
            if len(groups[kind]) == most:
                yield groups.pop(kind)
        yield from groups.values()

    def __call__(self, tasks: list[SamplingTask]) -> list[EditResult]:
        made = self._retries(lambda batch_divisor: self._edit(tasks, batch_divisor))
        if self._recording:
            self.fingerprint, self._recording = self._recording.finished(), None
        return made

    @cached_property
    def perceptual(self) -> Perceptual:
        return Perceptual(self.host)

    def _edit(self, tasks: list[SamplingTask], batch_divisor: int) -> list[EditResult]:
        if not self.fingerprint:
            inputs = digest(self.settings, self.seed, *(task.key for task in tasks))
            self._recording = Fingerprint(tasks[0].setup.sampler, inputs, self.host)
        width, height = tasks[0].setup.placement.canvas
        fitting = batch_size(self.host, _BYTES_A_PIXEL * width * height, _CPU_BATCH, _GPU_BATCH)
        size = max(1, fitting // batch_divisor)
        parts = [tasks[at : at + size] for at in range(0, len(tasks), size)]
        latents = torch.cat([self._sample(part, batch_divisor) for part in parts]).split(1)
        return [self._finish(*pair) for pair in zip(tasks, latents, strict=True)]

    def _sample(self, tasks: list[SamplingTask], batch_divisor: int) -> Tensor:  # [B, C, h, w]
        first, sampler, guide, start = tasks[0], tasks[0].setup.sampler, None, None
        if first.start is not None:
            start = sampler.vae.encode(first.setup.placement.take(first.start).clamp(0, 1))
        elif first.seed_steps:
            steps = round(first.seed_steps * (1 - first.skip))
            guide = optimised_seed(
                self._loss(first, batch_divisor), sampler.vae, steps, self.host.progress
            )
        elif first.target:
            images, confidences = zip(*(task.target_on_canvas() for task in tasks), strict=True)
            target_latent = torch.cat([sampler.vae.encode(image) for image in images])
            guide, start = (
                pull_toward(target_latent, self._pull * torch.stack(confidences)),
                target_latent if first.skip else None,
            )
        elif first.neighbours:
            paper = self.settings.paper
            below = sampler.sigma_at(paper.guided_below) if paper.guided_below < 1000 else torch.inf
            guide = universal_guidance(self._loss(first, batch_divisor), sampler.vae, paper, below)
        photos = [task.setup.placement.take(task.view.pixels()).clamp(0, 1) for task in tasks]
        seeds = [view_seed(self.seed, task.view) for task in tasks]
        return sampler.sample(
            torch.stack(photos), seeds, self._watched(guide), start, first.skip, batch_divisor == 1
        )

    def _watched(self, guide: Guide | None) -> Guide:
        def watching(denoiser: Denoiser) -> Denoiser:
            def watched(x: Tensor, sigma: float) -> Tensor:
                self.host.progress.poll()
                denoised = denoiser(x, sigma)
                if not self._recording:
                    return denoised
                # Rounding errs by a share of the predicted noise, however large that is.
                return self._recording.checked(denoised, self._recording.checked(x).detach())

            return guide(watched) if guide else watched

        return watching

    def _loss(self, task: SamplingTask, batch_divisor: int) -> Loss:
        if task.target:
            return target_loss(*task.target_on_canvas(), self.perceptual)
        generator = torch.Generator().manual_seed(view_seed(self.seed, task.view))
        batch = max(1, (8 if self.host.device.type == "cpu" else 128) // batch_divisor)
        parts = (
            list(task.neighbours),
            self.settings.paper,
            self.perceptual,
            self.host,
            generator,
        )
        with gradients():
            loss = ConsistencyLoss(*parts, batch, redraws=not task.seed_steps)
        return on_canvas(loss, task.setup.placement)

    @property
    def _pull(self) -> float:
        """It acts at every step, so a little of it goes a long way."""
        return self.settings.consistency**3

    def _finish(self, task: SamplingTask, latent: Tensor) -> EditResult:  # [1, C, h, w]
        view, target, vae = task.view, task.target, task.setup.sampler.vae
        if target and self.settings.refine:
            decode, loss = vae.draft_decoder(latent), self._loss(task, 1)
            latent = descend(latent, decode, loss, self.settings.refine, self.host.progress)
        canvas = vae.decode(latent).to(self.host.pixel_device)
        if self._recording:
            canvas = self._recording.checked(canvas)
        if not (latent.isfinite().all() and canvas.isfinite().all()):
            raise MVEditError(
                f"The edit of {view.name} turned to NaN. Lower text_scale or the guidance rates, "
                "or run the model at a higher precision."
            )
        photo, placement = view.pixels(), task.setup.placement
        # Where the target is certain, paste it, so that it does not lose detail in the VAE again.
        paste_mask = self._pull * target.confidence**2 if target else torch.zeros_like(photo[:1])
        if task.setup.may_shift:
            placement = locate(canvas, photo, [placement], 1 - paste_mask)[0]
        image = placement.laid_over(canvas, photo)
        # A model moves what it draws. Through the photos' matches, its outlines would then print
        # the background on the subject.
        if not (self.settings.is_off or self.settings.reshape) and paste_mask.mean() < _ALL_PASTED:
            image = registered(image, photo)
        image = image.lerp(target.image if target else photo, paste_mask)
        detail = placement.coverage(photo.device).maximum(paste_mask) * (
            target.detail if target else 1
        )
        return EditResult(within_bounds(view, image), detail)
