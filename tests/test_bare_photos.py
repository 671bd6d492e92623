"""Photos and videos with no cameras."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from comfy_server import node
from footage import degrees_apart, write_video
from graphs import edit_graph, pictures
from PIL import Image
from scenes import agreement, as_views
from scipy.spatial.transform import Rotation

from mvedit_core.capture.formats.photos import capture_of
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.recovery import sfm_process
from mvedit_core.capture.sfm import with_cameras
from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import exact_depth, orbit, photograph
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import box_blur, from_pil, to_pil
from mvedit_core.runtime.progress import Progress
from mvedit_core.splats.files import read_splat


@pytest.fixture(scope="module")
def walk():
    cameras = orbit(36, 320)[:7]
    return cameras, [photograph(camera) for camera in cameras]


def test_cameras_are_recovered_cached_and_a_stranger_is_named(walk, host, tmp_path):
    for number, image in enumerate(walk[1]):  # stored on their side, as a phone does
        (exif := Image.Exif())[0x0112] = 6
        to_pil(image.rot90(1, (1, 2))).save(tmp_path / f"été {number}.jpg", quality=95, exif=exif)
    save_picture(box_blur(torch.rand(3, 320, 240), 1), tmp_path / "other.png")
    bare = read_capture(tmp_path, host)
    capture = with_cameras(bare, host)
    assert list(capture.skipped) == ["other.png"]
    views = load_views(capture, host)
    assert degrees_apart(views.cameras, walk[0]) < 1
    assert views[0].camera.fx == pytest.approx(walk[0][0].fx, rel=0.05)
    stages = []
    watched = type("Watched", (Progress,), {"update": lambda _, *call: stages.append(call)})()
    assert (
        with_cameras(bare, replace(host, progress=watched)).photos[3].camera.key
        == capture.photos[3].camera.key
    )
    assert not stages


def test_what_cannot_work_says_what_to_shoot(walk, host):
    camera, turned = walk[0][0], []
    for degrees in (-12, -4, 4, 12):
        (turn := np.eye(4))[:3, :3] = Rotation.from_euler("y", degrees, degrees=True).as_matrix()
        turned.append(photograph(replace(camera, world_to_camera=turn @ camera.world_to_camera)))
    noise = box_blur(torch.rand(9, 120, 160, generator=torch.Generator().manual_seed(0)), 1).split(
        3
    )
    for images, cause in (
        (walk[1][:1], "One photo"),
        (noise, "No two"),
        (turned, "turned on the spot"),
    ):
        with pytest.raises(MVEditError, match=f"{cause}.*Walk around"):
            with_cameras(capture_of(((f"{n}.png", x) for n, x in enumerate(images)), host), host)


def test_a_step_along_a_flat_wall_is_not_taken_for_a_turn():
    lens = np.array([[336, 0, 160], [0, 336, 120], [0, 0, 1.0]])
    turn, step = Rotation.from_euler("y", 8, degrees=True).as_matrix(), np.eye(3)
    step[0, 2] = 0.14
    pairs = [SimpleNamespace(config=6, H=lens @ m @ np.linalg.inv(lens)) for m in (turn, step)]
    assert [sfm_process._only_turns(pair, 320, 240) for pair in pairs] == [True, False]


def test_a_video_gives_its_sharp_frames_upright_and_then_a_splat(walk, mvedit, host, tmp_path):
    frames = [box_blur(image, r) if r else image for image in walk[1] for r in (2, 1, 0, 2)]
    write_video([frame.rot90(1, (1, 2)) for frame in frames], tmp_path / "walk.MOV", rotation=-90)
    capture = read_capture(tmp_path / "walk.MOV", host)
    assert [photo.name for photo in capture.photos] == [
        f"frame_{4 * n + 2:05}.png" for n in range(7)
    ]
    assert (from_pil(Image.open(capture.photos[0].path)) - walk[1][0]).abs().mean() < 0.03
    mvedit(
        "train", tmp_path / "walk.MOV", "--size", 48, "--steps", 100, "--out", tmp_path / "a.ply"
    )
    assert len(read_splat(tmp_path / "a.ply")) > 300
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile walk.MOV\n")
    with pytest.raises(MVEditError, match=r"list\.mp4"):
        read_capture(tmp_path / "list.mp4", host)


def test_images_are_edited_without_cameras(mvedit, captures, garden, host, tmp_path):
    views = garden.subset([0, 1, 2])
    for view in views:
        save_picture(view.image(), tmp_path / "in" / view.name)
    described = json.loads(mvedit("inspect", tmp_path / "in"))["views"][0]
    assert described == {"name": "garden_000.png", "width": 128, "height": 96} | dict.fromkeys(
        ("fx", "fy", "cx", "cy", "world_to_camera")
    )
    options = (
        "--model",
        "practice",
        "--matcher",
        "flow",
        "--prompt",
        "splash it with paint",
        "--epochs",
        0,
    )
    mvedit("edit", tmp_path / "in", *options, "--out", tmp_path / "out")
    assert not (tmp_path / "out/transforms.json").exists()
    edited = load_views(read_capture(tmp_path / "out"), host)
    assert agreement([edited], views)[0] > 19
    with pytest.raises(MVEditError, match="needs cameras"):
        edited.require_cameras()


def test_the_nodes_recover_cameras_or_go_on_without(server, walk, pair):
    write_video(walk[1], server.base / "input/walk.mp4")
    graph = {
        "video": node("LoadVideo", file="walk.mp4"),
        "frames": node("GetVideoComponents", video=["video", 0]),
    }
    for name, source in {"a": {"video": ["video", 0]}, "b": {"images": ["frames", 0]}}.items():
        graph[name] = node("MVEditRecoverCameras", size=64, **source)
        graph[f"end {name}"] = node("End", anything=[name, 0])
    outputs = server.run(graph)["outputs"]
    assert all("Recovered 7 of 7" in outputs[name]["text"][0] for name in "ab")

    save_picture(pair[0].image(), server.base / "input/lone/a.png")
    graph = edit_graph("lone", guidance="off", steps=2)
    del graph["5"]["inputs"]["matches"]
    assert len(pictures(server, server.run(graph), "10")) == 1
    assert "needs cameras, and the views have none. One photo" in server.error_of(
        edit_graph("lone")
    )


def test_depth_anythings_cameras_and_depth_give_matches(server, garden, host, tmp_path):
    views = garden.subset([0, 1, 2])
    geometry = {
        "image": torch.stack([view.image() for view in views]).movedim(1, -1),
        "depth": torch.stack([exact_depth(camera) for camera in views.cameras]),
        "extrinsics": torch.tensor(
            np.array([[c.world_to_camera[:3] for c in views.cameras]])
        ).float(),
        "intrinsics": torch.tensor(
            np.array([[c.resized(504, 378).intrinsics for c in views.cameras]])
        ).float(),
    }
    graph = edit_graph(prompt="splash it with paint")
    graph["1"] = node("MVEditFromDepthAnything", geometry=["geometry", 0], size=512)
    graph["geometry"], graph["3"] = (
        node("Geometry", path=str(tmp_path / "a.pt")),
        node("MVEditDepthMatch", views=["1", 0]),
    )
    torch.save(geometry, tmp_path / "a.pt")
    ours, theirs = agreement(
        [as_views(views, pictures(server, server.run(graph), "10"), host), views], views
    )
    assert ours > theirs - 2
    torch.save(geometry | {"intrinsics": torch.eye(3).expand(1, 3, 3, 3)}, tmp_path / "b.pt")
    graph["geometry"]["inputs"]["path"] = str(tmp_path / "b.pt")
    assert "multiview mode" in server.error_of(graph)


@pytest.mark.slow
def test_sceauxs_cameras_agree_with_its_published_model(data, host, tmp_path):
    shutil.copytree(data / "sceaux/images_4", tmp_path / "photos")
    ours, theirs = (
        with_cameras(read_capture(tmp_path / "photos"), host),
        read_capture(data / "sceaux"),
    )
    assert len(ours.photos) == 11
    assert degrees_apart(*([photo.camera for photo in c.photos] for c in (ours, theirs))) < 1


def test_cancelling_ends_the_process_that_recovers_cameras(walk, host):
    children = []

    class Cancelling(Progress):
        def poll(self):
            children.extend(
                p for p in psutil.Process().children() if "sfm_process" in str(p.cmdline())
            )
            if children:
                raise KeyboardInterrupt

    capture = capture_of(((f"{n}.png", image) for n, image in enumerate(walk[1])), host)
    with pytest.raises(KeyboardInterrupt):
        with_cameras(capture, replace(host, progress=Cancelling()))
    assert not children[0].is_running()
