"""Editing all the views, with a model, with anchors, or with both."""

import torch

from ..capture.views import Views
from ..guidance.sampling import Editor, PerView
from ..guidance.settings import GuidanceSettings
from ..host import Host
from ..matching.match_set import Matches
from .loop import Loop
from .model_pass import ModelPass
from .paint import paint_in, with_paint_selected
from .plan import plan_edit


@torch.no_grad()
def edit_views(
    views: Views,
    matches: Matches | None,
    sampler: Editor | None,
    host: Host,
    settings: GuidanceSettings | None = None,
    seed: int = 0,
    anchors: Views | None = None,
) -> Views:
    """Edit every view, guided by the neighbours edited before it. `off` needs no matches.

    `anchors` are finished views. With them, the sampler may be None: the rest then only follow.
    """
    settings = settings or GuidanceSettings()
    edits_all = sampler is not None and (
        not isinstance(sampler, PerView) or all(sampler.key(view) is not None for view in views)
    )
    matches = None if settings.is_off and edits_all else matches
    paint = paint_in(views, anchors) if anchors and sampler is None else None
    plan = plan_edit(views, matches, host, settings, paint or anchors, sampler is not None)
    model = None if sampler is None else ModelPass(sampler, host, settings, seed)
    edited = Loop(plan, host, settings, model, is_paint=bool(paint)).run()
    return with_paint_selected(edited, views, paint, host) if paint else edited
