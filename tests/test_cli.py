"""The `mvedit` command, as a user runs it."""

import json

import av
import pytest
import torch
from flow import flow_matches
from PIL import Image
from scenes import near_the_cottage, similarity, transformed

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import box_blur, from_pil, psnr, resize
from mvedit_core.splats.files import read_splat, write_splat

PRACTICE = ("--model", "practice", "--matcher", "depth", "--prompt", "splash it with paint")


def test_inspect(mvedit, captures, garden, garden_splat):
    capture = json.loads(mvedit("inspect", f'"{captures / "garden"}"'))
    pose = torch.tensor(capture["views"][3].pop("world_to_camera"), dtype=torch.float64)
    torch.testing.assert_close(pose, torch.tensor(garden[3].camera.world_to_camera))
    lens = {"width": 128, "height": 96, "fx": 134.4, "fy": 134.4, "cx": 64, "cy": 48}
    assert capture["views"][3] == {"name": "garden_003.png", **lens}
    assert (capture["kind"], capture["skipped"], capture["points"]) == ("capture", [], 12_000)
    splat = json.loads(mvedit("inspect", captures / "garden.ply"))
    assert (splat["kind"], splat["count"], splat["sh_degree"]) == ("splat", len(garden_splat), 0)
    assert splat["bounds"][1] == garden_splat.means.amax(0).tolist()


def test_edit_leaves_a_capture_that_the_other_commands_take(
    mvedit, captures, garden, tmp_path, host
):
    out, base = tmp_path / "out", tmp_path / "base.ply"
    mvedit("train", captures / "garden", "--out", base, "--size", 63, "--steps", 400)
    options = ("--splat", base, "--size", 63, "--epochs", 2)
    printed = mvedit(
        "edit", captures / "garden", *PRACTICE, *options, "--max-views", 8, "--out", out
    )

    report = json.loads((out / "report.json").read_text())
    assert json.loads(printed) == report | {"out": str(out)}
    assert report["settings"]["model"] == "practice"
    assert report["seconds"].keys() >= {"loading", "matching", "editing", "fine-tuning"}
    assert Image.open(out / "sheet.jpg").width > 1000
    with av.open(out / "flythrough.mp4") as video:
        frames = torch.stack([from_pil(frame.to_image()) for frame in video.decode(video=0)])
    assert (
        frames.diff(dim=0).abs().mean() < 0.7 * (frames[0] - frames[len(frames) // 2]).abs().mean()
    )

    edited = load_views(read_capture(out), host)
    assert [view.name for view in edited] == [view.name for view in garden.covering(8)]
    mvedit("finetune", out, *options, "--out", tmp_path / "again.ply")
    for splat in (out / "splat.ply", tmp_path / "again.ply"):
        mvedit("render", splat, out, "--out", tmp_path / splat.stem)
        renders = [from_pil(Image.open(tmp_path / splat.stem / view.name)) for view in edited]
        assert psnr((torch.stack(renders) - torch.stack([v.image() for v in edited])) ** 2) > 20


def test_masks_keep_the_edit_local_in_a_splat_that_was_moved(
    mvedit, captures, garden, garden_splat, tmp_path
):
    frame = similarity([30, -50, 10], 2, [1, 0, 4])
    write_splat(splat := transformed(garden_splat, frame), tmp_path / "moved.ply")
    for view in garden:
        save_picture(near_the_cottage(view), tmp_path / "masks" / f"{view.stem}.jpg")
    options = ("--splat", tmp_path / "moved.ply", "--masks", tmp_path / "masks", "--epochs", 1)
    mvedit(
        "edit",
        captures / "garden",
        *PRACTICE,
        *options,
        "--steps",
        5,
        "--out",
        out := tmp_path / "out",
    )

    tuned, distances = read_splat(out / "splat.ply"), garden_splat.means[:, [0, 2]].norm(dim=1)
    added = tuned.means[len(splat) :]
    assert torch.cdist(added, splat.means[distances < 1.6]).amin(1).max() < 0.5
    tuned = tuned.map(lambda value: value[: len(splat)])
    kept = (tuned.sh_dc == splat.sh_dc).all(1)
    assert kept[distances > 1.6].float().mean() > 0.99 > 0.03 > kept[distances < 1].float().mean()
    assert tuned.map(lambda value: value[kept]).key == splat.map(lambda value: value[kept]).key
    outside = box_blur(near_the_cottage(garden[0]), 4)[0] == 0
    edited = from_pil(Image.open(out / "images" / garden[0].name))
    assert torch.equal(edited[:, outside], garden[0].image()[:, outside])

    mvedit("render", out / "splat.ply", out, "--out", tmp_path / "tour.mp4", "--frames", 10)
    with av.open(tmp_path / "tour.mp4") as video:
        frames = [from_pil(frame.to_image()) for frame in video.decode(video=0)]
    assert len(frames) == 10
    assert min(frame.mean() for frame in frames) > 0.25  # the cameras followed the splat


def test_tries_anchors_rerolls_and_harmonizing(mvedit, captures, tmp_path):
    def run(command, name, *options):
        usual = ("--splat", captures / "garden.ply", "--size", 64, "--epochs", 0)
        report = mvedit(command, captures / "garden", *usual, *options, "--out", tmp_path / name)
        found = sorted((tmp_path / name).glob("images/*.png" if "tries" not in name else "*.png"))
        return json.loads(report), [path.read_bytes() for path in found]

    model = (*PRACTICE, "--steps", 3)
    tried, tries = run("edit", "tries", *model, "--tries", 2, "--seed", 3, "--click", "42%,40%")
    assert (tried["seeds"], len(set(tries))) == ([3, 4], 2)
    _, alone = run("edit", "alone", *model, "--guidance", "off")
    report, agreed = run("harmonize", "agreed", "--edited", tmp_path / "alone")
    before, after = (s["warp_psnr_on_guiding_matches"] for s in list(report["scores"].values())[1:])
    assert after > before + 4
    part = ("--click", "42%,40%", "--prefer", "2: 0,0,50%,100%")
    run("harmonize", "part", "--edited", tmp_path / "alone", *part)
    selection = from_pil(Image.open(tmp_path / "part/selections/garden_000.png"))[0] > 0.5
    assert 0.02 < selection.float().mean() < 0.5
    _, again = run(
        "edit", "again", *model, "--anchors", tmp_path / "agreed", "--reroll", "3, garden_009"
    )
    assert [n for n in range(16) if again[n] != agreed[n]] == [2, 9]

    (tmp_path / "one").mkdir()
    (tmp_path / "one/GARDEN_005.PNG").write_bytes(alone[5])
    report, followed = run("edit", "followed", "--anchors", tmp_path / "one", "--max-views", 9)
    assert alone[5] in followed
    assert (tmp_path / "followed/unseen" / report["paint_next"]).exists()


def test_evaluate_finds_the_view_that_disagrees(mvedit, captures, garden, tmp_path):
    for number, view in enumerate(garden):
        image = view.image() if number == 5 else view.image().roll(1, 0)
        save_picture(resize(image, 64, 48), tmp_path / "edits" / f"{view.stem}.jpg")
    options = ("--edited", tmp_path / "edits", "--steps", 300, "--out", tmp_path / "scores")
    report = json.loads(mvedit("evaluate", captures / "garden", *options))
    before, after = report["unedited"], report["edited"]
    assert after["warp_psnr"] < before["warp_psnr"]
    assert after["held_out"]["psnr"] < before["held_out"]["psnr"]
    assert after["held_out"]["lpips"] > before["held_out"]["lpips"]
    worst = min(report["views"], key=lambda row: row["warp_psnr"])
    assert garden[5].name in (worst["name"], worst["against"])
    heat = [from_pil(Image.open(tmp_path / "scores/heat" / garden[n].name)) for n in (5, 12)]
    assert heat[0].shape == (3, 48, 64)
    assert heat[0].mean() > heat[1].mean() + 0.1
    assert Image.open(tmp_path / "scores/plot.png").width == 1000


def test_a_splat_alone_is_edited(mvedit, data, tmp_path):
    plant = data / "splats/plant.splat"
    options = ("--size", 64, "--max-views", 16, "--epochs", 1, "--steps", 6, "--out", tmp_path)
    mvedit("edit", plant, *PRACTICE[:2], *PRACTICE[4:], *options)
    before, after = read_splat(plant), read_splat(tmp_path / "splat.ply")
    assert torch.equal(after.means, before.means)
    change, sides = (
        (after.sh_dc - before.sh_dc).abs().mean(1),
        before.means > before.means.median(0)[0],
    )
    assert min(change[half].mean() for half in (*sides.T, *~sides.T)) > 0.2


def test_convert_copies_a_splat_but_never_over_a_file(mvedit, captures, tmp_path):
    mvedit("convert", captures / "garden.ply", tmp_path / "a.ply")
    assert read_splat(tmp_path / "a.ply").key == read_splat(captures / "garden.ply").key
    (tmp_path / "b.ply").write_text("mine")
    assert "already exists" in mvedit("convert", tmp_path / "a.ply", tmp_path / "b.ply", fails=True)
    assert (tmp_path / "b.ply").read_text() == "mine"


def test_a_mistake_is_one_message_and_leaves_nothing(mvedit, captures, tmp_path):
    garden, out = captures / "garden", ("--out", tmp_path / "out")
    assert "holds no photos" in mvedit("edit", tmp_path, *PRACTICE, *out, fails=True)
    assert "already exists" in mvedit("edit", garden, *PRACTICE, "--out", garden, fails=True)
    message = mvedit("edit", garden, *PRACTICE[:-1], "add a dragon", *out, fails=True)
    assert "make it snowy" in message.splitlines()[-1]
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_demo(mvedit, tmp_path):
    scores = json.loads(mvedit("demo", "--out", tmp_path))["scores"]
    assert list(scores) == ["unedited", "edited alone", "edited consistently"]
    alone, guided = (scores[name]["warp_psnr_on_guiding_matches"] for name in list(scores)[1:])
    assert guided > alone + 6
    assert len(read_capture(tmp_path).photos) == 24
    assert read_splat(tmp_path / "splat.ply").renderable().all()


@pytest.mark.slow
def test_guidance_gains_6_db_on_a_real_capture_by_independent_flow(mvedit, data, tmp_path, host):
    options = (data / "bear", *PRACTICE, "--size", 128, "--base-steps", 800, "--epochs", 0)
    for guidance in ("off", "fast"):
        mvedit("edit", *options, "--guidance", guidance, "--out", tmp_path / guidance)
        assert not (tmp_path / guidance / "splat.ply").exists()
    photos = load_views(read_capture(data / "bear"), host, 128)
    sets = [load_views(read_capture(tmp_path / guidance), host) for guidance in ("off", "fast")]
    alone, guided = warp_psnr(sets, flow_matches(photos))
    assert guided > alone + 6
    before, after = (edit_metrics(photos, views) for views in sets)
    assert all(after[name] > 0.7 * before[name] for name in before), (before, after)
