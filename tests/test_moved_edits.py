"""Edits as real models make them: with moved outlines, or drawn anew in each view."""

from dataclasses import replace
from statistics import fmean

import pytest
import torch
from displaced_editor import DisplacedEditor, random_flow
from scenes import agreement, as_views, near, repainted

from mvedit_core.editing import edit_views, harmonize_views
from mvedit_core.editing.harmonize.preferring import parse_preferred
from mvedit_core.editing.second_round import second_round
from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import exact_depth
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.imaging.displacement import displaced, displacement, registered, shared_detail
from mvedit_core.imaging.operations import box_blur, gaussian_blur, psnr
from mvedit_core.matching.flow import FlowMatcher
from mvedit_core.matching.match_set import match_views
from mvedit_core.plan import JobSettings, plan_job
from mvedit_core.splats.finetuning import FinetuneSettings

PROMPT = "make it autumn"


def moved(image, seed, most=0.02):
    return displaced(image, random_flow(seed, *image.shape[1:], most)).clamp(0, 1)


def mean_psnr(views, others):
    return fmean(psnr((a.image() - b.image()) ** 2) for a, b in zip(views, others, strict=True))


@pytest.mark.parametrize(
    "restyle", [lambda x: x, lambda x: 1 - x, lambda x: x.flip(0) ** 2], ids=["same", "-", "hue"]
)
def test_a_displacement_is_found_whatever_the_colours(garden, restyle):
    photo, flow = garden[0].image(), random_flow(1, 96, 128)
    found = displacement(photo, displaced(restyle(photo), flow))
    assert (found + displaced(flow, found)).norm(dim=0).mean() < 0.3 * flow.norm(dim=0).mean()
    assert torch.equal(registered(restyle(photo), photo), restyle(photo))
    assert shared_detail(photo, restyle(photo)).median() > 0.7


def test_a_flat_edit_is_not_moved(garden):
    grey = torch.full((3, 96, 128), 0.5)
    assert torch.equal(registered(grey, garden[0].image()), grey)


def test_fast_gives_the_same_picture_with_an_editor_that_moves_things(garden, garden_matches, host):
    editors = (load_sampler("practice", PROMPT, host), DisplacedEditor(PROMPT, host))
    plain, shaky = (edit_views(garden, garden_matches, editor, host) for editor in editors)
    off = GuidanceSettings(mode="off")
    alone = mean_psnr(*(edit_views(garden, None, editor, host, off) for editor in editors))
    assert mean_psnr(plain, shaky) > alone + 4
    assert agreement([shaky], garden)[0] > agreement([plain], garden)[0] - 1.5


def test_a_moved_anchor_stays_and_is_carried_as_if_it_had_not_moved(garden, garden_matches, host):
    exact = repainted(garden.subset([0, 8]), host, lambda view: view.image().flip(0))
    shaky = repainted(exact, host, lambda view: moved(view.image(), 3))
    a, b = (edit_views(garden, garden_matches, None, host, anchors=x) for x in (exact, shaky))
    assert torch.equal(b[0].image(), shaky[0].image())
    assert mean_psnr(a.subset([1, 7]), b.subset([1, 7])) > mean_psnr(exact, shaky) + 5


@pytest.fixture(scope="module")
def redrawn(garden, shared_host):
    """The true new look, and edits of it. It has none of the photos' texture.

    Each edit is moved, and has a tint and a grain of its own. Edit 5 also has a red blot.
    """
    generator = torch.Generator().manual_seed(0)

    def look(view):
        points = view.camera.unproject(exact_depth(view.camera)).clamp(-5, 5).movedim(-1, 0)
        return 0.5 + 0.3 * (4 * points + 2 * points.roll(1, 0)).sin()

    truth, images = repainted(garden, shared_host, look), []
    for seed, view in enumerate(truth):
        grain = box_blur(torch.randn(1, 96, 128, generator=generator), 1)
        tint = torch.randn(3, 1, 1, generator=generator)
        images.append(moved(view.image(), seed, 0.035) + 0.1 * grain + 0.04 * tint)
    images[5][:, 60:76, 56:72] = torch.tensor([1.0, 0, 0])[:, None, None]
    return truth, as_views(garden, images, shared_host)


@pytest.fixture(scope="module")
def harmonized(garden, garden_matches, redrawn, shared_host):
    return harmonize_views(garden, garden_matches, redrawn[1], shared_host)


def test_redrawn_edits_get_their_consensus_and_keep_their_grain(garden, redrawn, harmonized):
    truth, edits = redrawn
    assert mean_psnr(harmonized, truth) > mean_psnr(edits, truth) + 1
    before, after = agreement([edits, harmonized], garden)
    assert after > before + 6
    grain = [
        float((v.image() - gaussian_blur(v.image(), 1)).abs().median())
        for v in (edits[0], harmonized[0], truth[0])
    ]
    assert grain[1] > (grain[0] + 2 * grain[2]) / 3, grain


def test_what_only_one_edit_shows_is_rejected(redrawn, harmonized):
    error = (harmonized[5].image() - redrawn[0][5].image())[:, 62:74, 58:70]
    assert error.abs().mean() < 0.12


def test_a_preferred_region_comes_from_its_view(garden, garden_matches, host):
    """Every edit has another tint, and only one is blue."""
    tints = [torch.tensor([0.2, 0.02 * n, 0]) for n in range(16)]
    tints[3] = torch.tensor([0, 0, 0.5])
    images = [0.5 * v.image() + tint[:, None, None] for v, tint in zip(garden, tints, strict=True)]
    edits, preferred = as_views(garden, images, host), parse_preferred("4: 30%,10%,70%,60%", garden)
    camera = garden[3].camera
    spot = camera.unproject(exact_depth(camera))[35, 64]

    def blueness(views, where):
        change = views[4].image() - 0.5 * garden[4].image()
        return float(change[2][where].mean())

    inside = near(garden[4], spot, 0.3)[0] > 0
    outside = torch.zeros_like(inside)
    outside[-8:] = True
    usual = harmonize_views(garden, garden_matches, edits, host)
    chosen = harmonize_views(garden, garden_matches, edits, host, preferred=preferred)
    assert blueness(usual, inside) < 0.1
    assert blueness(chosen, inside) > 0.45
    assert blueness(chosen, outside) == pytest.approx(blueness(usual, outside), abs=0.02)
    with pytest.raises(MVEditError, match="is preferred, but it has no edit"):
        harmonize_views(garden, garden_matches, edits.without([3]), host, preferred=preferred)


def test_preferred_regions_are_read_as_people_type_them(garden):
    masks = parse_preferred(" garden_003.png : 0, 0, 50 %, 50% ;\n2;; 4:96,72,128,96", garden)
    assert {name: float(mask.mean()) for name, mask in masks.items()} == {
        "garden_003.png": 0.25 + 0.0625,
        "garden_001.png": 1,
    }
    for text, message in ((": 1,2,3,4", "names no view"), ("2: 1,2", "four numbers")):
        with pytest.raises(MVEditError, match=message):
            parse_preferred(text, garden)
    with pytest.raises(MVEditError, match="no area"):
        parse_preferred("2: 10,10,10,40", garden)


def test_reshape_without_a_splat_still_harmonizes(garden, host):
    """These edits have no features, and so no matches of their own."""
    views = garden.subset([0, 1, 2])
    flat = as_views(views, list(torch.eye(3)[..., None, None].expand(-1, -1, 96, 128)), host)
    matches = match_views(views, FlowMatcher(host), host)
    result = harmonize_views(views, matches, flat, host, GuidanceSettings(reshape=True))
    before, after = agreement([flat, result], views)
    assert after > before + 4


def test_a_consensus_keeps_to_the_selection_and_to_an_anchor(garden, garden_matches, redrawn, host):
    scratch, few = host.scratch(), [0, 1, 2, 3]
    marked = [view.with_selection(near(view, (0, -1, 0), 2), scratch) for view in garden]
    views, anchor = replace(garden, items=tuple(marked)), redrawn[0].subset([1])
    result = harmonize_views(views, garden_matches, redrawn[1].subset(few), host, anchors=anchor)
    assert torch.equal(result[1].image(), anchor[0].image())
    for index in (0, 4):  # the second has no edit
        selection = marked[index].layers().selection
        change = (result[index].image() - garden[index].image()).abs().amax(0, keepdim=True)
        assert change[box_blur(selection, 3) == 0].max() == 0
        assert change[selection > 0].mean() > 0.15


def test_a_second_round_cleans_renders_of_the_key_views(garden, garden_matches, garden_splat, host):
    few = garden.subset([0, 1, 2, 3])
    matches = match_views(few, garden_matches.matcher, host)
    sampler, settings, calls = load_sampler("practice", PROMPT, host), GuidanceSettings(), []
    first = edit_views(few, matches, sampler, host)
    sampler.editor.denoiser.register_forward_hook(lambda *call: calls.append(len(call[2])))
    second = second_round(first, matches, garden_splat, sampler, host, settings, 0)
    assert calls == [3] * 5 * len(matches.keys)  # the last 5 of 20 steps
    assert 22 < mean_psnr(first, second) < 45
    assert second.unedited.key == few.key
    before, after = agreement([first, second], few)
    assert after > before - 1.5


@pytest.mark.parametrize(
    "settings",
    [
        {"model": None},
        {"model": "pix2pix-turbo"},
        {"guidance": GuidanceSettings(mode="off")},
        {"guidance": GuidanceSettings(seed_steps=3)},
        {"finetune": FinetuneSettings(epochs=0)},
        {"sparse": True},
    ],
)
def test_a_second_round_that_could_do_nothing_is_refused(settings):
    with pytest.raises(MVEditError, match="second round"):
        plan_job(JobSettings(second_round=True, **settings), photos=None, has_splat=False)
