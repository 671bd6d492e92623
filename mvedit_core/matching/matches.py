"""The matches of a set of views, cached on disk by content."""

from dataclasses import dataclass

import numpy as np
import torch

from ..capture.camera import separations, spread_order
from ..capture.views import Views
from ..host import Host
from ..progress import Progress
from ..store import Store, digest
from . import graph
from .graph import NEIGHBOURS, Step
from .match import Match, Matcher


@dataclass(frozen=True, eq=False)
class Matches:
    views: Views
    overlap: np.ndarray  # [N, N]: the share of view a that view b sees; 0 if not shortlisted
    order: np.ndarray  # [N]: from coarse to fine
    keys: np.ndarray  # [K]
    matcher: Matcher
    store: Store

    def key(self, a: int, b: int) -> str:
        return digest("match", self.matcher.key, self.views[a].key, self.views[b].key)

    def between(self, a: int, b: int) -> Match:
        pair = self.views[a], self.views[b]
        return Match.unpack(
            self.store.get(self.key(a, b), lambda: self.matcher.match(*pair).packed())
        )

    def plan(self, neighbours: int = NEIGHBOURS, with_keys: bool = True) -> list[Step]:
        if with_keys:
            return graph.keys_first(self.overlap, self.order, self.keys, neighbours)
        return graph.chain(self.overlap, neighbours)

    def prepare(self, steps: list[Step], progress: Progress) -> None:
        """Put all the matches that the steps need on disk, and unload the matcher."""
        pairs = sorted((step.view, other) for step in steps for other in step.neighbours)
        try:
            for a, b in progress.track("Matching", pairs):
                self.between(a, b)
        finally:
            self.matcher.release()


def match_views(views: Views, matcher: Matcher, host: Host) -> Matches:
    """Estimate the overlap of shortlisted pairs, then match densely those that editing needs."""
    overlap = np.zeros((len(views), len(views)), np.float32)

    def measure(a: int, b: int) -> None:
        pair = (views[a], views[b])
        overlap[a, b], overlap[b, a] = host.store.get(
            digest("overlap", matcher.key, views[a].key, views[b].key),
            lambda: {
                "shares": torch.tensor([matcher.overlap(*pair), matcher.overlap(*pair[::-1])])
            },
        )["shares"].tolist()

    try:
        distances = separations(views.cameras)
        tried = graph.shortlist(distances, order := spread_order(distances))
        for pair in host.progress.track("Measuring overlap", sorted(tried)):
            measure(*pair)
        more = graph.pairs_with_keys(distances, keys := graph.choose_keys(overlap, order)) - tried
        for pair in host.progress.track("Linking key views", sorted(more)):
            measure(*pair)
        matches = Matches(views, overlap, order, keys, matcher, host.store)
        matches.prepare(matches.plan(), host.progress)
    finally:
        matcher.release()
    return matches
