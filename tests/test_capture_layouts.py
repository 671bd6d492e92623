"""The layouts in which other tools leave a capture, and zips of them."""

import gc
import json
import shutil
import zipfile

import numpy as np
import pycolmap
import pytest
from PIL import Image
from scenes import empty_the_caches
from spots import (
    WIDTH,
    assert_spot_on_point,
    colmap_model,
    inria_cameras,
    llff_rows,
    load,
    spot_photo,
    transforms,
)

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.errors import MVEditError


def test_llff(tmp_path, host):
    np.save(tmp_path / "poses_bounds.npy", llff_rows(2))
    for name in ("images_2/a.png", "images_2/b.png", "images_8/a.png"):
        spot_photo(tmp_path / name, "SIMPLE_PINHOLE", 0.5)
    assert_spot_on_point(views := load(tmp_path, host))
    assert [view.name for view in views] == ["a.png", "b.png"]
    (tmp_path / "images_2/a.png").unlink()
    with pytest.raises(MVEditError, match="2 cameras, and its images folder 1 photos"):
        read_capture(tmp_path)


def test_llff_runs_no_pickle(tmp_path):
    np.save(tmp_path / "poses_bounds.npy", llff_rows(1).astype(object))
    with pytest.raises(MVEditError, match="Python objects"):
        read_capture(tmp_path)


def test_the_cameras_json_of_3dgs(tmp_path, host):
    (tmp_path / "cameras.json").write_text(json.dumps(inria_cameras(["a.1", "b.png"])))
    for name in ("a.1.JPG", "b.png"):
        spot_photo(tmp_path / "images" / name, "SIMPLE_PINHOLE")
    assert_spot_on_point(views := load(tmp_path, host))
    assert len(views) == 2


def test_nerf_synthetic_takes_the_training_views_unless_another_file_is_named(tmp_path, host):
    for split in ("train", "test"):
        frames = transforms([f"./{split}/r_0"])["frames"]
        document = {"camera_angle_x": 2 * np.arctan(WIDTH / 600), "frames": frames}
        (tmp_path / f"transforms_{split}.json").write_text(json.dumps(document))
        spot_photo(tmp_path / split / "r_0.png", "SIMPLE_PINHOLE")
    assert "not transforms_test.json" in read_capture(tmp_path).notes[0]
    for path, name in ((tmp_path, "train"), (tmp_path / "transforms_test.json", "test")):
        assert_spot_on_point(views := load(path, host))
        assert [view.name for view in views] == [f"{name}/r_0.png"]


def test_a_text_model_without_its_blank_lines_or_its_points(tmp_path, host):
    colmap_model(tmp_path / "sparse", names := ["1.png", "2", "3.png"])
    (tmp_path / "sparse/points3D.txt").unlink()
    path = tmp_path / "sparse/images.txt"
    path.write_text(path.read_text().replace("\n\n", "\n") + "1 2 -1 3.5 4 7 1 1 1 2 2 2\n")
    for name in names:
        spot_photo(tmp_path / f"images/{name[0]}.png")
    assert_spot_on_point(views := load(tmp_path, host))
    assert len(views) == 3


def test_a_linked_images_folder_is_followed_and_a_loop_is_not(tmp_path):
    colmap_model(tmp_path / "sparse", ["a.png"])
    spot_photo(tmp_path / "a_originals/a.png")
    (tmp_path / "images").symlink_to("a_originals")
    (tmp_path / "a_originals/up").symlink_to("..")
    assert read_capture(tmp_path).photos[0].path == tmp_path / "images/a.png"


def blank_photos(folder, sizes):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("1", size).save(folder / name, "PNG")


@pytest.mark.parametrize(
    "place",
    ["cameras/colmap-rigs", "cameras/colmap-text-subfolders", "banana/sparse/0", "sceaux/sparse/0"],
)
def test_real_models_reproject_as_they_do_in_pycolmap(data, tmp_path, place):
    model = pycolmap.Reconstruction(data / place)
    shutil.copytree(data / place, tmp_path / "sparse", copy_function=shutil.copyfile)
    with pytest.raises(MVEditError, match="None of the photos"):
        read_capture(tmp_path)
    images = {image.name: image for image in model.images.values()}
    blank_photos(
        tmp_path / "images", {n: (i.camera.width, i.camera.height) for n, i in images.items()}
    )
    capture = read_capture(tmp_path)
    assert len(capture.photos) == len(images)
    points = np.float32([point.xyz for point in model.points3D.values()])
    np.testing.assert_array_equal(np.sort(capture.points.positions, 0), np.sort(points, 0))
    for photo in capture.photos:
        image = images[photo.name]
        expected = image.camera.calibration_matrix() @ image.cam_from_world().matrix()
        found = photo.camera.intrinsics @ photo.camera.world_to_camera[:3]
        np.testing.assert_allclose(found, expected, atol=1e-6 * found.max())  # text has six digits
        assert photo.lens.coefficients == tuple(
            image.camera.params[image.camera.extra_params_idxs()]
        )


def test_the_cameras_of_a_real_3dgs_run_look_at_its_points(data, tmp_path):
    shutil.copytree(data / "cameras/inria", tmp_path / "run", copy_function=shutil.copyfile)
    (tmp_path / "run").chmod(0o755)
    entries = json.loads((tmp_path / "run/cameras.json").read_text())
    blank_photos(tmp_path / "run/images", {f"{e['img_name']}.jpg": (396, 297) for e in entries})
    capture = read_capture(tmp_path)
    cameras = [photo.camera for photo in capture.photos]
    # The subject is where the cameras' axes meet. It must be solid, and in every picture.
    across = [np.eye(3) - np.outer(camera.forward, camera.forward) for camera in cameras]
    middle = np.linalg.solve(
        sum(across), sum(a @ c.centre for a, c in zip(across, cameras, strict=True))
    )
    assert (np.linalg.norm(capture.points.positions - middle, axis=1) < 1).sum() > 1000
    assert len(cameras) == len(entries)
    for camera in cameras:
        x, y, depth = camera.intrinsics @ camera.world_to_camera[:3] @ [*middle, 1]
        assert depth > 0
        assert 0 < x / depth < 396
        assert 0 < y / depth < 297


def test_a_real_nerf_synthetic_camera_looks_at_the_origin(data, host):
    (view,) = load(data / "cameras/blender", host)
    x, y, depth = view.camera.intrinsics @ view.camera.world_to_camera[:3, 3]
    assert (x / depth, y / depth) == pytest.approx(
        (view.camera.width / 2, view.camera.height / 2), abs=0.01
    )
    assert depth == pytest.approx(4.031, abs=1e-3)
    assert view.layers().alpha is not None


def zip_of(folder, path, outer="my scan/", more=()):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, outer + file.relative_to(folder).as_posix())
        for name in more:
            archive.writestr(name, "litter")
    return path


@pytest.fixture
def scan(tmp_path):
    colmap_model(tmp_path / "scan/sparse/0", ["café_庭.png"], binary=True)
    spot_photo(tmp_path / "scan/images/café_庭.png")
    return tmp_path / "scan"


@pytest.mark.parametrize("outer", ["", "my scan/", "my scan\\"])
def test_a_zip_gives_the_same_views_and_leaves_nothing_behind(scan, tmp_path, host, outer):
    litter = ("__MACOSX/my scan/._a.png", ".DS_Store", f"{outer}images/Thumbs.db")
    capture = read_capture(zip_of(scan, tmp_path / "a.ZIP", outer, litter), host)
    views, skipped = load_views(capture, host, 200), capture.skipped
    del capture
    gc.collect()
    empty_the_caches(host)
    assert_spot_on_point(views)
    assert (views.key, skipped) == (load(scan, host).key, {})
    del views
    gc.collect()
    assert list(host.temporary_folder.iterdir()) == [host.store.folder]


def test_a_zip_from_macos_whose_names_are_not_marked_as_utf8(scan, tmp_path, host):
    (scan / "images/café_庭.png").rename(scan / "images/XXXXXXXXXX.png")
    path = zip_of(scan, tmp_path / "a.zip")
    path.write_bytes(path.read_bytes().replace(b"X" * 10, "cafe\u0301_庭".encode()))
    assert_spot_on_point(load(path, host))


@pytest.mark.parametrize("name", ["../x.png", "a/../../x.png", "..\\x.png", "/x.png", "a/C:/x.png"])
def test_a_name_in_a_zip_cannot_lead_outside_it(scan, tmp_path, host, name):
    with pytest.raises(MVEditError, match="leads outside"):
        read_capture(zip_of(scan, tmp_path / "a.zip", more=[name]), host)


def test_a_link_in_a_zip_is_not_followed(tmp_path, host):
    spot_photo(tmp_path / "private.png")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        link = zipfile.ZipInfo("a.png")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, str(tmp_path / "private.png"))
        archive.writestr("transforms.json", json.dumps(transforms(["a.png"])))
    with pytest.raises(MVEditError, match="cannot be read as an image"):
        read_capture(tmp_path / "a.zip", host)
