"""Paint is sharp and stays local. What no anchor sees gets no new colour."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from PIL import Image
from scenes import cropped, near, repainted, share_painted
from stripes import BLUE, on_white, stripe_masks, turned, whole_stripes

from mvedit_core.capture.edits import load_edits, with_edits
from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.layers import Layers
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import View
from mvedit_core.editing import edit_views
from mvedit_core.editing.paint import painted_area
from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import exact_depth, photograph
from mvedit_core.imaging.files import read_picture, save_picture
from mvedit_core.imaging.operations import dilated, from_pil, resize, to_pil
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.matching.match_set import match_views
from mvedit_core.splats.files import read_splat, write_splat
from mvedit_core.splats.finetuning import finetune_splat
from mvedit_core.splats.render.images import splat_views
from mvedit_core.splats.surface.fusion import Surface, normals_of

ROOF = (337, 245)  # in the first view at 768 px. Nearer the ridge, the splat is not opaque


def changed(before, after):
    """[N] bool, for the old Gaussians."""
    pairs = zip(before.tensors().values(), after.tensors().values(), strict=True)
    columns = [(old != new[: len(old)])[..., None].flatten(1) for old, new in pairs]
    return torch.cat(columns, dim=1).any(1)


def check_stripes(before, after, views, camera, masks, host):
    points = camera.unproject(Surface(before, views, host).seen_by(camera).depth)
    pivot = points[masks[2] > 0].mean(0).double().numpy()
    for degrees in (0, -22, 22, -37, 37):
        side = turned(camera, pivot, degrees)
        assert whole_stripes(on_white(after, side, host), side, masks, points) == 5, degrees
    assert 0.9 < (len(after) - len(before)) / masks.sum() < 1.6
    assert changed(before, after).float().mean() < 0.02
    back = turned(camera, pivot, 180)
    assert (on_white(before, back, host) - on_white(after, back, host)).abs().max() < 0.03


def test_stripes_finer_than_the_views_are_whole_from_the_sides(
    garden, garden_splat, garden_matches, host
):
    """The artist paints on the photo itself, which is six times as large as its view."""
    camera, scratch = garden[0].camera.resized(768, 576), host.scratch()
    photo = View.from_layers(garden[0].name, camera, Layers(photograph(camera)), scratch)
    small = garden[0].with_image(resize(photo.image(), 128, 96), scratch)
    views = replace(garden, items=(replace(small, original=lambda: photo), *garden.items[1:]))
    masks = stripe_masks(768, 576, ROOF, 7, 45)
    anchor = with_edits(views.subset([0]), [photo.image().lerp(BLUE, masks.amax(0))], host)
    matches = match_views(views, garden_matches.matcher, host)
    edited = edit_views(views, matches, None, host, anchors=anchor)
    assert edited[0].layers().selection.mean() < 0.03
    assert not edited[8].layers().selection.any()
    painted = finetune_splat(garden_splat, edited, host)
    check_stripes(garden_splat, painted, garden, camera, masks, host)
    far = [on_white(splat, garden[8].camera, host) for splat in (garden_splat, painted)]
    assert (far[0] - far[1]).abs().max() < 0.03


@pytest.mark.slow
def test_a_splat_with_no_photos_is_painted_in_one_command(mvedit, data, host, tmp_path):
    """The artist paints on one image of the saved views, and leaves it among the others."""
    file, views = data / "splats/plushdog.ply", tmp_path / "views"
    few = ("--max-views", 12)
    mvedit("convert", file, views, "--size", 768, *few)
    photos = load_views(read_capture(views), host, 768)
    painted = photos[9]  # the dog's back
    masks, path = stripe_masks(768, 768, (384, 430), 7, 100), views / "images" / painted.name
    picture = read_picture(path, (768, 768))
    save_picture(picture.lerp(torch.cat([BLUE, torch.ones(1, 1, 1)]), masks.amax(0)), path)
    mvedit("edit", file, "--anchors", views, "--out", tmp_path / "out", "--size", 256, *few)
    assert json.loads((tmp_path / "out/report.json").read_text())["anchors"] == [painted.name]
    before, after = read_splat(file), read_splat(tmp_path / "out/splat.ply")
    check_stripes(before, after, photos, painted.camera, masks, host)
    other = ("--out", tmp_path / "other", "--up=+x", *few)
    assert "other cameras" in mvedit("edit", file, "--anchors", views, *other, fails=True)


def test_a_finished_result_is_retouched_and_its_output_fine_tunes_alike(
    mvedit, captures, garden_splat, tmp_path
):
    shutil.copytree(captures / "garden", tmp_path / "done")
    write_splat(garden_splat, splat := tmp_path / "done/splat.ply")
    image = read_picture(tmp_path / "done/images/garden_000.png", (128, 96))
    image[:, 28:34, 52:66] = BLUE
    save_picture(image, tmp_path / "retouch/garden_000.png")
    out, again = tmp_path / "out", tmp_path / "again.ply"
    mvedit(
        "edit", tmp_path / "done", "--splat", splat, "--anchors", tmp_path / "retouch", "--out", out
    )
    mvedit("finetune", out, "--splat", splat, "--out", again)
    for result in (read_splat(out / "splat.ply"), read_splat(again)):
        assert len(result) - len(garden_splat) == pytest.approx(6 * 14, abs=10)
        assert changed(read_splat(splat), result).float().mean() < 0.02


@pytest.mark.parametrize("quality", [75, 90, 100])
def test_saving_as_jpeg_paints_nothing(garden, tmp_path, quality):
    photo, stroke = garden[0].image(), torch.zeros(1, 96, 128)
    stroke[:, 40:44, 20:60] = 1
    to_pil(photo.lerp(BLUE, stroke)).save(tmp_path / "a.jpg", quality=quality)
    area = painted_area(Layers(photo), from_pil(Image.open(tmp_path / "a.jpg")))
    assert area[stroke > 0].all()
    assert not area[dilated(stroke, 6) == 0].any()


def test_a_faint_retouch_is_found_in_a_lossless_image(garden):
    photo, stroke = garden[0].image(), torch.zeros(1, 96, 128)
    stroke[:, 40:50, 20:60] = 1
    assert torch.equal(painted_area(Layers(photo), photo - 0.03 * stroke), stroke)


def test_the_paint_of_two_anchors_reaches_the_view_between_them(garden, garden_matches, host):
    """Each anchor shows the other's place too, and shows it bare."""
    points = garden[0].camera.unproject(exact_depth(garden[0].camera))
    places = {garden[1].name: points[33, 45], garden[15].name: points[35, 66]}

    def paint(view):
        return view.image().lerp(BLUE, near(view, places[view.name], 0.2))

    anchors = repainted(garden.subset([1, 15]), host, paint)
    between = edit_views(garden, garden_matches, None, host, anchors=anchors)[0]
    for place in places.values():
        assert share_painted(garden[0], between, BLUE)[near(garden[0], place, 0.1) > 0].mean() > 0.8


def test_paint_on_empty_space_is_refused(garden, garden_splat, host):
    island = garden_splat.map(lambda value: value[garden_splat.means[:, [0, 2]].norm(dim=1) < 1.5])
    views = repainted(garden, host, lambda view: on_white(island, view.camera, host))
    views, image = type(views)(views.items), views[0].image()
    image[:, 2:8, 2:8] = BLUE
    anchor = with_edits(views.subset([0]), [image], host)
    edited = edit_views(views, match_by_depth(views, island, host), None, host, anchors=anchor)
    with pytest.raises(MVEditError, match="on no part of the splat"):
        finetune_splat(island, edited, host)


def test_unseen_lawn_takes_the_new_colour_and_the_rest_takes_none(garden, garden_matches, host):
    """Only green things are repainted. One colour map for all would also tint the roof."""

    def greenness(image):
        return image[1:2] - image[0:1].maximum(image[2:3])

    def repaint(view):
        image = view.image()
        return image.lerp(
            image[[1, 2, 0]] * torch.tensor([1.4, 0.5, 0.3])[:, None, None],
            (greenness(image) > 0.04).float(),
        )

    anchor = repainted(garden.subset([0]), host, repaint)
    far = edit_views(garden, garden_matches, None, host, anchors=anchor)[8]
    unseen, photo = far.layers().unseen > 0, garden[8].image()
    error = (far.image() - repaint(garden[8])).abs().amax(0, keepdim=True)
    is_lawn = greenness(photo) > 0.04
    assert error[unseen & is_lawn].median() < 0.08
    others = unseen & (dilated(is_lawn.float(), 3) == 0)
    assert others.sum() > 300
    assert error[others].quantile(0.95) < 0.05


def test_a_surface_that_the_anchor_sees_edge_on_is_unseen(garden, garden_matches, host):
    anchor = repainted(garden.subset([0]), host, lambda view: view.image().flip(0))
    view, eye = edit_views(garden, garden_matches, None, host, anchors=anchor)[3], garden[0].camera
    depth = exact_depth(view.camera)
    normals, facing = normals_of(view.camera, depth)
    rays = torch.tensor(eye.centre).float() - view.camera.unproject(depth)
    from_anchor = torch.cosine_similarity(normals, rays, dim=-1)
    is_matched = garden_matches.between(3, 0).confidence > 0.3
    grazed = is_matched & (facing > 0.6) & (from_anchor < 0.2)
    assert grazed.sum() > 50
    assert view.layers().unseen[0][grazed].mean() > 0.7
    seen_well = is_matched & (from_anchor > 0.5) & (rays.norm(dim=-1) < 1.3 * depth)
    assert seen_well.sum() > 500
    assert view.layers().unseen[0][seen_well].mean() < 0.15


def test_an_unchanged_copy_of_a_transparent_view_is_no_edit(garden, garden_splat, host, tmp_path):
    views = splat_views(cropped(garden_splat, 1.5), garden.cameras[:1], host)
    write_transforms(views, tmp_path / "views", host.progress)
    shutil.copytree(tmp_path / "views/images", tmp_path / "copies")
    (copy,), _ = load_edits(read_capture(tmp_path / "views"), tmp_path / "copies", host, 128)
    assert (copy.image() - views[0].image().clamp(0, 1)).abs().max() < 0.01


def test_an_anchor_file_keeps_its_own_resolution(captures, garden, host, tmp_path):
    save_picture(photograph(garden[0].camera.resized(256, 192)), tmp_path / "garden_000.png")
    (anchor,), _ = load_edits(read_capture(captures / "garden"), tmp_path, host, 64)
    assert (anchor.image().shape, anchor.sharpest().image.shape) == ((3, 48, 64), (3, 192, 256))
