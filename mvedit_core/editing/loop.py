"""Which views are edited when, and keeping the results."""

from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.views import View, Views
from ..errors import MVEditError
from ..guidance.sampling import Sampler
from ..guidance.settings import GuidanceSettings
from ..guidance.target import Neighbour
from ..host import Host
from ..images import resize, to_bytes
from ..matching.graph import Step
from ..matching.matches import Matches
from ..matching.sky import CELL, reached
from ..store import Scratch, Tensors, digest, prefixed, under
from .batch import BatchEditor, Order

_BATCH = 4
_UNCONFIRMED = 0.25  # weight, in the splat, of what only one view shows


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
    if settings.is_off:
        steps, matches = [Step(index, (), is_key=False) for index in range(len(views))], None
    elif matches is None:
        raise MVEditError(f'"{settings.mode}" guidance needs matches. Give them, or use "off".')
    elif matches.views.cameras_key != views.cameras_key:
        raise MVEditError("The matches were made for other views. Match the views that you edit.")
    else:
        steps = matches.plan(settings.neighbours, with_keys=settings.mode == "fast")
        matches.prepare(steps, host.progress)

    loop = _Loop(views, matches, BatchEditor(sampler, host, settings, seed), host)
    for batch in batches(steps, views):
        host.progress.update("Editing", len(loop.edited), len(views))
        loop.edit(batch)
    host.progress.update("Editing", len(views), len(views))
    edited = tuple(map(loop.weighted, host.progress.track("Weighing views", range(len(views)))))
    return replace(views, items=edited, unedited=views.unedited or views)


def batches(steps: list[Step], views: Views) -> list[list[Step]]:
    """Runs of views of one size that do not depend on each other. The first and keys go alone."""
    runs: list[list[Step]] = []
    for step in steps:
        run, camera = runs[-1] if len(runs) > 1 else [], views[step.view].camera
        fits = all(
            not (step.is_key or other.is_key or other.view in step.neighbours)
            and (views[other.view].camera.width, views[other.view].camera.height)
            == (camera.width, camera.height)
            for other in run
        )
        if fits and 0 < len(run) < _BATCH:
            run.append(step)
        else:
            runs.append([step])
    return runs


class _Loop:
    """Finished views go into the cache, so that a job that was stopped does not redo them.

    No key can name a ComfyUI model with all of its patches. So the first view is always made
    afresh, and its exact values stand for the model, the prompt and the sampler's settings.
    """

    def __init__(
        self, views: Views, matches: Matches | None, editor: BatchEditor, host: Host
    ) -> None:
        self.views, self.matches, self.editor, self.host = views, matches, editor, host
        self.edited: dict[int, View] = {}
        self._details: dict[int, Callable[[], Tensors]] = {}
        self._confirmed: dict[int, Tensor] = {}  # [1, h, w] coarse, bool
        self._history = ""  # a digest of all that the edits so far were made from
        self._scratch = Scratch(host.temporary_folder)

    def edit(self, steps: list[Step]) -> None:
        orders = [Order(self.views[s.view], self._neighbours(s), s.is_key) for s in steps]
        links = [self.matches.key(s.view, b) for s in steps for b in s.neighbours if self.matches]
        names = [(order.view.key, order.view.stem) for order in orders]
        key = digest(
            "edit", self._history, self.editor.settings, self.editor.seed, steps, names, links
        )
        if (kept := self.host.store.find(key) if self._history else None) is None:
            results, kept = self.editor(orders), {}
            for number, made in enumerate(results):
                kept |= prefixed(str(number), made | {"image": to_bytes(made["image"])})
            if self._history:
                self.host.store.put(key, kept)
            else:
                key = digest(key, results[0]["image"])
        self._history = key
        for number, (step, order) in enumerate(zip(steps, orders, strict=True)):
            image = (made := under(str(number), kept)).pop("image") / 255
            self.edited[step.view] = order.view.with_image(image, self._scratch)
            self._details[step.view] = self._scratch.keep(f"detail-{step.view}", made)
            self.host.progress.preview(image)
            for other, neighbour in zip(step.neighbours, order.neighbours, strict=True):
                match, found = neighbour.match, (neighbour.match.confidence > 0).float()
                self._confirm(other, reached(match, found, self.views[other].camera))
                self._confirm(step.view, F.max_pool2d(found[None], CELL, ceil_mode=True))

    def weighted(self, index: int) -> View:
        """Content that no other view confirms weighs less in the splat, where it would float."""
        view = self.edited[index]
        if index not in self._confirmed:
            return view
        confirmed = resize(self._confirmed[index].float(), view.camera.width, view.camera.height)
        return view.with_layers(
            {"weight": _UNCONFIRMED + (1 - _UNCONFIRMED) * confirmed}, self._scratch
        )

    def _confirm(self, index: int, cells: Tensor) -> None:  # [1, h, w]
        self._confirmed[index] = (cells > 0) | self._confirmed.get(index, False)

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
