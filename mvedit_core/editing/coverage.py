"""What no anchor sees, and which view to paint next."""

from typing import Any

import numpy as np

from ..capture.views import Views
from ..matching.match_set import Matches

_WORTH_PAINTING = 0.02  # of a view


def coverage(edited: Views, matches: Matches) -> dict[str, Any]:
    """Each view's unseen share, and the best next anchor. Empty if no view had to follow others."""
    maps = (view.layers().unseen for view in edited)
    shares = np.array([np.nan if unseen is None else float(unseen.mean()) for unseen in maps])
    if np.isnan(shares).all():
        return {}
    shares = np.nan_to_num(shares)
    # A view is worth its own gap, the more so if the views around it have gaps too.
    around = matches.overlap.T @ shares / (matches.overlap.sum(0) + 1e-9)
    best = int((shares * (1 + around / (around.max() + 1e-9))).argmax())
    return {
        "unseen": {
            view.name: round(float(share), 4) for view, share in zip(edited, shares, strict=True)
        },
        "paint_next": edited[best].name if shares[best] >= _WORTH_PAINTING else None,
    }


def in_words(found: dict[str, Any]) -> str:
    if not found.get("paint_next"):
        return "The anchors see nearly everything."
    share = np.mean(list(found["unseen"].values()))
    return f"No anchor sees {share:.0%} of the views. Paint {found['paint_next']} next."
