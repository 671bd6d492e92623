"""The matches of a set of views, and the plan by which they are edited."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ..capture.camera import spread_order
from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from ..runtime.progress import Progress
from . import graph
from .covering import Coverage
from .graph import NEIGHBOURS, Step
from .matcher import Matcher
from .overlap import measure_overlap, overlap_by_geometry
from .warp import Match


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
        find = partial(self.matcher.match, self.views[a], self.views[b])
        return Match.unpack(self._packed(a, b, find))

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

    def with_close_keys(self) -> "Matches":
        """Planned by overlap, so that each view has a key that sees most of it."""
        if self.coverage is None:
            return self
        return replace(self, keys=graph.choose_keys(self.overlap, self.order), coverage=None)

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
        missing = defaultdict(list)  # by the neighbour, as many views share each
        for a, b in ((step.view, b) for step in steps if self._is_saved for b in step.neighbours):
            if not self.host.store.has(self.key(a, b)):
                missing[b].append(a)
        pairs = [(a, b) for b, others in missing.items() for a in others]
        found = chain.from_iterable(
            self.matcher.match_all([self.views[a] for a in others], self.views[b])
            for b, others in missing.items()
        )
        try:
            for (a, b), match in zip(progress.track("Matching", pairs), found, strict=True):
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
            overlap, coverage = overlap_by_geometry(views, matcher.geometry, order, tried, host)
            coverage = None if anchors else coverage
        else:
            overlap = np.zeros((len(views), len(views)), np.float32)
            measure_overlap(overlap, tried, views, matcher, anchors, host, "Measuring overlap")
        if not more_keys:
            keys = np.array(anchors)
        else:
            keys = coverage.keys() if coverage else graph.choose_keys(overlap, order)
        if not matcher.geometry:
            more = graph.pairs_with_keys(views.separations, keys) - tried
            measure_overlap(overlap, more, views, matcher, anchors, host, "Linking key views")
        if not more_keys:  # outward from the anchors, so that each view can pass them on
            order = np.array([*anchors, *(s.view for s in graph.chain(overlap, 1, anchors))])
        matches = Matches(views, overlap, order, keys, matcher, host, anchors, coverage)
        matches.prepare(matches.plan(), host.progress)
    finally:
        matcher.release()
    return matches
