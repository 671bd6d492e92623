"""How much of each view the others see: by a matcher's estimates, or by geometry."""

from functools import partial

import numpy as np
import torch

from ..capture.views import View, Views
from ..host import Host
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from .covering import Coverage
from .geometry import Geometry, Visibility
from .graph import Pairs
from .matcher import Matcher

_CANDIDATES, _VIEWS_A_CANDIDATE = 96, 8  # the least number of possible keys, and how it grows


def measure_overlap(
    overlap: np.ndarray,  # [N, N], to fill in
    pairs: Pairs,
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


def overlap_by_geometry(
    views: Views,
    geometry: Geometry,
    order: np.ndarray,  # [N]
    pairs: Pairs,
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
