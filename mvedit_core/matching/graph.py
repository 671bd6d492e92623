"""The overlap graph: which pairs to try, and the order in which to edit."""

from dataclasses import dataclass

import numpy as np

from ..capture.camera import Camera, separations

NEIGHBOURS = 2  # the paper's
# A view's candidates are its nearest viewpoint, its second nearest and so on. The far ones link
# separate passes around the scene.
_RANKS = (1, 2, 3, 5, 8, 13)
_MIN_OVERLAP = 0.02


def shortlist(cameras: list[Camera]) -> list[tuple[int, int]]:
    """At most seven pairs a view, which leave no group of views unconnected."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    distances = separations(cameras) + 1e-6  # scipy reads 0 as "no edge"
    np.fill_diagonal(distances, 0)
    nearest = distances.argsort(1, kind="stable")[:, [r for r in _RANKS if r < len(cameras)]]
    pairs = [(a, b) for a, row in enumerate(nearest) for b in row]
    pairs += zip(*minimum_spanning_tree(distances).nonzero(), strict=True)
    return sorted({(int(min(pair)), int(max(pair))) for pair in pairs})


@dataclass(frozen=True)
class Step:
    view: int
    neighbours: tuple[int, ...]  # edited earlier; the best first


def plan(overlap: np.ndarray, neighbours: int = NEIGHBOURS) -> list[Step]:  # [N, N]
    """The edit order. `overlap[a, b]` is the share of view a that view b sees.

    Next always comes the view that an edited one covers best.
    """
    edited = np.zeros(len(overlap), bool)
    covered = np.zeros(len(overlap))
    steps = []
    while not edited.all():
        waiting = np.flatnonzero(~edited)
        if covered[waiting].max() >= _MIN_OVERLAP:
            view = waiting[covered[waiting].argmax()]
        else:  # a new start: the view that shows most of the others
            view = waiting[overlap[:, waiting].sum(0).argmax()]
        shares = overlap[view] * edited
        best = np.argsort(-shares, kind="stable")[:neighbours]
        steps.append(Step(int(view), tuple(best[shares[best] >= _MIN_OVERLAP].tolist())))
        edited[view] = True
        covered = np.maximum(covered, overlap[:, view])
    return steps
