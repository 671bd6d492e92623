"""Training a splat on a few views, and on views made between them."""

from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor

from ..capture.views import Views
from ..host import Host
from ..matching.match_set import Matches
from ..splats.gaussians import Gaussians
from ..splats.training import train_splat
from .path import STEPS, camera_path, filled_views, in_path_order, located_views
from .triangulation import with_depth

# Frames made from the photos carry the errors of their depth. Given most of the steps, they make
# the splat worse than the photos alone do. Given a quarter, they make it better.
_PHOTO_STEPS_A_FRAME = 3


def mostly_photos(dense: Views, photos: int) -> Views:
    """`dense` has so many photos, then frames. The photos are repeated, to be trained on more."""
    sources, frames = dense.items[:photos], dense.items[photos:]
    repeats = max(1, _PHOTO_STEPS_A_FRAME * len(frames) // photos)
    return replace(dense, items=sources * repeats + frames)


def train_sparse(
    views: Views,
    matches: Matches | None,
    host: Host,
    steps: int | None = None,
    frames: Iterable[Tensor] | None = None,  # [3, h, w] each, from a video model
) -> Gaussians:
    """Without `frames`, the built-in filler makes the views in between."""
    if frames is None:
        dense = mostly_photos(filled_views(camera_path(views, matches, host), host), len(views))
    else:
        dense = located_views(in_path_order(with_depth(views, matches, host)), frames, host)
    return train_splat(dense, host, steps or STEPS)
