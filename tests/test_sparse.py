"""The flow matcher, a splat from four views, and saving captures for other trainers."""

import json
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
from footage import degrees_apart, write_video
from PIL import Image
from scenes import agreement, mean_psnr, repainted

from mvedit_core.capture.layers import Layers
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import View, Views, with_points
from mvedit_core.capture.writing import write_capture
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import exact_depth, exact_match, orbit, photograph
from mvedit_core.imaging.operations import psnr, resize
from mvedit_core.matching.flow import FlowMatcher
from mvedit_core.runtime.progress import Progress
from mvedit_core.sparse.matching import match_by_flow
from mvedit_core.sparse.path import camera_path, filled_views, located_views
from mvedit_core.sparse.training import train_sparse
from mvedit_core.sparse.triangulation import with_depth
from mvedit_core.splats.files import read_splat
from mvedit_core.splats.training import train_splat


def photographed(cameras, host):
    scratch = host.scratch()
    return Views(
        tuple(
            View.from_layers(f"{n}.png", c, Layers(photograph(c)), scratch)
            for n, c in enumerate(cameras)
        )
    )


@pytest.fixture(scope="module")
def four(shared_host):
    views = photographed(orbit(24, 192)[:4], shared_host)
    return match_by_flow(views, shared_host)


@pytest.fixture(scope="module")
def path(four, shared_host):
    return camera_path(four.views, four, shared_host, 13)


@pytest.mark.parametrize("is_known", [True, False])
def test_flow_finds_most_true_matches_and_few_false_ones(four, host, is_known):
    a, b = (replace(v, camera=replace(v.camera, is_known=is_known)) for v in four.views.items[:2])
    found, truth = FlowMatcher(host).match(a, b), exact_match(a.camera, b.camera)
    miss = ((found.warp_ab - truth.warp_ab) * torch.tensor([96, 72])).norm(dim=-1)
    assert ((found.confidence > 0) & (miss < 1))[truth.confidence > 0.5].float().mean() > 0.8
    assert (miss[found.confidence > 0] > 2).float().mean() < 0.06


def test_four_views_agree_within_3_db_of_their_photos(four, host):
    edited = edit_views(four.views, four, load_sampler("practice", "make it snowy", host), host)
    ours, theirs = agreement([edited, four.views], four.views)
    assert ours > theirs - 3


def test_the_depth_and_the_frames_are_near_the_truth_and_holes_weigh_less(path, host):
    for view in path.sources:
        error = (view.depth()["depth"] / exact_depth(view.camera) - 1).abs()
        assert error[view.depth()["sure"]].median() < 0.01
    assert all(path.frames[4 * n].camera.is_like(path.sources[n].camera) for n in range(4))
    frame = filled_views(path, host)[4 + 6]
    layers = frame.layers()
    assert psnr((frame.image() - photograph(frame.camera)) ** 2) > 22
    assert 0 < layers.unseen.mean() < 0.05
    assert (
        layers.loss_weight[layers.unseen > 0].max() < layers.loss_weight[layers.unseen == 0].min()
    )
    with pytest.raises(MVEditError, match="do not fit the path"):
        filled_views(path, host, [frame.image()] * 12)


def test_the_built_in_frames_make_a_better_splat_than_the_photos_alone(host):
    """The photos are 22 degrees apart. At 15 degrees and this size, the frames add little."""
    cameras = orbit(32, 96)[:7]
    photos, between = photographed(cameras[::2], host), photographed(cameras[1::2], host)
    matches = match_by_flow(photos, host)
    alone = train_splat(with_points(with_depth(photos, matches, host)), host, 600)
    with_frames = train_sparse(photos, matches, host, 600)
    assert mean_psnr(with_frames, between) > mean_psnr(alone, between) + 0.3


def test_frames_with_unknown_cameras_are_placed(path, host):
    cameras = [camera.cropped_to(256, 144) for camera in path.frames.cameras[1::3]]
    placed = located_views(
        path.sources, [*map(photograph, cameras), torch.zeros(3, 144, 256)], host
    )
    found = placed.cameras[4:]
    assert degrees_apart([path.sources[0].camera, *found], [path.sources[0].camera, *cameras]) < 1
    assert (
        max(np.linalg.norm(a.centre - b.centre) for a, b in zip(found, cameras, strict=True)) < 0.15
    )


def test_views_that_show_no_depth_say_what_to_shoot(four, host):
    first = four.views[0].camera
    turn = np.array([[0.995, 0, 0.0999, 0], [0, 1, 0, 0], [-0.0999, 0, 0.995, 0], [0, 0, 0, 1]])
    cases = {
        "One photo": four.views.subset([0]),
        "turned on the spot": photographed(
            [first, replace(first, world_to_camera=turn @ first.world_to_camera)], host
        ),
        "shares too little": photographed([first, orbit(2, 192)[1]], host),
    }
    for cause, views in cases.items():
        with pytest.raises(MVEditError, match=f"{cause}.*a step apart"):
            camera_path(views, match_by_flow(views, host), host)


def test_the_commands_make_a_splat_of_four_views_also_by_way_of_viewcrafter(
    four, path, mvedit, host, tmp_path
):
    write_capture(four.views.subset([2, 0, 3, 1]), tmp_path / "in", Progress())
    options = (
        "--model",
        "practice",
        "--matcher",
        "flow",
        "--prompt",
        "make it autumn",
        "--size",
        96,
    )
    report = json.loads(
        mvedit("edit", tmp_path / "in", *options, "--base-steps", 300, "--out", tmp_path / "out")
    )
    assert report["settings"]["sparse"]
    assert (
        mean_psnr(
            read_splat(tmp_path / "out/splat.ply"), load_views(read_capture(tmp_path / "out"), host)
        )
        > 20
    )

    mvedit("viewcrafter", tmp_path / "in", "--out", tmp_path / "crafter")
    assert {p.name: Image.open(p).size for p in (tmp_path / "crafter").iterdir()} == {
        f"{n}.png": (1024, 576) for n in range(4)
    }
    write_video(
        [photograph(c.cropped_to(256, 144)) for c in path.frames.cameras[::2]],
        tmp_path / "diffusion.mp4",
    )
    options = ("--video", tmp_path / "diffusion.mp4", "--size", 96, "--steps", 300)
    mvedit("train", tmp_path / "in", *options, "--out", tmp_path / "a.ply")
    assert mean_psnr(read_splat(tmp_path / "a.ply"), photographed([orbit(48, 96)[3]], host)) > 20


def test_a_saved_capture_is_read_by_pycolmap_and_can_have_the_photos_size(
    captures, garden, host, tmp_path
):
    small = load_views(read_capture(captures / "garden"), host, 48).subset([0, 5])
    edited = repainted(
        small, host, lambda view: view.image() + torch.tensor([0, 0, 0.2])[:, None, None]
    )
    write_capture(edited, tmp_path, Progress(), full_size=True)
    model = pycolmap.Reconstruction(tmp_path / "sparse/0")
    assert model.num_points3D() == len(garden.points)
    image = model.find_image_with_name(garden[5].name)
    np.testing.assert_allclose(
        image.cam_from_world().matrix(), garden[5].camera.world_to_camera[:3], atol=1e-9
    )
    np.testing.assert_allclose(image.camera.calibration_matrix(), garden[5].camera.intrinsics)
    truth = (garden[5].image() + torch.tensor([0, 0, 0.2])[:, None, None]).clamp(max=1)
    saved = load_views(read_capture(tmp_path), host)[1].image()
    assert psnr((saved - truth) ** 2) > psnr((resize(edited[1].image(), 128, 96) - truth) ** 2) + 10
