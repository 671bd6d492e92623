"""The matches of a set of views, cached on disk by content."""

from dataclasses import dataclass

import numpy as np
import torch

from ..capture.views import Views
from ..host import Host
from ..progress import Progress
from ..store import Store, digest
from .graph import NEIGHBOURS, Step, plan, shortlist
from .match import Match, Matcher


@dataclass(frozen=True, eq=False)
class Matches:
    views: Views
    overlap: np.ndarray  # [N, N]: the share of view a that view b sees; 0 if not shortlisted
    matcher: Matcher
    store: Store

    def key(self, a: int, b: int) -> str:
        return digest("match", self.matcher.key, self.views[a].key, self.views[b].key)

    def between(self, a: int, b: int) -> Match:
        pair = self.views[a], self.views[b]
        return Match.unpack(
            self.store.get(self.key(a, b), lambda: self.matcher.match(*pair).packed())
        )

    def prepare(self, progress: Progress, neighbours: int = NEIGHBOURS) -> list[Step]:
        """The edit order, with all the matches that it needs on disk and the matcher unloaded."""
        steps = plan(self.overlap, neighbours)
        pairs = sorted((step.view, other) for step in steps for other in step.neighbours)
        try:
            for a, b in progress.track("Matching", pairs):
                self.between(a, b)
        finally:
            self.matcher.release()
        return steps


def match_views(views: Views, matcher: Matcher, host: Host) -> Matches:
    """Estimate the overlap of shortlisted pairs, then match densely those that editing needs."""

    def both_ways(a: int, b: int) -> list[float]:
        pair = (views[a], views[b])
        return host.store.get(
            digest("overlap", matcher.key, views[a].key, views[b].key),
            lambda: {
                "shares": torch.tensor([matcher.overlap(*pair), matcher.overlap(*pair[::-1])])
            },
        )["shares"].tolist()

    overlap = np.zeros((len(views), len(views)), np.float32)
    try:
        for a, b in host.progress.track("Measuring overlap", shortlist(views.cameras)):
            overlap[a, b], overlap[b, a] = both_ways(a, b)
        matches = Matches(views, overlap, matcher, host.store)
        matches.prepare(host.progress)
    finally:
        matcher.release()
    return matches
