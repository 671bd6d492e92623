"""Edits that come back resized, cropped or shifted, and crops of small selections."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import near

from mvedit_core.capture.edits import load_edits, with_edits
from mvedit_core.capture.layers import Layers
from mvedit_core.capture.loading import edit_layers, read_capture
from mvedit_core.capture.picking import pick
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.imaging.files import read_picture, save_picture
from mvedit_core.imaging.locating import aligned_edit, locate
from mvedit_core.imaging.operations import dilated, psnr, resize
from mvedit_core.imaging.placement import Placement


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 4, 8, 16]))
def test_padding_moves_and_changes_no_pixel(width, height, multiple):
    picture, padded = torch.rand(3, height, width), Placement.padded((width, height), multiple)
    canvas = padded.take(picture)
    assert canvas.shape[1] % multiple == canvas.shape[2] % multiple == 0
    assert torch.equal(canvas[:, -1, -1], picture[:, -1, -1])
    assert torch.equal(padded.laid_over(canvas, 1 - picture), picture)


@pytest.mark.parametrize(
    ("box", "canvas"),
    [
        ((0, 0, 128, 96), (200, 144)),  # stretched
        ((16, 0, 96, 96), (256, 256)),  # cropped to a square
        ((3, -2, 128, 96), (128, 96)),  # shifted
        ((4.5, 2, 121, 92), (320, 240)),  # zoomed in
    ],
)
def test_a_recoloured_edit_is_found_to_half_a_pixel(garden, box, canvas):
    photo = garden[0].image()
    edit = 1 - Placement(box, canvas, (128, 96)).take(photo).roll(1, 0) ** 2
    found, likeness = locate(edit, photo, Placement.padded((128, 96), 1).refits(canvas))
    assert likeness > 0.5
    assert found.box == pytest.approx(box, abs=0.5)


def test_a_real_restyling_that_was_zoomed_and_shifted_is_brought_back(data):
    for name in ("frame_00001.jpg", "frame_00040.jpg", "frame_00080.jpg"):
        photo, edit = (
            read_picture(data / f / name, (256, 256)) for f in ("bear/images", "bear-vangogh")
        )
        moved = Placement((9, 2, 244, 246), (300, 300), (256, 256))
        found = locate(moved.take(edit), photo, Placement.padded((256, 256), 1).refits((300, 300)))
        assert found[0].box == pytest.approx(moved.box, abs=2)


def test_an_edit_in_place_is_not_resampled_and_a_stranger_is_refused(garden):
    photo = garden[0].image()
    assert torch.equal(aligned_edit(photo.flip(0), photo, "")[0], photo.flip(0))
    noise = torch.rand(3, 200, 90, generator=torch.Generator().manual_seed(0))
    with pytest.raises(MVEditError, match="edit of another photo"):
        aligned_edit(noise, photo, "noise.png")


def test_a_folder_of_cropped_edits_loads_aligned(captures, garden, host, tmp_path):
    save_picture(
        resize(garden[2].image()[[2, 1, 0], :, 16:112], 192, 192), tmp_path / garden[2].name
    )
    (edit,), notes = load_edits(read_capture(captures / "garden"), tmp_path, host, 512)
    assert notes == ["1 of the 16 photos have an edit."]
    assert psnr((edit.image() - garden[2].image().flip(0))[..., 18:110] ** 2) > 30
    assert edit.layers().unseen[0, 50, [8, 64, 120]].tolist() == [1, 0, 1]


def test_an_upright_edit_of_a_turned_photo_and_a_transparent_layer(garden, host):
    photo = garden[0].image()
    for turns in (1, 2, 3):
        assert torch.equal(
            aligned_edit(photo.flip(0).rot90(turns, (1, 2)), photo, "", turns)[0], photo.flip(0)
        )
    layer = torch.zeros(4, 96, 128)
    layer[[0, 3], 40:44, 60:70] = 1
    (painted,) = with_edits(garden.subset([0]), [layer], host)
    assert torch.equal(painted.image(), photo.lerp(layer[:3], layer[3:]))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_an_upright_transparent_layer_goes_on_a_turned_photo(garden, turns):
    photo, layer = garden[0].image(), torch.zeros(4, 96, 128)
    layer[[0, 3], 40:44, 60:70] = 1
    image, _ = edit_layers(layer.rot90(turns, (1, 2)), Layers(photo), "", turns)
    torch.testing.assert_close(image, photo.lerp(layer[:3], layer[3:]))


def test_a_small_selection_is_edited_at_the_models_size_and_stitched_back(garden, host):
    scratch, views = host.scratch(), garden.subset([0, 1, 2])
    masks = [
        near(views[0], [0, -1.5, 0], 0.9),
        near(views[1], [0, -1.5, 0], 0.9),
        torch.zeros(1, 96, 128),
    ]
    items = tuple(v.with_selection(m, scratch) for v, m in zip(views, masks, strict=True))
    sampler, shapes = load_sampler("practice", "splash it with paint", host), set()
    sampler.editor.denoiser.register_forward_hook(lambda *call: shapes.add(call[2].shape))
    edited = edit_views(type(views)(items), None, sampler, host, GuidanceSettings(mode="off"))
    assert shapes == {(3, 8, 64, 64)}  # and the view with nothing selected never met the model
    for photo, edit, mask in zip(views, edited, masks, strict=True):
        change = (edit.image() - photo.image()).abs().amax(0, keepdim=True)
        assert change[dilated(mask, 2) == 0].max() == 0
        assert not mask.any() or change[mask > 0].mean() > 0.1


NAMES = ["a.jpg", "my photo.jpg", "x, y.png", "cam/0007.jpg", "2.jpg", "it's.jpg"]


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("", []),
        ("1, 3-4;6", [0, 2, 3, 5]),
        ("1 3", [0, 2]),
        ('"MY PHOTO", a', [1, 0]),
        ("x, y.png\r\ncam\\0007\n2.jpg\nit's", [2, 3, 4, 5]),
    ],
)
def test_views_are_picked_by_name_or_number(text, places):
    assert pick(NAMES, text) == places


@pytest.mark.parametrize(("text", "cause"), [("7", "no view"), ("0", "no view"), ("2", "could be")])
def test_a_pick_that_is_wrong_or_unclear_is_refused(text, cause):
    with pytest.raises(MVEditError, match=cause):
        pick(NAMES, text)
