"""Anchors, harmonizing, trying seeds, re-rolling, and edits that change shapes."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from scenes import agreement, repainted, share_painted, truly_painted

from mvedit_core.capture.edits import with_edits
from mvedit_core.capture.views import Views
from mvedit_core.editing import edit_views, harmonize_views
from mvedit_core.editing.coverage import coverage
from mvedit_core.editing.trying import try_seeds
from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.evaluation import edit_metrics
from mvedit_core.garden.scene import exact_depth, garden_views
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.imaging.operations import dilated, pixel_centres, psnr
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.matching.flow import FlowMatcher
from mvedit_core.matching.match_set import match_views

PROMPT, OFF = "splash it with paint", GuidanceSettings(mode="off")
MAGENTA = torch.tensor([1.0, 0, 1])[:, None, None]


@pytest.fixture(scope="module")
def sampler(shared_host):
    return load_sampler("practice", PROMPT, shared_host)


@pytest.fixture(scope="module")
def alone(garden, sampler, shared_host):
    return edit_views(garden, None, sampler, shared_host, OFF)


@pytest.mark.parametrize("depth", ["exact", "the splat's"])
def test_a_stroke_lands_within_a_pixel_and_never_on_what_hides_it(
    garden, garden_matches, host, depth
):
    """A splat's depth is a little off at outlines, which may cost one pixel in a hundred."""
    stroke = torch.zeros(1, 96, 128)
    stroke[:, 70:75, 28:52] = 1  # on the paving in front of the cottage
    anchor = with_edits(garden.subset([0]), [garden[0].image().lerp(MAGENTA, stroke)], host)
    exact = [replace(view, depth=partial(dict, depth=exact_depth(view.camera))) for view in garden]
    matches = (
        match_by_depth(Views(tuple(exact)), None, host) if depth == "exact" else garden_matches
    )
    edited = edit_views(garden, matches, None, host, anchors=anchor)
    assert torch.equal(edited[0].image(), anchor[0].image())
    painted = stray = hidden = 0
    for photo, edit in zip(garden, edited, strict=True):
        truth = truly_painted(stroke, garden[0].camera, photo.camera)
        landed = (share_painted(photo, edit, MAGENTA) > 0.5).float()
        assert dilated(landed, 1)[dilated(1 - truth, 1) == 0].all(), photo.name
        painted, stray = painted + landed.sum(), stray + (landed * (1 - dilated(truth, 1))).sum()
        hidden += not (truth.any() or landed.any())
    assert stray <= (0 if depth == "exact" else 0.01 * painted)
    assert painted > 600
    assert hidden >= 2


def test_the_report_names_what_no_anchor_sees_and_painting_that_helps(
    garden, garden_matches, alone, host
):
    def unseen(numbers):
        edited = edit_views(garden, garden_matches, None, host, anchors=alone.subset(numbers))
        return edited, coverage(edited, garden_matches)

    edited, first = unseen([0])
    (best,) = garden.numbers_of(first["paint_next"])
    assert 5 <= best <= 11  # the far side
    assert first["unseen"][garden[0].name] == 0
    assert sum(unseen([0, best])[1]["unseen"].values()) < 0.6 * sum(first["unseen"].values())
    assert edit_metrics(garden.subset([best]), edited.subset([best]))["strength"] > 0.05


def test_anchors_stay_and_a_model_follows_them(garden, garden_matches, sampler, host):
    anchors = repainted(garden.subset([3]), host, lambda view: view.image().flip(0))
    edited = edit_views(garden, garden_matches, sampler, host, anchors=anchors)
    assert torch.equal(edited[3].image(), anchors[0].image())
    assert agreement([edited.subset([2, 3, 4])], garden.subset([2, 3, 4]))[0] > 20
    with pytest.raises(MVEditError, match="not an edit of any"):
        edit_views(garden, garden_matches, None, host, anchors=garden_views(host, 3, 32))
    with pytest.raises(MVEditError, match="No edit was given"):
        edit_views(garden, garden_matches, None, host)


def test_harmonizing_makes_edits_agree_and_keeps_their_texture(garden, garden_matches, alone, host):
    whole, half = (
        harmonize_views(garden, garden_matches, drafts, host)
        for drafts in (alone, alone.subset([0, 3, 6, 9, 12]))
    )
    before, *after = agreement([alone, whole, half], garden)
    assert min(after) > before + 6
    theirs, ours = edit_metrics(garden, alone), edit_metrics(garden, whole)
    assert all(ours[name] > 0.8 * theirs[name] for name in ours), (ours, theirs)


def test_a_try_is_what_the_job_starts_from_and_a_reroll_keeps_the_rest(
    garden, garden_matches, sampler, host
):
    tries = try_seeds(garden, garden_matches, sampler, host, GuidanceSettings(), range(4, 7))
    assert len({view.key for view in tries}) == 3
    edited, first = (
        edit_views(garden, garden_matches, sampler, host, seed=5),
        garden_matches.plan()[0].view,
    )
    assert torch.equal(edited[first].image(), tries[1].image())
    again = edit_views(
        garden, garden_matches, sampler, host, seed=6, anchors=edited.without([2, 9])
    )
    changed = [n for n in range(16) if not torch.equal(again[n].image(), edited[n].image())]
    assert changed == [2, 9]


def test_a_first_view_that_hides_the_model_does_not_bring_back_another_prompt(garden, host):
    scratch, views = host.scratch(), garden.subset([0, 1, 2])
    items = (
        views[0].with_selection(torch.zeros(1, 96, 128), scratch),
        *views.items[1:],
    )
    snowy, mossy = (
        edit_views(type(views)(items), None, load_sampler("practice", prompt, host), host, OFF)
        for prompt in ("make it snowy", "cover it in moss")
    )
    assert all(psnr((snowy[n].image() - mossy[n].image()) ** 2) < 20 for n in (1, 2))


def test_a_new_shape_gets_one_look_only_from_the_edited_pair(host):
    """The editor hangs a chequered ball in the air, in a tint that depends on the seed."""
    views, centre = garden_views(host, 36, 192).subset([0, 1]), torch.tensor([0.6, -3.2, -2.4])

    def ball(camera):
        offsets = pixel_centres(192, 144) - camera.project(centre)[0]
        cells = (offsets / 5 + 5).long().clamp(0, 9)
        pattern = torch.rand(10, 10, generator=torch.Generator().manual_seed(0))[
            cells[..., 0], cells[..., 1]
        ]
        return (offsets.norm(dim=-1) < 22)[None].float(), pattern

    def run(images, seeds, guide, start, fraction, batched):
        view = min(views, key=lambda view: (view.image() - images[0]).abs().mean())
        (inside, pattern), tint = (
            ball(view.camera),
            0.3 * torch.tensor([views.items.index(view), 0, 1 - views.items.index(view)]),
        )
        return guide(lambda x, sigma: images.lerp(0.7 * pattern + tint[:, None, None], inside))(
            images, 1.0
        )

    vae = SimpleNamespace(multiple=1, encode=lambda image: image[None], decode=lambda x: x[0])
    editor, matches = (
        SimpleNamespace(vae=vae, size=192, sample=run),
        match_views(views, FlowMatcher(host), host),
    )
    errors = []
    for reshape in (False, True):
        edited = edit_views(views, matches, editor, host, GuidanceSettings(reshape=reshape))
        a, b = (view.camera.project(centre)[0].round().long() for view in views)
        patches = [
            view.image()[:, y - 12 : y + 12, x - 12 : x + 12]
            for view, (x, y) in zip(edited, (a, b), strict=True)
        ]
        errors.append(float((patches[0] - patches[1]).abs().mean()))
    assert errors[1] < 0.5 * errors[0], errors
