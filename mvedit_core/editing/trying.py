"""Trying a few seeds on one view, before the whole job."""

from dataclasses import replace

import torch

from ..capture.views import Views
from ..errors import MVEditError
from ..guidance.sampling import Editor
from ..guidance.settings import GuidanceSettings
from ..host import Host
from ..matching.match_set import Matches
from .model_pass import ModelPass
from .plan import plan_edit
from .request import EditRequest, has_anything_wanted


@torch.no_grad()
def try_seeds(
    views: Views,
    matches: Matches | None,
    sampler: Editor,
    host: Host,
    settings: GuidanceSettings,
    seeds: range,
) -> Views:
    """The first key view, once for each seed. It is what a job with that seed starts from."""
    steps = plan_edit(views, matches, host, settings).steps
    view = next((views[step.view] for step in steps if has_anything_wanted(views[step.view])), None)
    if view is None:
        raise MVEditError("The masks select nothing. They must be white on what is to be edited.")
    scratch, tries = host.scratch(), []
    for seed in host.progress.track("Trying seeds", seeds):
        model = ModelPass(sampler, host, settings, seed)
        (made,) = model([model.task(EditRequest(view, [], is_key=True))])
        tries.append(view.with_edit(made.image, None, scratch))
        host.progress.preview(made.image)
    photos = replace(views, items=(view,) * len(tries))
    return replace(views, items=tuple(tries), unedited=photos, edit=None)
