"""Which views are edited when, and from which neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from ..capture.views import View, Views
from ..errors import MVEditError
from ..guidance.settings import GuidanceSettings
from ..host import Host
from ..imaging.operations import area_resize
from ..matching.geometry import CELLS
from ..matching.graph import Step
from ..matching.match_set import Matches, match_views
from .request import wanted_in

_WAVE = 32  # enough that those which start late, and those which do not, both fill batches


@dataclass(frozen=True)
class Plan:
    views: Views
    matches: Matches | None
    anchors: dict[int, View]  # finished views, which stay as they are
    steps: list[Step]  # all the others

    @property
    def is_reroll(self) -> bool:
        """Views that are left out of a larger number of anchors were picked to be edited anew."""
        return len(self.steps) < len(self.anchors)

    def waves(self) -> Iterator[list[Step]]:
        """Views whose neighbours are all finished: the first alone, then keys, then the others."""
        waiting, done = list(self.steps), set(self.anchors)
        while waiting:
            is_key, most = waiting[0].is_key, 1 if len(waiting) == len(self.steps) else _WAVE
            ready = (s for s in waiting if s.is_key == is_key and done.issuperset(s.neighbours))
            yield (wave := list(islice(ready, most)))
            done.update(step.view for step in wave)
            waiting = [step for step in waiting if step.view not in done]


def plan_edit(
    views: Views,
    matches: Matches | None,
    host: Host,
    settings: GuidanceSettings,
    anchors: Views | None = None,
    has_model: bool = True,
) -> Plan:
    """Without matches, each view is edited alone, which only `off` allows."""
    given = views.places_of(anchors)
    if not (has_model or given):
        raise MVEditError("No edit was given. Give a model, or at least one anchor.")
    if matches is None:
        if not (settings.is_off and has_model):
            raise MVEditError(f'"{settings.mode}" guidance needs matches. Give them, or use "off".')
        rest = [index for index in range(len(views)) if index not in given]
        return Plan(views, None, given, [Step(index, (), is_key=False) for index in rest])
    matches.require_for(views)
    if given:
        matches = match_views(matches.views, matches.matcher, host, tuple(sorted(given)), has_model)
    steps = matches.plan(settings.neighbours, settings.mode != "paper", _selected_cells(views))
    matches.prepare(steps, host.progress)
    if settings.reshape:  # a new shape is in no photo, so no view can be taken from others alone
        steps = [replace(step, is_key=True, is_covered=False) for step in steps]
    return Plan(views, matches, given, steps)


def _selected_cells(views: Views) -> np.ndarray | None:  # [N, cells] bool
    if not any(view.has_layer("selection") for view in views):
        return None
    cells = [area_resize(wanted_in(view), CELLS, CELLS).flatten() for view in views]
    return (torch.stack(cells) > 0).cpu().numpy()
