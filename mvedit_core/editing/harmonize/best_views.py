"""Harmonizing through the photos' matches: each surface keeps the edit that sees it best.

This is right where the edits kept the photos' shapes. It needs no splat and no cameras.
"""

from dataclasses import replace

from ...capture.record import EditRecord, ViewRecord
from ...capture.views import Views
from ...guidance.blending import best_seen
from ...guidance.settings import GuidanceSettings
from ...guidance.target import Neighbour
from ...host import Host
from ...imaging.displacement import registered
from ...matching.match_set import Matches, match_views
from ..loop import Loop
from ..plan import plan_edit
from ..request import fitted, within_bounds

_LEAD = 0.3  # of the first key view over the last
_RIVALS = 8
_LEAST_OVERLAP = 0.02  # of a key view. With less, another key is not worth matching


def from_best_views(
    views: Views,
    matches: Matches,
    drafts: Views,
    host: Host,
    settings: GuidanceSettings,
    anchors: Views | None,
) -> Views:
    """Make `drafts`, edits of the views, agree. Views that have none follow the others."""
    if len(places := sorted(views.places_of(drafts) | views.places_of(anchors))) < len(views):
        some = match_views(matches.views.subset(places), matches.matcher, host)
        finished = from_best_views(views.subset(places), some, drafts, host, settings, anchors)
        plan = plan_edit(views, matches, host, settings, finished, has_model=False)
        edited = Loop(plan, host, settings, None).run()
        return _with_records_of(finished, edited)
    # Drafts cost nothing, so there is no reason to have as few keys as cover the scene.
    matches, keys = matches.with_close_keys(), None
    if not (anchors or settings.reshape or settings.is_off):
        keys = _agreed_keys(views, matches, drafts, host, settings.consistency)
    plan = plan_edit(views, matches, host, settings, anchors or keys)
    edited = Loop(plan, host, settings, None, views.places_of(drafts)).run()
    return _with_records_of(keys, edited) if keys else edited


def _with_records_of(first: Views, edited: Views) -> Views:
    """Views that a first pass finished are anchors to the second, but not to the user."""
    assert first.edit
    assert edited.edit
    views = {**edited.edit.views, **first.edit.views}
    in_order = {name: views[name] for name in (*first.edit.views, *edited.edit.views)}
    return replace(edited, edit=replace(edited.edit, views=in_order))


def _agreed_keys(
    views: Views, matches: Matches, drafts: Views, host: Host, consistency: float
) -> Views:
    """All the drafts exist already, so no key need take a surface from one that sees it worse."""
    keys, given = matches.keys.tolist(), views.places_of(drafts)
    scratch, agreed = host.scratch(), []
    for key in host.progress.track("Aligning key views", keys):
        given[key] = given[key].with_image(
            registered(given[key].pixels(), views[key].pixels()), scratch
        )
    for key in host.progress.track("Comparing key views", keys):
        view, shares = views[key], matches.overlap[key]
        rivals = sorted(
            (other for other in keys if shares[other] > _LEAST_OVERLAP), key=lambda n: -shares[n]
        )[:_RIVALS]
        others = []
        for other in rivals:
            image, detail = fitted(given[other], views[other])
            match = matches.between(key, other)
            others.append(Neighbour(views[other].pixels(), image, match, detail))
        leads = [
            _LEAD * (keys.index(key) - keys.index(other)) / (len(keys) - 1) for other in rivals
        ]
        own, detail = fitted(given[key], view)
        image = own.lerp(best_seen(view.pixels(), own, others, leads), consistency)
        agreed.append(view.with_edit(within_bounds(view, image), 1 - detail, scratch))
    record = EditRecord(agree=True, views={view.name: ViewRecord("key") for view in agreed})
    return replace(views, items=tuple(agreed), unedited=None, edit=record)
