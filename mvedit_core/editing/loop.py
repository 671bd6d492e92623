"""Editing view after view, and keeping the results."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from torch import Tensor

from ..capture.record import EditRecord, ViewRecord
from ..capture.views import View, Views, evenly
from ..guidance.settings import GuidanceSettings
from ..guidance.target import Neighbour
from ..host import Host
from ..imaging.displacement import registered
from ..imaging.operations import box_blur, to_bytes
from ..matching.covering import SMALL_HOLES
from ..matching.flow import FlowMatcher
from ..matching.graph import Step
from ..matching.matcher import Matcher
from ..matching.sky import CELL
from ..matching.warp import Match
from ..runtime.cache import Tensors, prefixed, under
from ..runtime.digests import digest
from .confirming import Confirmations
from .following import copied, followed, harmonized
from .model_pass import ModelPass, SamplingTask
from .paint import only_paint
from .plan import Plan
from .request import EditRequest, EditResult, fitted, has_anything_wanted
from .unseen import NearbyChange

_EXAMPLES = 16  # finished views from which an edit's look is taken


class Loop:
    """What a model makes goes into the cache, so that a job that was stopped does not redo it."""

    def __init__(
        self,
        plan: Plan,
        host: Host,
        settings: GuidanceSettings,
        model: ModelPass | None,
        drafts: dict[int, View] | None = None,
        is_paint: bool = False,  # the anchors have only paint on them
    ) -> None:
        self.plan, self.views, self.matches = plan, plan.views, plan.matches
        self.host, self.settings, self.model, self.drafts = host, settings, model, drafts
        self.is_paint = is_paint
        self.edited: dict[int, View] = {}  # with their outlines on the photos'
        self._details: dict[int, Callable[[], Tensors]] = {}
        self._keys: dict[int, str] = {}  # of each finished view's photo, edit and detail
        self._scratch = host.scratch()
        self._confirmations = Confirmations(self.views, self._scratch)

    def run(self) -> Views:
        views, progress = self.views, self.host.progress
        progress.update("Editing", 0, len(views))
        for index, anchor in self.plan.anchors.items():
            self._keep(index, EditResult(*self._given(anchor, index)))
        try:
            for wave in self.plan.waves():
                self._edit(wave)
        finally:
            if self.matches:
                self.matches.matcher.release()
        edited = tuple(map(self._weighted, progress.track("Comparing edits", range(len(views)))))
        return replace(views, items=edited, unedited=views.unedited or views, edit=self._record())

    def _record(self) -> EditRecord:
        views, plan = self.views, self.plan
        records = {views[index].name: ViewRecord("anchor") for index in plan.anchors}
        for step in plan.steps:
            is_key = step.is_key and bool(self.drafts or self._is_modelled(step))
            guides = tuple(views[other].name for other in step.neighbours)
            records[views[step.view].name] = ViewRecord("key" if is_key else "follower", guides)
        agree = bool(self._confirmations.cells or (plan.anchors and self.matches))
        return EditRecord(agree=agree, reshaped=self.settings.reshape, views=records)

    def _edit(self, steps: list[Step]) -> None:
        modelled = {self.views[step.view]: step for step in steps if self._is_modelled(step)}
        if modelled:
            for view, made in self._from_model(self._not_covered(modelled.values())):
                self._keep(modelled[view].view, made)
        for step in steps:
            if step.view not in self.edited:
                self._keep(step.view, self._without_model(step, self._request(step)))

    def _not_covered(self, steps: Iterable[Step]) -> Iterator[EditRequest]:
        """The others are finished on the way. Requests are large, so they come one at a time."""
        for step in steps:
            request = self._request(step)
            if self._may_copy(step) and request.unseen_share <= SMALL_HOLES:
                self._keep(step.view, copied(request, self._nearby_change.on(request)))
            else:
                yield request

    def _may_copy(self, step: Step) -> bool:
        """Whether all that the model made where its neighbours see would be pasted over."""
        settings = self.settings
        is_locked = settings.mode == "fast" and settings.consistency == 1 and not settings.refine
        return is_locked and bool(step.neighbours) and not (step.is_key or self.plan.is_reroll)

    def _is_modelled(self, step: Step) -> bool:
        view = self.views[step.view]
        return bool(self.model and self.model.key(view) is not None and has_anything_wanted(view))

    def _without_model(self, step: Step, request: EditRequest) -> EditResult:
        if not has_anything_wanted(request.view):
            return EditResult(request.view.pixels())
        if self.drafts:
            draft, detail = self._given(self.drafts[step.view], step.view)
            return harmonized(request, draft, detail, self.settings.consistency)
        return followed(request, None if self.is_paint else self._nearby_change.on(request))

    def _given(self, edit: View, index: int) -> tuple[Tensor, Tensor]:  # [3, H, W], [1, H, W]
        """An edit from elsewhere, registered so that the photos' matches hold; and its detail."""
        view = self.views[index]
        image, detail = fitted(edit, view)
        if self.is_paint:
            return only_paint(view.layers(), image), detail
        if self.settings.reshape or self.settings.is_off:
            return image, detail
        return registered(image, view.pixels()), detail

    @cached_property
    def _nearby_change(self) -> NearbyChange:
        assert self.matches
        finished = list(self.edited)
        chosen = (finished[place] for place in evenly(len(finished), _EXAMPLES))
        pairs = [(self.views[index], self.edited[index].pixels()) for index in chosen]
        return NearbyChange(pairs, self.matches.matcher.geometry)

    def _from_model(self, requests: Iterable[EditRequest]) -> Iterator[tuple[View, EditResult]]:
        assert self.model
        for tasks in self.model.batches(map(self.model.task, requests)):
            kept = self._cached(tasks)
            for number, task in enumerate(tasks):
                made = under(str(number), kept)
                yield task.view, EditResult(made["image"] / 255, made["detail"] / 255)

    def _cached(self, tasks: list[SamplingTask]) -> Tensors:
        """The first view is always made afresh, as only that can tell which model this is."""
        model = self.model
        assert model

        def build() -> Tensors:
            kept: Tensors = {}
            for number, made in enumerate(model(tasks)):
                assert made.detail is not None
                both = {"image": to_bytes(made.image), "detail": to_bytes(made.detail)}
                kept |= prefixed(str(number), both)
            return kept

        first = None
        if not model.fingerprint:
            start, first = time.monotonic(), build()
            self._forecast(time.monotonic() - start)
        key = digest("edit", model.fingerprint, self.settings, model.seed, *(t.key for t in tasks))
        found = self.host.store.find(key)
        if found is None:
            self.host.store.put(key, found := first or build())
        return {name: value.to(self.host.pixel_device) for name, value in found.items()}

    def _forecast(self, seconds: float) -> None:
        steps = (s for s in self.plan.steps if not (s.is_covered and self._may_copy(s)))
        if (left := sum(map(self._is_modelled, steps)) - 1) > 0:
            self.host.progress.forecast(
                f"Views left for the model to edit: {left}. "
                f"That will take about {max(left * seconds / 60, 1):.0f} min."
            )

    def _keep(self, index: int, made: EditResult) -> None:
        detail = {} if made.detail is None else {"detail": to_bytes(made.detail)}
        self.edited[index] = self.views[index].with_edit(made.image, made.unseen, self._scratch)
        self._details[index] = self._scratch.keep(detail)
        self._keys[index] = digest(self.views[index].key, self.edited[index].key, *detail.values())
        self.host.progress.update("Editing", len(self.edited), len(self.views))
        self.host.progress.preview(made.image)

    def _weighted(self, index: int) -> View:
        anchor = self.plan.anchors.get(index) if self.matches else None
        return self._confirmations.weighted(index, self.edited[index], anchor)

    def _request(self, step: Step) -> EditRequest:
        view, matches = self.views[step.view], self.matches
        if matches is None or not step.neighbours:
            return EditRequest(view, [], step.is_key)
        found = [(self.views[n].pixels(), matches.between(step.view, n)) for n in step.neighbours]
        if matches.matcher.sees_pictures:
            matches.matcher.release()  # it loaded again if the cache had lost a match
        if (draft := self._draft(step)) is not None:
            drafted = view.with_image(draft, self._scratch)
            found = [
                (None, _between_edits(self._edit_matcher.match(drafted, self.edited[n]), match))
                for n, (_, match) in zip(step.neighbours, found, strict=True)
            ]
        neighbours = []
        for other, (photo, match) in zip(step.neighbours, found, strict=True):
            self._confirmations.add(step.view, other, match)
            stored = self._details[other]()
            detail = stored["detail"] / 255 if stored else None
            key = digest(self._keys[other], matches.key(step.view, other))
            neighbours.append(Neighbour(photo, self.edited[other].pixels(), match, detail, key))
        return EditRequest(view, neighbours, step.is_key, draft)

    def _draft(self, step: Step) -> Tensor | None:  # [3, H, W]
        """The view as it is edited alone, if the matches are to come from that."""
        if self.settings.reshape and self.drafts:
            return fitted(self.drafts[step.view], self.views[step.view])[0]
        if self.settings.reshape and self._is_modelled(step):
            return next(self._from_model([EditRequest(self.views[step.view], [], True)]))[1].image
        return None

    @cached_property
    def _edit_matcher(self) -> Matcher:
        assert self.matches
        return (
            self.matches.matcher if self.matches.matcher.sees_pictures else FlowMatcher(self.host)
        )


def _between_edits(of_edits: Match, of_photos: Match) -> Match:
    """Edits that differ in texture have few matches of their own. There, the photos' serve."""
    is_found = of_edits.confidence > 0
    is_far = box_blur(is_found[None].float(), CELL)[0] == 0
    return Match(
        of_edits.warp_ab.where(is_found[..., None], of_photos.warp_ab),
        of_edits.confidence.maximum(is_far * of_photos.confidence),
    )
