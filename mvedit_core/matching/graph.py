"""The overlap graph: which pairs to try, which views are keys, and the order in which to edit.

`overlap[a, b]` is the share of view a that view b sees, and 0 for a pair that was not tried.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

NEIGHBOURS = 2  # the paper's
_MIN_OVERLAP = 0.02
KEY_BELOW = 0.6  # a view is a key unless one that is earlier in the spread order sees this much
Pairs = set[tuple[int, int]]


@dataclass(frozen=True)
class Step:
    view: int
    neighbours: tuple[int, ...]  # edited earlier; the most confident first
    is_key: bool = True  # a key is always edited in full
    is_covered: bool = False  # its neighbours are expected to leave the model nothing to do


def _nearest(distances: np.ndarray, view: int, among: np.ndarray, count: int) -> Pairs:
    others = among[among != view]
    best = others[distances[view, others].argsort(kind="stable")[:count]]
    return {(min(view, int(other)), max(view, int(other))) for other in best}


def shortlist(distances: np.ndarray, order: np.ndarray) -> Pairs:  # [N, N], [N]
    """At most five pairs a view, which leave no group of views unconnected."""
    pairs: Pairs = set()
    for place, view in enumerate(order.tolist()):
        pairs |= _nearest(distances, view, order[:place], 3) | _nearest(distances, view, order, 2)
    return pairs


def choose_keys(overlap: np.ndarray, order: np.ndarray) -> np.ndarray:  # [N, N], [N] -> [K]
    """Views that together cover the scene."""
    seen = np.array([overlap[view, order[:at]].max(initial=0) for at, view in enumerate(order)])
    return order[seen < KEY_BELOW]


def pairs_with_keys(distances: np.ndarray, keys: np.ndarray) -> Pairs:  # [N, N], [K]
    """Each view with its nearest keys. A key tries more of them, so that an orbit closes."""
    counts = np.where(np.isin(np.arange(len(distances)), keys), 8, 3).tolist()
    return set().union(*(_nearest(distances, view, keys, n) for view, n in enumerate(counts)))


def _best(shares: np.ndarray, count: int) -> list[int]:  # [N]
    best = np.argsort(-shares, kind="stable")[:count]
    return best[shares[best] >= _MIN_OVERLAP].tolist()


def chain(
    overlap: np.ndarray,  # [N, N]
    neighbours: int = NEIGHBOURS,
    anchors: Sequence[int] = (),  # finished already
) -> list[Step]:
    """The order in which next always comes the view that an edited one covers best."""
    edited = np.isin(np.arange(len(overlap)), anchors)
    covered = overlap[:, edited].max(1, initial=0)
    steps = []
    while not edited.all():
        waiting = np.flatnonzero(~edited)
        if covered[waiting].max() >= _MIN_OVERLAP:
            view = waiting[covered[waiting].argmax()]
        else:  # a new start: the view that shows most of the others
            view = waiting[overlap[:, waiting].sum(0).argmax()]
        steps.append(Step(int(view), tuple(_best(overlap[view] * edited, neighbours))))
        edited[view] = True
        covered = np.maximum(covered, overlap[:, view])
    return steps


def keys_first(
    overlap: np.ndarray,  # [N, N]
    order: np.ndarray,  # [N]
    keys: np.ndarray,  # [K]
    neighbours: int = NEIGHBOURS,
    anchors: Sequence[int] = (),  # keys that are finished already
) -> list[Step]:
    """The keys as a chain, then the rest from coarse to fine.

    The rest take what they can straight from keys, since each warp blurs an edit and adds an error.
    """
    finished = np.flatnonzero(np.isin(keys, anchors)).tolist()
    links = chain(overlap[np.ix_(keys, keys)], 2 * neighbours, finished)
    steps = [Step(int(keys[s.view]), tuple(keys[list(s.neighbours)].tolist())) for s in links]
    is_key = np.isin(np.arange(len(overlap)), keys)
    followed = np.zeros(len(overlap), bool)
    for view in order[~is_key[order]].tolist():
        sources = (_best(overlap[view] * kind, neighbours) for kind in (is_key, followed))
        steps.append(Step(view, tuple(other for best in sources for other in best), is_key=False))
        followed[view] = True
    return steps
