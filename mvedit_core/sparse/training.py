"""Training a splat on a few views, and on views made between them."""

from collections.abc import Iterable

from torch import Tensor

from ..capture.views import Views
from ..host import Host
from ..matching.match_set import Matches
from ..splats.gaussians import Gaussians
from ..splats.training import train_splat
from .path import STEPS, camera_path, filled_views, in_path_order, located_views
from .triangulation import with_depth


def train_sparse(
    views: Views,
    matches: Matches | None,
    host: Host,
    steps: int | None = None,
    frames: Iterable[Tensor] | None = None,  # [3, h, w] each, from a video model
) -> Gaussians:
    """Without `frames`, the built-in filler makes the views in between."""
    if frames is None:
        dense = filled_views(camera_path(views, matches, host), host)
    else:
        dense = located_views(in_path_order(with_depth(views, matches, host)), frames, host)
    return train_splat(dense, host, steps or STEPS)
