"""One plan for every front, and what is recorded of the edit that ran."""

import json
from unittest.mock import patch

import pytest
import torch
from comfy_server import node
from graphs import edit_graph
from scenes import near_the_cottage
from test_batch import results, save_table

from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import psnr
from mvedit_core.job import Artwork, run_job
from mvedit_core.plan import JobSettings, plan_job
from mvedit_core.runtime.progress import Progress
from mvedit_core.splats import finetuning
from mvedit_core.splats.files import read_splat
from mvedit_core.splats.finetuning import FinetuneSettings
from mvedit_core.splats.optim import losses, refitting
from mvedit_core.splats.render.rasterisers import render

NO_SPLAT = FinetuneSettings(epochs=0)


@pytest.mark.parametrize(
    ("settings", "photos", "has_splat", "expected"),
    [
        ({}, 7, False, ("roma", "finetune")),
        ({}, 6, False, ("roma", "sparse")),
        ({"matcher": "depth"}, 4, False, ("flow", "sparse")),
        ({"matcher": "depth"}, 4, True, ("depth", "finetune")),
        ({"sparse": False}, 4, False, ("roma", "finetune")),
        ({"model": None}, 20, False, ("depth", "finetune")),
        ({"guidance": GuidanceSettings(mode="off")}, 20, False, (None, "finetune")),
        ({"guidance": GuidanceSettings(mode="off")}, 3, False, ("roma", "sparse")),
        ({"finetune": NO_SPLAT}, 20, False, ("roma", None)),
        ({"tries": 4}, 20, False, ("roma", None)),
    ],
)
def test_the_plan(settings, photos, has_splat, expected):
    plan = plan_job(JobSettings(**settings), photos=photos, has_splat=has_splat)
    assert (plan.matcher, plan.fit) == expected


@pytest.mark.slow
def test_the_same_rows_give_the_same_here_and_on_a_server(
    mvedit, server, captures, garden, host, tmp_path
):
    write_transforms(garden.subset([0, 1, 2]), tmp_path / "three", Progress())
    usual = ["make it snowy", "practice", "depth", 64, 4, 5]
    headings = ["prompt", "model", "matcher", "size", "steps", "seed"]
    table = save_table(
        tmp_path / "jobs.csv",
        [
            [*headings, "capture", "splat", "base_steps", "epochs", "reshape", "second_round"],
            [*usual, captures / "garden", captures / "garden.ply", "", 2, "", "yes"],
            [*usual, "three", "", 300, "", "", ""],  # few photos
            [*usual, "three", captures / "garden.ply", "", 90, "yes", ""],  # new shapes
        ],
    )
    mvedit("batch", table, "--out", tmp_path / "here")
    mvedit("batch", table, "--out", tmp_path / "there", "--server", server.url)
    base = read_splat(captures / "garden.ply")
    rows = zip(results(tmp_path / "here"), results(tmp_path / "there"), strict=True)
    for number, (here, there) in enumerate(rows):
        here, there = tmp_path / "here" / here["folder"], tmp_path / "there" / there["folder"]
        ours, theirs = (load_views(read_capture(folder), host) for folder in (here, there))
        errors = [(a.image() - b.image()) ** 2 for a, b in zip(ours, theirs, strict=True)]
        splats = read_splat(here / "splat.ply"), read_splat(next(there.glob("splat_*.ply")))
        drawn = [torch.stack(list(render(splat, ours.cameras, host))) for splat in splats]
        # Training from scratch does not constrain alpha, so a rounding error can change it.
        channels = 3 if number == 1 else 4
        alike = psnr(torch.stack(errors)), psnr((drawn[0] - drawn[1])[:, :channels] ** 2)
        print(f"Row {number}: the views agree to {alike[0]:.1f} dB, the splats to {alike[1]:.1f}")
        assert alike[0] > 40
        assert alike[1] > 30
        assert len(splats[0]) == pytest.approx(len(splats[1]), rel=0.03)
        if number == 2:
            assert min(map(len, splats)) > len(base)


def test_an_edit_of_an_edit_inherits_nothing_of_the_first(garden, garden_matches, host):
    sampler = load_sampler("practice", "make it autumn", host, SamplerSettings(steps=2))
    followed = edit_views(garden, garden_matches, None, host, anchors=garden.subset([0]))
    assert followed[8].layers().unseen.mean() > 0.2
    again, fresh = (
        edit_views(views, garden_matches, sampler, host) for views in (followed, garden)
    )
    for a, b in zip(again, fresh, strict=True):
        assert a.layers().unseen is None
        assert torch.equal(a.layers().edit_weight, b.layers().edit_weight)
    alone = edit_views(followed, None, sampler, host, GuidanceSettings(mode="off"))
    assert (alone[8].layers().edit_weight, alone.edit.agree) == (None, False)


@pytest.mark.parametrize("mode", ["fast", "off"])
def test_a_saved_output_is_fine_tuned_as_the_job_did_it(garden, garden_splat, host, tmp_path, mode):
    settings = JobSettings(
        prompt="splash it with paint",
        model="practice",
        matcher="depth",
        max_views=6,
        sampler=SamplerSettings(steps=2),
        guidance=GuidanceSettings(mode=mode),
        finetune=FinetuneSettings(epochs=1, geometry="free"),
    )
    with patch.object(refitting, "Fit", side_effect=refitting.Fit) as spy:
        run_job(garden, settings, tmp_path / "out", host, garden_splat)
        saved = load_views(read_capture(tmp_path / "out"), host)
        finetuning.finetune_splat(garden_splat, saved, host, settings.finetune)
    for call in spy.call_args_list:
        assert (call.args[2].loss is losses.l1_and_ssim) == (mode == "fast")
    job, later = (call.args[1] for call in spy.call_args_list)
    for a, b in zip(job, later, strict=True):
        torch.testing.assert_close(
            a.layers().loss_weight, b.layers().loss_weight, atol=0.005, rtol=0
        )


def test_finetune_keeps_to_the_selection_of_an_output(mvedit, captures, garden, tmp_path):
    for view in garden:
        save_picture(near_the_cottage(view), tmp_path / "masks" / view.name)
    base = ("--splat", captures / "garden.ply", "--size", 64, "--epochs", 1)
    editing = ("--model", "practice", "--matcher", "depth", "--prompt", "make it snowy")
    masked = ("--masks", tmp_path / "masks", "--steps", 2, "--out", tmp_path / "out")
    mvedit("edit", captures / "garden", *base, *editing, *masked)
    mvedit("finetune", tmp_path / "out", *base, "--out", tmp_path / "again.ply")
    before = read_splat(captures / "garden.ply")
    job, later = (
        (read_splat(tmp_path / name).sh_dc == before.sh_dc).all(1)
        for name in ("out/splat.ply", "again.ply")
    )
    assert 0.3 < job.float().mean() < 0.95
    assert (job == later).float().mean() > 0.99


def test_with_one_anchor_and_no_model_no_key_view_is_listed(
    server, garden, garden_splat, host, tmp_path
):
    settings, artwork = (
        JobSettings(model=None, finetune=NO_SPLAT),
        Artwork(anchors=garden.subset([4])),
    )
    report = run_job(garden, settings, tmp_path / "out", host, garden_splat, artwork=artwork)
    assert (report["anchors"], report["key_views"]) == (["garden_004.png"], [])

    graph = {key: entry for key, entry in edit_graph().items() if key in "123"}
    graph["4"] = node("MVEditPickViews", views=["1", 0], names="5")
    graph["5"] = node("MVEditFollowAnchors", views=["1", 0], matches=["3", 0], anchors=["4", 0])
    graph["6"] = node("MVEditInspect", views=["5", 0], matches=["3", 0], reroll="")
    (folder,) = server.run(graph)["outputs"]["6"]["mvedit_inspection"]
    views = json.loads((server.base / "temp" / folder / "index.json").read_text())["views"]
    assert [view["role"] for view in views] == ["follower"] * 4 + ["anchor"] + ["follower"] * 11
    in_order = sorted(views, key=lambda view: view["turn"])
    assert (in_order[0]["name"], in_order[1]["guides"]) == ("garden_004.png", [4])


def test_the_help_of_edit_lists_its_options_in_groups(mvedit):
    text = mvedit("edit", "--help")
    assert (
        text.index("The edit model:") < text.index("--prompt") < text.index("Editing only a part:")
    )
    assert text.index("Editing only a part:") < text.index("--avoid") < text.index("--base-steps")
