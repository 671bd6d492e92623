"""Flow matches, completed through depth where there are only a few views."""

from contextlib import suppress
from dataclasses import replace

from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..matching.depth import match_by_depth
from ..matching.flow import FlowMatcher
from ..matching.match_set import Matches, match_views
from .path import MOST_VIEWS
from .triangulation import with_depth


def match_by_flow(views: Views, host: Host) -> Matches:
    """Flow leaves a band beside every outline, and few views cannot fill that from each other.

    Depth fills it. They are then all keys, so that each follows its nearest neighbour.
    """
    matches = match_views(views, FlowMatcher(host), host)
    if views.has_cameras and len(views) <= MOST_VIEWS:
        with suppress(MVEditError):  # views that show no depth can still be edited
            dense = match_by_depth(with_depth(views, matches, host), None, host)
            return replace(dense, keys=dense.order, coverage=None)
    return matches
