"""Making views agree that were edited one by one, with no model."""

from dataclasses import replace

import torch

from ..capture.views import Views
from ..guidance.consensus import best_seen
from ..guidance.settings import GuidanceSettings
from ..guidance.target import Neighbour
from ..host import Host
from ..matching.matches import Matches, match_views
from ..store import Scratch
from .loop import Loop, edit_views
from .orders import fitted, within_bounds
from .plan import plan_edit

_LEAD = 0.3  # of the first key view over the last
_RIVALS = 8


@torch.no_grad()
def harmonize_views(
    views: Views,
    matches: Matches,
    drafts: Views,
    host: Host,
    settings: GuidanceSettings | None = None,
    anchors: Views | None = None,
) -> Views:
    """Make `drafts`, edits of the views, agree. Views that have none follow the others."""
    settings = settings or GuidanceSettings()
    matches.require_for(views)
    if len(places := sorted(views.places_of(drafts) | views.places_of(anchors))) < len(views):
        some = match_views(matches.views.subset(places), matches.matcher, host)
        finished = harmonize_views(views.subset(places), some, drafts, host, settings, anchors)
        return edit_views(views, matches, None, host, settings, anchors=finished)
    if not (anchors or settings.reshape):
        anchors = _agreed_keys(views, matches, drafts, host, settings.consistency)
    plan = plan_edit(views, matches, host, settings, anchors)
    return Loop(plan, host, settings, None, views.places_of(drafts)).run()


def _agreed_keys(
    views: Views, matches: Matches, drafts: Views, host: Host, consistency: float
) -> Views:
    """All the drafts exist already, so no key need take a surface from one that sees it worse."""
    keys, given = matches.keys.tolist(), views.places_of(drafts)
    scratch, agreed = Scratch(host.temporary_folder), []
    for key in host.progress.track("Comparing key views", keys):
        view, shares = views[key], matches.overlap[key]
        rivals = sorted(
            (other for other in keys if shares[other] > 0.02), key=lambda n: -shares[n]
        )[:_RIVALS]
        others = []
        for other in rivals:
            theirs = fitted(given[other], views[other])
            others.append(
                Neighbour(
                    views[other].image(),
                    theirs["image"],
                    matches.between(key, other),
                    theirs["detail"],
                )
            )
        leads = [
            _LEAD * (keys.index(key) - keys.index(other)) / (len(keys) - 1) for other in rivals
        ]
        own = fitted(given[key], view)
        image = own["image"].lerp(best_seen(view.image(), own["image"], others, leads), consistency)
        agreed.append(
            view.with_layers(
                {"image": within_bounds(view, image), "unseen": 1 - own["detail"]}, scratch
            )
        )
    return replace(views, items=tuple(agreed), unedited=None)
