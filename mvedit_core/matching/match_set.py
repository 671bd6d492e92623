"""The matches of a set of views, and the plan by which they are edited."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from ..capture.camera import spread_order
from ..capture.views import View, Views
from ..errors import MVEditError
from ..host import Host
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from ..runtime.progress import Progress
from . import graph
from .covering import Coverage
from .geometry import Geometry, Visibility
from .graph import NEIGHBOURS, Step
from .matcher import Matcher
from .warp import Match

_CANDIDATES, _VIEWS_A_CANDIDATE = 96, 8  # the least number of possible keys, and how it grows


@dataclass(frozen=True, eq=False)
class Matches:
    views: Views
    overlap: np.ndarray  # [N, N]: the share of view a that view b sees; 0 if they were not compared
    order: np.ndarray  # [N]: from coarse to fine
    keys: np.ndarray  # [K]
    matcher: Matcher
    host: Host
    anchors: tuple[int, ...] = ()  # keys that are finished, and so in no plan
    coverage: Coverage | None = None  # if it is known, it makes the plan

    def key(self, a: int, b: int) -> str:
        return digest("match", self.matcher.key, self.views[a].key, self.views[b].key)

    def between(self, a: int, b: int) -> Match:
        return Match.unpack(
            self._packed(a, b, partial(self.matcher.match, self.views[a], self.views[b]))
        )

    def _packed(self, a: int, b: int, find: Callable[[], Match]) -> Tensors:
        return self.host.cached(self.key(a, b), lambda: find().packed(), self._is_saved)

    @property
    def _is_saved(self) -> bool:
        return self.matcher.sees_pictures or self.host.saves_cheap_work

    def partner(self, index: int) -> int | None:
        """The view that sees most of this one."""
        return int(self.overlap[index].argmax()) if self.overlap[index].any() else None

    def require_for(self, views: Views) -> None:
        """They serve the views that they were made from, and edits of those."""
        ours, theirs = ([(view.stem, view.camera.key) for view in v] for v in (self.views, views))
        if ours != theirs:
            raise MVEditError("The matches were made for other views. Match the unedited photos.")

    def plan(
        self,
        neighbours: int = NEIGHBOURS,
        with_keys: bool = True,
        wanted: np.ndarray | None = None,  # [N, cells] bool: what is to be edited; by default all
    ) -> list[Step]:
        if not with_keys:
            return graph.chain(self.overlap, neighbours, self.anchors)
        if self.coverage:
            return self.coverage.plan(self.overlap, self.order, self.keys, 2 * neighbours, wanted)
        return graph.keys_first(self.overlap, self.order, self.keys, neighbours, self.anchors)

    def prepare(self, steps: list[Step], progress: Progress) -> None:
        """Save all the matches that the steps need, and unload the matcher.

        Matches that are not worth saving are left until they are used.
        """
        try:
            for step in progress.track("Matching", steps if self._is_saved else ()):
                a, has = step.view, self.host.store.has
                missing = [b for b in step.neighbours if not has(self.key(a, b))]
                found = self.matcher.match_all(self.views[a], [self.views[b] for b in missing])
                for b, match in zip(missing, found, strict=True):
                    self._packed(a, b, lambda match=match: match)
        finally:
            self.matcher.release()


def match_views(
    views: Views,
    matcher: Matcher,
    host: Host,
    anchors: tuple[int, ...] = (),
    more_keys: bool = True,  # False where there is no model to edit them
) -> Matches:
    """Find how the views overlap, then match densely the pairs that editing needs."""
    order, coverage = spread_order(views.separations, anchors), None
    tried = graph.shortlist(views.separations, order)
    try:
        if matcher.geometry:
            overlap, coverage = _by_geometry(views, matcher.geometry, order, tried, host)
            coverage = None if anchors else coverage
        else:
            overlap = np.zeros((len(views), len(views)), np.float32)
            _measure(overlap, tried, views, matcher, anchors, host, "Measuring overlap")
        if not more_keys:
            keys = np.array(anchors)
        else:
            keys = coverage.keys() if coverage else graph.choose_keys(overlap, order)
        if not matcher.geometry:
            more = graph.pairs_with_keys(views.separations, keys) - tried
            _measure(overlap, more, views, matcher, anchors, host, "Linking key views")
        if not more_keys:  # outward from the anchors, so that each view can pass them on
            order = np.array([*anchors, *(s.view for s in graph.chain(overlap, 1, anchors))])
        matches = Matches(views, overlap, order, keys, matcher, host, anchors, coverage)
        matches.prepare(matches.plan(), host.progress)
    finally:
        matcher.release()
    return matches


def _measure(
    overlap: np.ndarray,  # [N, N], to fill in
    pairs: graph.Pairs,
    views: Views,
    matcher: Matcher,
    anchors: tuple[int, ...],
    host: Host,
    stage: str,
) -> None:
    def shares(a: View, b: View) -> Tensors:
        return {"shares": torch.tensor([matcher.overlap(a, b), matcher.overlap(b, a)])}

    for a, b in host.progress.track(stage, sorted(pairs)):
        if not (a in anchors and b in anchors):
            key = digest("overlap", matcher.key, views[a].key, views[b].key)
            found = host.store.get(key, partial(shares, views[a], views[b]))
            overlap[a, b], overlap[b, a] = found["shares"].tolist()


def _by_geometry(
    views: Views,
    geometry: Geometry,
    order: np.ndarray,  # [N]
    pairs: graph.Pairs,
    host: Host,
) -> tuple[np.ndarray, Coverage]:  # the overlap, [N, N]
    """Each view is compared with the possible keys, and with its partners in `pairs`."""
    visibility = Visibility(geometry, views, host)
    candidates = order[: max(_CANDIDATES, len(views) // _VIEWS_A_CANDIDATE)]
    overlap, is_pair = np.zeros((2, len(views), len(views)), np.float32)
    for a, b in pairs:
        is_pair[a, b] = is_pair[b, a] = 1
    sharp, solid = [], []
    for view in host.progress.track("Measuring overlap", range(len(views))):
        others = np.concatenate([candidates, np.flatnonzero(is_pair[view])])
        sees, sees_sharply = (x.cpu().numpy() for x in visibility.compare(view, others))
        solid.append(visibility.is_solid(view).cpu().numpy())
        sharp.append(sees_sharply[: len(candidates)] | (candidates == view)[:, None])
        # Of what has a depth, which for an object is a small part of the image.
        overlap[view, others] = (sees & solid[-1]).sum(1) / max(1, solid[-1].sum())
    np.fill_diagonal(overlap, 0)
    has_sky = np.array([not view.has_layer("alpha") for view in views])
    cells = np.array(solid)
    return overlap, Coverage(candidates, np.array(sharp), cells, cells | has_sky[:, None])
