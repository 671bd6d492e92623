"""The matches of a set of views, cached on disk by content."""

from dataclasses import dataclass

import numpy as np
import torch

from ..capture.camera import spread_order
from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..runtime.cache import Store, digest
from ..runtime.progress import Progress
from . import graph
from .graph import NEIGHBOURS, Step
from .warp import Match, Matcher


@dataclass(frozen=True, eq=False)
class Matches:
    views: Views
    overlap: np.ndarray  # [N, N]: the share of view a that view b sees; 0 if not shortlisted
    order: np.ndarray  # [N]: from coarse to fine
    keys: np.ndarray  # [K]
    matcher: Matcher
    store: Store
    anchors: tuple[int, ...] = ()  # keys that are finished, and so in no plan

    def key(self, a: int, b: int) -> str:
        return digest("match", self.matcher.key, self.views[a].key, self.views[b].key)

    def between(self, a: int, b: int) -> Match:
        pair = self.views[a], self.views[b]
        return Match.unpack(
            self.store.get(self.key(a, b), lambda: self.matcher.match(*pair).packed())
        )

    def partner(self, index: int) -> int | None:
        """The view that sees most of this one."""
        return int(self.overlap[index].argmax()) if self.overlap[index].any() else None

    def require_for(self, views: Views) -> None:
        """They serve the views that they were made from, and edits of those."""
        ours, theirs = ([(view.stem, view.camera.key) for view in v] for v in (self.views, views))
        if ours != theirs:
            raise MVEditError("The matches were made for other views. Match the unedited photos.")

    def plan(self, neighbours: int = NEIGHBOURS, with_keys: bool = True) -> list[Step]:
        if with_keys:
            return graph.keys_first(self.overlap, self.order, self.keys, neighbours, self.anchors)
        return graph.chain(self.overlap, neighbours, self.anchors)

    def prepare(self, steps: list[Step], progress: Progress) -> None:
        """Put all the matches that the steps need on disk, and unload the matcher."""
        pairs = sorted((step.view, other) for step in steps for other in step.neighbours)
        try:
            for a, b in progress.track("Matching", pairs):
                if not self.store.has(self.key(a, b)):
                    self.between(a, b)
        finally:
            self.matcher.release()


def match_views(
    views: Views,
    matcher: Matcher,
    host: Host,
    anchors: tuple[int, ...] = (),
    more_keys: bool = True,  # False where there is no model to edit them
) -> Matches:
    """Estimate the overlap of shortlisted pairs, then match densely those that editing needs."""
    overlap = np.zeros((len(views), len(views)), np.float32)

    def measure(a: int, b: int) -> None:
        if a in anchors and b in anchors:
            return
        pair = (views[a], views[b])
        overlap[a, b], overlap[b, a] = host.store.get(
            digest("overlap", matcher.key, views[a].key, views[b].key),
            lambda: {
                "shares": torch.tensor([matcher.overlap(*pair), matcher.overlap(*pair[::-1])])
            },
        )["shares"].tolist()

    try:
        distances = views.separations
        tried = graph.shortlist(distances, order := spread_order(distances, anchors))
        for pair in host.progress.track("Measuring overlap", sorted(tried)):
            measure(*pair)
        keys = graph.choose_keys(overlap, order) if more_keys else np.array(anchors)
        more = graph.pairs_with_keys(distances, keys) - tried
        for pair in host.progress.track("Linking key views", sorted(more)):
            measure(*pair)
        if not more_keys:  # outward from the anchors, so that each view can pass them on
            order = np.array([*anchors, *(s.view for s in graph.chain(overlap, 1, anchors))])
        matches = Matches(views, overlap, order, keys, matcher, host.store, anchors)
        matches.prepare(matches.plan(), host.progress)
    finally:
        matcher.release()
    return matches
