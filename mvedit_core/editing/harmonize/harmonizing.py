"""Choosing, for each part of the scene, between the best view and the consensus."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...capture.record import EditRecord, ViewRecord
from ...capture.views import View, Views
from ...guidance.settings import GuidanceSettings
from ...host import Host, gradients
from ...matching.depth import splat_of
from ...matching.match_set import Matches
from ...splats.align.check import require_transform
from ...splats.gaussians import Gaussians
from ...splats.optim.refitting import Refitter
from ..request import fitted, within_bounds
from .best_views import from_best_views
from .consensus import Consensus
from .preferring import with_preferred
from .redrawn import Redrawn
from .texturing import Texture

_FEWEST_EDITS = 3  # fewer have no consensus
_NOTICEABLE = 0.005  # of what is edited. Less that is redrawn is not worth a consensus
_NEARLY_ALL = 0.9  # with more, the rest is not worth a second way of harmonizing


@torch.no_grad()
def harmonize_views(
    views: Views,
    matches: Matches,
    drafts: Views,
    host: Host,
    settings: GuidanceSettings | None = None,
    anchors: Views | None = None,
    *,
    splat: Gaussians | None = None,  # the unedited one; by default that of the depth matcher
    preferred: Mapping[str, Tensor] | None = None,  # by a view's name, [1, H, W]: what it decides
) -> Views:
    """Make `drafts`, edits of the views, agree. Views that have none follow the others.

    Where the edits kept the photos' shapes, each surface takes the edit that sees it best. Where
    they drew the scene anew, it takes their consensus, which needs a splat.
    """
    settings = settings or GuidanceSettings()
    matches.require_for(views)
    splat = splat_of(matches) if splat is None else splat
    given = _on_photos(views, views.places_of(drafts), host)
    edits = with_preferred(given, matches, preferred or {}, host)
    if splat is None or len(edits) < _FEWEST_EDITS or not settings.consistency:
        return from_best_views(views, matches, edits, host, settings, anchors)
    transform = require_transform(splat, views, host)
    with gradients():
        refitter = Refitter(splat.to("cpu"), edits.transformed(transform), host)
        redrawn = Redrawn(refitter, given.transformed(transform))
        if not settings.reshape and redrawn.share() < _NOTICEABLE:
            return from_best_views(views, matches, edits, host, settings, anchors)
        voters = _with_anchors(views, edits, anchors, matches, host).transformed(transform)
        consensus = Consensus(refitter, voters, refitter.geometry("auto", settings.reshape))
        if settings.reshape:  # a new shape had no Gaussians before
            redrawn = Redrawn(refitter, voters, consensus.splat)
    kept = None
    if redrawn.share() < _NEARLY_ALL or redrawn.has_gaps():
        rigid = replace(settings, reshape=False, consistency=1.0)
        kept = from_best_views(views, matches, edits, host, rigid, anchors)
    texture, scratch = Texture(consensus, voters), host.scratch()
    own, finished = views.places_of(edits), views.places_of(anchors)

    def harmonized(index: int) -> View:
        view = views[index]
        if index in finished:
            return view.with_edit(fitted(finished[index], view)[0], None, scratch)
        behind = kept[index] if kept else own.get(index, view)
        placed = replace(behind, camera=view.camera.transformed(transform))
        image = texture.image(placed)
        if kept:
            image = behind.pixels().lerp(image, redrawn.seen_by(placed.camera))
        if index in own:
            image = own[index].pixels().lerp(image, settings.consistency)
        host.progress.preview(image)
        return view.with_edit(within_bounds(view, image), None, scratch)

    items = tuple(map(harmonized, host.progress.track("Harmonizing", range(len(views)))))
    record = _record(views, matches, set(finished), texture.names, settings.reshape)
    return replace(views, items=items, unedited=views.unedited or views, edit=record)


def _on_photos(views: Views, edits: dict[int, View], host: Host) -> Views:
    """The edits at their views' size, with those views' selections and other layers."""
    scratch, photos, items = host.scratch(), views.subset(sorted(edits)), []
    for index in host.progress.track("Reading the edits", sorted(edits)):
        image, covered = fitted(edits[index], views[index])
        items.append(views[index].with_edit(image, None if covered.all() else 1 - covered, scratch))
    return replace(photos, items=tuple(items), unedited=photos, edit=None)


def _with_anchors(
    views: Views, edits: Views, anchors: Views | None, matches: Matches, host: Host
) -> Views:
    """An anchor is an edit that is preferred for all that it sees."""
    finished = views.places_of(anchors)
    if not finished:
        return edits
    everywhere = {views[index].name: torch.ones(1, 1, 1) for index in finished}
    both = _on_photos(views, views.places_of(edits) | finished, host)
    return with_preferred(both, matches, everywhere, host)


def _record(
    views: Views, matches: Matches, anchors: set[int], sources: set[str], reshaped: bool
) -> EditRecord:
    records = {}
    for index, view in enumerate(views):
        role = "anchor" if index in anchors else "key" if view.name in sources else "follower"
        partner = None if index in anchors else matches.partner(index)
        records[view.name] = ViewRecord(role, () if partner is None else (views[partner].name,))
    return EditRecord(agree=True, reshaped=reshaped, views=records)
