"""Giving the model the last word: it cleans renders of the edited splat, as in DGE."""

from dataclasses import replace

import torch

from ..capture.views import Views
from ..errors import MVEditError
from ..guidance.sampling import Editor
from ..guidance.settings import GuidanceSettings
from ..host import Host
from ..matching.match_set import Matches
from ..splats.align.check import aligned_to_splat
from ..splats.finetuning import finetune_splat
from ..splats.gaussians import Gaussians
from ..splats.optim.refitting import coverage_weight
from ..splats.render.rasterisers import render
from .harmonize.best_views import from_best_views
from .model_pass import ModelPass
from .request import EditRequest


def require_second_round(settings: GuidanceSettings) -> None:
    if settings.is_off or settings.seed_steps:
        raise MVEditError(
            "A second round needs guidance, and a model that runs in several steps. Turn the "
            "second round off, or turn guidance on."
        )


@torch.no_grad()
def second_round(
    edited: Views,  # from `edit_views`
    matches: Matches,
    splat: Gaussians,  # the unedited one
    editor: Editor,
    host: Host,
    settings: GuidanceSettings,
    seed: int,
) -> Views:
    """Fit the splat, edit its renders of the key views from low noise, and carry those to all."""
    require_second_round(settings)
    photos, record = edited.unedited, edited.edit
    assert photos
    assert record
    model, scratch = ModelPass(editor, host, settings, seed), host.scratch()
    roles = [record.views[view.name].role for view in edited]
    keys = [index for index in matches.keys.tolist() if roles[index] == "key"]
    if not (keys := keys or [index for index, role in enumerate(roles) if role == "key"]):
        raise MVEditError("The anchors cover the scene, so a second round has no view to clean.")
    cameras = aligned_to_splat(splat, edited, host).subset(keys).cameras
    canvases, cleaned = list(render(finetune_splat(splat, edited, host), cameras, host)), []
    for number in host.progress.track("Second round", range(len(keys))):
        view, (colour, alpha) = edited[keys[number]], canvases[number].split([3, 1])
        start = view.pixels().lerp(
            view.layers().on_background(colour, alpha), coverage_weight(alpha)
        )
        request = EditRequest(photos[keys[number]], [], is_key=True, start=start.clamp(0, 1))
        (made,) = model([model.task(request)])
        cleaned.append(view.with_edit(made.image, None, scratch))
        host.progress.preview(made.image)
    # The first round stands for the photos here, so it stays wherever no key view sees.
    drafts = replace(edited, items=tuple(cleaned), unedited=None)
    anchors = edited.subset([index for index, role in enumerate(roles) if role == "anchor"])
    rigid = replace(settings, mode="fast", reshape=False)
    result = from_best_views(edited, matches, drafts, host, rigid, anchors or None)
    return replace(result, edit=record)
