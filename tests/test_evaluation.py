"""The scores."""

import json
import string
from dataclasses import replace

import pytest
import torch
from scenes import repainted, similarity, transformed

from mvedit_core.capture.edits import load_edits
from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.cli.scoring import evaluate
from mvedit_core.errors import MVEditError
from mvedit_core.evaluation.charts import plot
from mvedit_core.evaluation.features import ClipScores, Likeness
from mvedit_core.evaluation.report import EvaluationSettings, Evaluator, in_words
from mvedit_core.imaging.operations import box_blur, to_pil
from mvedit_core.matching.depth import match_by_depth

QUICK = EvaluationSettings(held_out=False)


def test_the_guards_tell_a_tint_and_a_blur_from_an_edit(garden, garden_splat, host):
    views = garden.subset([0, 1, 2])
    matches, evaluator = match_by_depth(views, garden_splat, host), Evaluator(QUICK, host)
    paints = {
        "tint": lambda view: 0.7 * view.image() + 0.2,
        "blur": lambda view: box_blur(view.image(), 2),
        "discord": lambda view: view.image().roll(int(view.stem[-1]), 0),
    }
    reports = {n: evaluator(repainted(views, host, paint), matches) for n, paint in paints.items()}
    photos, (tint, blur, discord) = (
        reports["tint"]["unedited"],
        (r["edited"] for r in reports.values()),
    )
    assert (
        min(tint["warp_psnr"], blur["warp_psnr"]) > photos["warp_psnr"] > discord["warp_psnr"] + 8
    )
    assert tint["structure"] < 0.002 < 0.05 < tint["strength"]
    assert blur["sharpness"] < 0.4 * photos["sharpness"]
    assert 0 < 1.2 * photos["feature_distance"] < discord["feature_distance"]


def test_likeness_minds_a_patchwork_more_than_a_tint_with_a_larger_error(garden, host):
    likeness, photo = Likeness(host), garden[0].image()
    tinted, patchwork = 0.7 * photo + 0.3, photo.clone()
    for left in range(0, 128, 16):
        patchwork[..., left : left + 8] = photo[..., left : left + 8].roll(5, 1)
    assert (tinted - photo).square().mean() > (patchwork - photo).square().mean()
    assert likeness(photo, photo) == pytest.approx(1, abs=1e-5)
    assert likeness(photo, tinted) > likeness(photo, patchwork) + 0.1


def test_a_given_splat_is_scored_against_the_edits_with_no_captions(garden, garden_splat, host):
    views = garden.subset([0, 1, 2])
    matches, evaluator = match_by_depth(views, garden_splat, host), Evaluator(QUICK, host)
    report = evaluator(views, matches, garden_splat)
    good = report["edited"]["splat"]
    assert f"Likeness of the splat: {good['likeness']:.3g}" in in_words(report)

    flipped = repainted(views, host, lambda view: view.image().flip(1))
    unlike = evaluator(flipped, matches, garden_splat)["edited"]["splat"]
    assert unlike["likeness"] < good["likeness"] - 0.2
    assert unlike["sharpness"] == good["sharpness"]

    swollen = replace(garden_splat, log_scales=garden_splat.log_scales + 0.3)
    plain = Evaluator(replace(QUICK, features=False), host)(views, matches, swollen)
    assert plain["edited"]["splat"]["likeness"] is None
    assert plain["edited"]["splat"]["sharpness"] < 0.9 * good["sharpness"]


def test_a_splat_in_another_frame_is_scored_from_the_right_cameras(garden, garden_splat, host):
    frame = similarity((0, 90, 0), 2, (1, 0, 0))
    views = replace(garden.subset([0, 1, 2]), splat_transforms=(frame,))
    matches, evaluator = match_by_depth(views, garden_splat, host), Evaluator(QUICK, host)
    here, there = (
        evaluator(views, matches, splat)["edited"]["splat"]
        for splat in (garden_splat, transformed(garden_splat, frame))
    )
    assert there == pytest.approx(here, rel=0.02)


def test_held_out_likeness_falls_when_the_held_out_edit_is_unlike_the_rest(
    garden, garden_splat, host
):
    views = garden.subset([1, 0, 2])  # the first is held out
    edited = repainted(views, host, lambda v: v.image().flip(1) if v is views[0] else v.image())
    matches = match_by_depth(views, garden_splat, host)
    report = Evaluator(EvaluationSettings(steps=150), host)(edited, matches)
    ours, theirs = (report[name]["held_out"] for name in ("edited", "unedited"))
    assert ours["likeness"] < theirs["likeness"] - 0.05
    lines = in_words(report).splitlines()
    assert f"Held-out likeness: {ours['likeness']:.3g} (photos: {theirs['likeness']:.3g})" in lines
    assert any(line.startswith(f"Sharpness: {report['edited']['sharpness']:.3g}") for line in lines)


def test_steps_that_would_train_nothing_are_refused(tmp_path):
    with pytest.raises(MVEditError, match="Leave out --steps"):
        evaluate(tmp_path, tmp_path, matcher="flow", held_out=False, steps=300)


def test_a_view_that_overlaps_none_has_no_score_and_any_name_can_be_plotted(
    garden, garden_splat, host
):
    views = replace(garden, items=(replace(garden[0], name="$\\frac{ <b>.png"),))
    report = Evaluator(replace(QUICK, features=False), host)(
        views, match_by_depth(views, garden_splat, host)
    )
    assert report["edited"]["warp_psnr"] is report["views"][0]["against"] is None
    json.dumps(report, allow_nan=False)


def test_the_plot_draws_a_view_that_lost_lower_than_the_others():
    scores = [30, 30, 10, 30, 30]
    rows = [{"name": "", "warp_psnr": score, "unedited_warp_psnr": 32} for score in scores]
    red, _, blue = image = plot(rows)
    ys, xs = torch.nonzero(blue - red > 0.4, as_tuple=True)  # the line of the edited views
    assert ys.max() > 0.75 * image.shape[1]
    assert xs[ys.argmax()] / image.shape[2] == pytest.approx(0.5, abs=0.05)


def test_an_output_folder_is_not_undistorted_twice(data, host, tmp_path):
    capture = read_capture(data / "banana")
    write_transforms(load_views(capture, host, 64).subset([1, 5]), tmp_path, host.progress)
    (tmp_path / "report.json").touch()
    for folder in (tmp_path, tmp_path / "images"):
        edits, notes = load_edits(capture, folder, host, 512)
        assert torch.equal(edits[1].image(), edits.unedited[1].image())
        assert notes == ["2 of the 16 photos have an edit."]
    with pytest.raises(MVEditError, match="another capture"):
        load_edits(read_capture(data / "sceaux"), tmp_path, host, 64)


def test_clip_scores_follow_their_definitions_on_random_weights(
    garden, garden_splat, host, tmp_path
):
    from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, CLIPProcessor, CLIPTokenizer

    torch.manual_seed(0)
    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    tokens = {token: n for n, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])}
    small = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = small | {"vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1}
    model = CLIPModel(CLIPConfig(text_config=text, vision_config=small)).eval()
    processor = CLIPProcessor(CLIPImageProcessor(), CLIPTokenizer(tokens, [], model_max_length=77))
    for part in (model, processor):
        part.save_pretrained(tmp_path / "clip-vit-base-patch32")
    host, views = replace(host, weight_folders=(tmp_path,)), garden.subset([0])
    edited = repainted(views, host, lambda view: 1 - view.image())
    settings = EvaluationSettings(
        held_out=False, steps=None, features=False, source_caption="a garden", target_caption="snow"
    )
    evaluator, matches = Evaluator(settings, host), match_by_depth(views, garden_splat, host)
    scores = evaluator(edited, matches)["edited"]

    def clip_similarity(image, caption):
        inputs = processor(text=[caption], images=[to_pil(image)], return_tensors="pt")
        return (model(**inputs).logits_per_image / model.logit_scale.exp()).item()

    photo, edit = views[0].image(), edited[0].image()
    assert scores["clip_sim"] == pytest.approx(clip_similarity(edit, "snow"), abs=1e-4)
    gains = [clip_similarity(i, "snow") - clip_similarity(i, "a garden") for i in (photo, edit)]
    assert scores["clip_dir"] * (gains[1] - gains[0]) > 0
    assert (
        scores["clip_image"]
        < 0.98
        < evaluator(edited, matches, garden_splat)["edited"]["clip_image"]
    )
    with pytest.raises(MVEditError, match="both captions"):
        Evaluator(replace(settings, source_caption=" "), host)


@pytest.mark.weights
def test_real_clip_knows_a_red_picture_from_a_green_one(garden, host):
    photo = garden[0].image()
    scores = ClipScores("a green garden", "a red garden", host)([(photo, photo[[1, 0, 2]])])
    assert scores["clip_dir"] > 0.05
