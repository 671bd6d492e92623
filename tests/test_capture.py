"""Reading captures. Cameras are checked by where points land in the loaded pictures."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pycolmap
import pytest
import torch
import twin
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import empty_the_caches
from spots import (
    HEIGHT,
    LENSES,
    POSE,
    WIDTH,
    assert_spot_on_point,
    colmap_model,
    load,
    spot_photo,
    transforms,
    write,
)

from mvedit_core.capture.camera import inverse_of_pose
from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import read_capture
from mvedit_core.errors import MVEditError
from mvedit_core.imaging.operations import normalised, pixel_centres, sample
from mvedit_core.matching.depth import reproject
from mvedit_core.matching.warp import Match
from mvedit_core.runtime.progress import Progress


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("model", LENSES)
def test_colmap_photos_are_undistorted_and_resized(tmp_path, host, model, binary):
    colmap_model(tmp_path / "sparse/0", ["a.png"], model, binary)
    spot_photo(tmp_path / "images/a.png", model)
    views = load(tmp_path, host)
    assert views[0].image().shape == (3, 150, 200)
    assert views.points.colours.tolist() == [[10, 20, 30]]
    assert_spot_on_point(views)


@pytest.mark.parametrize("model", ["OPENCV", "OPENCV_FISHEYE"])
def test_transforms_json_photos_are_undistorted(tmp_path, host, model):
    keys = ("k1", "k2", "p1", "p2") if model == "OPENCV" else ("k1", "k2", "k3", "k4")
    distortion = dict(zip(keys, LENSES[model][4:], strict=True))
    write(tmp_path, transforms(["images/a.png"], camera_model=model, **distortion))
    spot_photo(tmp_path / "images/a.png", model)
    assert_spot_on_point(load(tmp_path, host))


@pytest.mark.parametrize("kind", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1), (2, 0), (5, 0)])
def test_rotated_photos_come_upright_with_their_cameras(tmp_path, host, orientation, turns, kind):
    colmap_model(tmp_path / "sparse/0", [f"a.{kind}", f"b.{kind}"])
    spot_photo(tmp_path / f"images/a.{kind}")
    spot_photo(tmp_path / f"images/b.{kind}", orientation=orientation)
    plain, rotated = views = load(tmp_path, host)
    assert torch.equal(rotated.image(), plain.image().rot90(turns, (1, 2)))
    assert_spot_on_point(views)


@pytest.mark.parametrize(("scale", "width"), [(0.5, 160), (5, 200)])
def test_photos_of_another_size_than_their_camera(tmp_path, host, scale, width):
    colmap_model(tmp_path / "sparse/0", ["a.jpg"])
    spot_photo(tmp_path / "images_2/a.jpg", scale=scale)
    views = load(tmp_path, host)
    assert views[0].camera.width == width
    assert_spot_on_point(views)


def test_colmap_names_and_the_largest_model(tmp_path):
    colmap_model(tmp_path / "sparse/0", ["left/1.png"])
    colmap_model(tmp_path / "sparse/1", ["left/1.png", "right/1.png", "my café.PNG", "lost/1.png"])
    for name in ("left/1.png", "right/1.png", "my café.png", "left/2.png", "left/._1.png"):
        spot_photo(tmp_path / "images" / name)
    capture = read_capture(tmp_path)
    assert [photo.name for photo in capture.photos] == ["left/1.png", "my café.png", "right/1.png"]
    assert capture.skipped == {
        "lost/1.png": "the photo is missing",
        "left/2.png": "it has no camera",
    }
    assert "sparse/1" in capture.notes[0]


@pytest.mark.parametrize(
    "written",
    [
        "./images/a.png",
        "images/a",
        "images\\A.PNG",
        "C:\\scans\\images\\a.png",
        "/mnt/x/images/a.png",
        "a.png",
        " images/a.png\N{NO-BREAK SPACE}",
    ],
)
def test_a_photo_is_found_however_its_path_is_written(tmp_path, written):
    spot_photo(tmp_path / "images/a.png")
    text = json.dumps(transforms([written]), indent=1).replace("\n", "\r\n")
    (tmp_path / "transforms.json").write_bytes(text.encode("utf-8-sig"))
    assert [photo.name for photo in read_capture(tmp_path).photos] == ["a.png"]


def test_a_text_model_saved_by_an_editor_keeps_every_photo(tmp_path):
    colmap_model(tmp_path / "sparse", ["a.png", "b.png"])
    for path in (tmp_path / "sparse").iterdir():
        path.write_bytes(path.read_text().strip().replace("\n", "\r\n").encode("utf-8-sig"))
    for name in ("a.png", "b.png"):
        spot_photo(tmp_path / "images" / name)
    assert [photo.name for photo in read_capture(tmp_path).photos] == ["a.png", "b.png"]


def test_a_camera_file_cannot_reach_outside_its_capture(tmp_path):
    spot_photo(tmp_path / "private.png")
    spot_photo(tmp_path / "capture/images/a.png")
    outside = ["../private.png", str(tmp_path / "private.png")]
    write(tmp_path / "capture", transforms(["images/a.png", *outside]))
    assert list(read_capture(tmp_path / "capture").skipped) == outside


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "png"), ("CMYK", "tif"), ("I;16", "png"), ("RGBA", "webp")],
)
def test_every_kind_of_picture_gives_the_same_view(tmp_path, host, mode, suffix):
    spot_photo(tmp_path / "a.png")
    grey = Image.open(tmp_path / "a.png").convert("L")
    other = (
        Image.fromarray(np.array(grey, np.uint16) * 257) if mode == "I;16" else grey.convert(mode)
    )
    other.save(tmp_path / f"b.{suffix}", lossless=True)
    write(tmp_path, transforms(["a.png", f"b.{suffix}"]))
    first, second = load(tmp_path, host)
    assert torch.equal(first.image(), second.image())


def test_a_saved_capture_loads_as_it_was(tmp_path, host):
    colmap_model(tmp_path / "in/sparse/0", ["cam/a.png"], "OPENCV")
    spot_photo(tmp_path / "in/images/cam/a.png", "OPENCV")
    photo = np.array(Image.open(tmp_path / "in/images/cam/a.png").convert("RGBA"))
    photo[200:, :, 3] = 0
    Image.fromarray(photo).save(tmp_path / "in/images/cam/a.png")
    (tmp_path / "in/masks/cam").mkdir(parents=True)
    mask = np.tile(np.arange(WIDTH) > 100, (HEIGHT, 1))
    Image.fromarray(mask).save(tmp_path / "in/masks/cam/a.png.png")
    before = load(tmp_path / "in", host)
    write_transforms(before, tmp_path / "out", Progress())
    after = load(tmp_path / "out", host)

    layers = before[0].layers()
    assert layers.valid[0, 75, [0, -1]].tolist() == [0, 1]
    assert layers.alpha[0, [0, -1], 100].tolist() == [1, 0]
    assert after[0].name == "cam/a.png"
    torch.testing.assert_close(vars(after[0].layers()), vars(layers), atol=0.08, rtol=0)
    np.testing.assert_allclose(after[0].camera.world_to_camera, POSE, atol=1e-9)
    np.testing.assert_allclose(after[0].camera.intrinsics, before[0].camera.intrinsics)
    np.testing.assert_array_equal(after.points.positions, before.points.positions)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({}, "has no 'frames'"),
        (3, "not valid"),
        (transforms(["float.tif"]), "floating-point"),
        (transforms(["gone.png"]), "None of the photos"),
        (transforms(["a.png", "a.png"]), "one name"),
        (transforms(["a.png"], w=HEIGHT, h=WIDTH), "320x240, but its camera is 240x320"),
        (transforms(["a.png"], fl_x=0), "invalid"),
        (transforms(["a.png"], fl_x=None, fl_y=None), "Frame 1 .* has no 'fl_x'"),
        (transforms(["a.png"], camera_model="EQUIRECTANGULAR"), "EQUIRECTANGULAR camera model"),
        (
            transforms(["a.png"], frames=[{"file_path": "a.png", "transform_matrix": [1]}]),
            "not 4x4",
        ),
        (transforms(["cut.png"]), "cut.png cannot be read"),
    ],
)
def test_a_bad_capture_gets_a_message(tmp_path, host, document, message):
    spot_photo(tmp_path / "a.png")
    Image.new("F", (WIDTH, HEIGHT), 0.5).save(tmp_path / "float.tif")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:300])
    write(tmp_path, document)
    with pytest.raises(MVEditError, match=message):
        load(tmp_path, host)


def test_a_view_is_rebuilt_when_the_cache_loses_it(tmp_path, host):
    spot_photo(tmp_path / "a.png")
    write(tmp_path, transforms(["a.png"]))
    views = load(tmp_path, host)
    empty_the_caches(host)
    assert_spot_on_point(views)

    empty_the_caches(host)
    spot_photo(tmp_path / "a.png", "OPENCV")
    with pytest.raises(MVEditError, match="changed during the job"):
        views[0].image()
    assert load(tmp_path, host).key != views.key


@given(
    st.sampled_from(list(LENSES)),
    st.integers(120, 400),
    st.sampled_from([0.5, 0.7, 1, 2.3]),
    st.sampled_from([1, 3, 6, 8]),
)
def test_any_lens_size_and_turn_keeps_the_spot_on_its_point(
    tmp_path_factory, shared_host, model, size, scale, orientation
):
    colmap_model((folder := tmp_path_factory.mktemp("capture")) / "sparse", ["a.png"], model)
    spot_photo(folder / "images/a.png", model, scale, orientation)
    assert_spot_on_point(load(folder, shared_host, size))


@given(st.lists(st.floats(-3, 3), min_size=6, max_size=6), st.floats(0.01, 100))
def test_a_pose_is_inverted_whatever_its_scale_and_refused_if_mirrored(numbers, scale):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = pycolmap.Rotation3d(np.array(numbers[:3])).matrix(), numbers[3:]
    inverse = inverse_of_pose(pose * [scale, scale, scale, 1])
    np.testing.assert_allclose(inverse @ pose, np.eye(4), atol=1e-9)
    with pytest.raises(ValueError, match="not a rotation"):
        inverse_of_pose(pose * [1, 1, -1, 1])


@given(st.integers(8, 60), st.integers(8, 60), st.integers(0, 3), st.floats(-0.3, 0.3))
def test_a_warp_fetches_the_same_point_from_another_view(width, height, quarters, shift):
    def depth_of_a_wall(camera):  # at z = 1
        rays = camera.unproject(torch.ones(camera.height, camera.width))[..., 2] - camera.centre[2]
        return (1 - camera.centre[2]) / rays

    a = twin.tilted_camera().resized(width, height).zoomed(3)
    moved = a.world_to_camera + shift * np.eye(4, k=3)
    b = replace(twin.tilted_camera(90, 70), world_to_camera=moved).turned(quarters)
    match = Match.unpack(reproject(a, depth_of_a_wall(a), b, depth_of_a_wall(b), 0.03).packed())
    ours, theirs = (camera.unproject(depth_of_a_wall(camera)).movedim(-1, 0) for camera in (a, b))
    assert match.overlap == 1
    torch.testing.assert_close(sample(theirs, match.warp_ab), ours, atol=2e-3, rtol=0)


@given(st.integers(0, 3), st.integers(8, 90), st.integers(8, 90))
def test_unprojecting_and_projecting_undo_each_other(quarters, width, height):
    camera = twin.tilted_camera().resized(width, height).turned(quarters)
    depth = torch.linspace(1, 5, width * height).view(camera.height, camera.width)
    pixels, depths = camera.project(camera.unproject(depth))
    torch.testing.assert_close(
        pixels, pixel_centres(camera.width, camera.height), atol=1e-3, rtol=0
    )
    torch.testing.assert_close(depths, depth)


@pytest.mark.parametrize(("name", "count"), [("bear", 96), ("banana", 16), ("sceaux", 11)])
def test_real_captures_show_their_points_in_their_colours(data, host, name, count):
    views = load(data / name, host, 256)
    assert len(views) == count
    greys, scores = torch.tensor(views.points.colours).float().mean(1), []
    for view in views:
        pixels, depths = view.camera.project(torch.tensor(views.points.positions))
        grid = normalised(pixels, view.camera.width, view.camera.height)
        seen = (grid.abs() < 1).all(1) & (depths > 0)
        # Hidden points count too, so compare with the same test three pixels off.
        found = [
            sample(view.image(), grid[None, seen] + shift).mean((0, 1)) for shift in (0, 6 / 256)
        ]
        scores.append(torch.stack([greys[seen], *found]).corrcoef()[0, 1:])
    aligned, shifted = torch.stack(scores).mean(0)
    assert aligned > 0.4
    assert aligned > shifted + 0.1


def test_pictures_save_after_pycolmap_has_been_used(tmp_path):
    """Importing pycolmap before zlib has been seen to corrupt the heap."""
    colmap_model(tmp_path / "in/sparse/0", ["a.png"], "OPENCV")
    spot_photo(tmp_path / "in/images/a.png", "OPENCV")
    command = [sys.executable, "-c", "from mvedit_core.cli import main; main()", "convert"]
    subprocess.run([*command, tmp_path / "in", tmp_path / "out"], check=True)
    assert Image.open(tmp_path / "out/images/a.png").size == (WIDTH, HEIGHT)
