"""Carrying edited views into a splat."""

from dataclasses import replace

import pytest
import torch
from scenes import CPU, cropped, mean_psnr, near_the_cottage, repainted

from mvedit_core.capture.layers import Layers
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import View, Views
from mvedit_core.errors import MVEditError
from mvedit_core.imaging.operations import box_blur, pixel_centres, psnr
from mvedit_core.selection.masks import with_selections
from mvedit_core.splats.blending import blend
from mvedit_core.splats.files import read_splat, write_splat
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat
from mvedit_core.splats.render.rasterisers import render
from mvedit_core.splats.training import train_splat

QUICK = FinetuneSettings(epochs=2)


def swapped(view):
    return view.image().roll(1, 0)


def test_fine_tuning_on_the_unedited_photos_loses_nothing(garden, garden_splat, host):
    key = garden_splat.key
    with torch.inference_mode():  # as in ComfyUI
        tuned = finetune_splat(garden_splat.map(torch.clone), garden, host, QUICK)
    assert mean_psnr(tuned, garden) >= mean_psnr(garden_splat, garden)
    assert garden_splat.key == key


def test_a_flat_colour_reaches_the_ply(garden, garden_splat, host, tmp_path):
    scratch, pink = host.scratch(), torch.tensor([0.9, 0.2, 0.6])[:, None, None]
    views = Views(tuple(view.with_image(pink.expand(3, 96, 128), scratch) for view in garden))
    write_splat(
        finetune_splat(garden_splat, views, host, FinetuneSettings(epochs=3)), tmp_path / "pink.ply"
    )
    assert mean_psnr(read_splat(tmp_path / "pink.ply"), views) > 33


def test_masked_pixels_do_not_train_and_transparent_ones_stay_empty(garden, garden_splat, host):
    scratch, left = (
        host.scratch(),
        (torch.arange(128) < 64).expand(1, 96, 128).float(),
    )

    def first_view_with(**layers):
        view = View.from_layers("a", garden[0].camera, Layers(**layers), scratch)
        return Views((view,), garden.points)

    spoiled = first_view_with(image=garden[0].image() * left, valid=left)
    tuned = finetune_splat(garden_splat, spoiled, host, FinetuneSettings(epochs=10))
    assert mean_psnr(tuned, garden.subset([0])) > mean_psnr(garden_splat, garden.subset([0])) - 0.5

    cut_out = first_view_with(image=1 - left * (1 - garden[0].image()), alpha=left)
    alpha = next(render(train_splat(cut_out, host, steps=200), cut_out.cameras, CPU))[3]
    assert alpha[:, :60].mean() > 0.9
    assert alpha[:, 68:].mean() < 0.05


@pytest.mark.parametrize("photos_known", [True, False])
def test_a_recolouring_at_a_quarter_of_the_size_keeps_the_detail(
    captures, garden, garden_splat, host, photos_known
):
    small = load_views(read_capture(captures / "garden"), host, 32)
    edited = repainted(small, host, swapped)
    tuned = finetune_splat(
        garden_splat, edited if photos_known else replace(edited, unedited=None), host, QUICK
    )
    before, after = (
        torch.stack([canvas[:3] for canvas in render(splat, garden.cameras, CPU)]).flatten(0, 1)
        for splat in (garden_splat, tuned)
    )
    assert (after - box_blur(after, 1)).abs().mean() > 0.9 * (
        before - box_blur(before, 1)
    ).abs().mean()
    assert (
        mean_psnr(tuned, repainted(garden, host, swapped)) > mean_psnr(garden_splat, garden) - 2.5
    )


def test_old_colours_do_not_linger_in_the_higher_bands(garden, garden_splat, host):
    rest = torch.zeros(len(garden_splat), 3, 3)
    rest[:, 0, 0] = 0.2  # red, from one side
    shiny = replace(garden_splat, sh_rest=rest)
    turned = finetune_splat(
        shiny, repainted(garden, host, swapped), host, replace(QUICK, geometry="frozen")
    )
    assert turned.sh_rest[:, 0].median(0).values.tolist() == pytest.approx([0, 0.2, 0], abs=0.02)
    flat = repainted(garden, host, lambda view: torch.full_like(view.image(), 0.4))
    assert finetune_splat(shiny, flat, host, QUICK).sh_rest.abs().mean() < 0.15 * rest.abs().mean()


@pytest.mark.parametrize("schedule", ["fast", "paper"])
def test_geometry_is_frozen_or_free(garden, garden_splat, host, schedule):
    views = repainted(garden.subset([0, 1, 2]), host, lambda view: swapped(view).roll(1, 2))
    for geometry in ("frozen", "free"):
        tuned = finetune_splat(
            garden_splat,
            views,
            host,
            FinetuneSettings(epochs=3, schedule=schedule, geometry=geometry),
        )
        assert mean_psnr(tuned, views) > mean_psnr(garden_splat, views)
        for name in ("means", "log_scales", "quats", "opacity_logits"):
            same = torch.equal(getattr(tuned, name), getattr(garden_splat, name))
            assert same == (geometry == "frozen"), name


@pytest.fixture(scope="module")
def marked(garden, shared_host):
    return with_selections(garden, torch.cat([near_the_cottage(v) for v in garden]), shared_host)


def test_gaussians_outside_the_masks_come_out_bit_for_bit(marked, garden_splat, host):
    edited = repainted(marked, host, swapped)
    tuned = finetune_splat(garden_splat, edited, host, QUICK)
    pairs = zip(tuned.tensors().values(), garden_splat.tensors().values(), strict=True)
    changed = torch.cat([(a != b).reshape(len(a), a[0].numel()) for a, b in pairs], 1).any(1)
    distances = garden_splat.means[:, [0, 2]].norm(dim=1)
    assert changed[distances < 1].float().mean() > 0.97
    assert changed[distances > 1.6].float().mean() < 0.01
    inside = near_the_cottage(marked[0])[0] > 0
    error = next(render(tuned, marked.cameras, CPU))[:3] - edited[0].image()
    assert psnr(error[:, inside] ** 2) > 22


def test_masks_that_select_nothing_or_do_not_fit_are_refused(garden, garden_splat, host):
    with pytest.raises(MVEditError, match="select no part"):
        finetune_splat(garden_splat, with_selections(garden, torch.zeros(16, 48, 64), host), host)
    with pytest.raises(MVEditError, match="1 masks of 128x96 for 16 views"):
        with_selections(garden, torch.ones(1, 96, 128), host)


def test_a_new_shape_grows_inside_its_masks_and_blends_away(garden, garden_splat, host):
    """A ball comes to rest on the roof."""
    views, scratch, edits = (
        garden.subset([0, 2, 4, 6, 8, 10, 12, 14]),
        host.scratch(),
        [],
    )
    for view in views:
        centre, depth = view.camera.project(top := torch.tensor([0.0, -1.9, 0]))
        offsets = (pixel_centres(128, 96) - centre) * depth / view.camera.fx
        ball = (offsets.norm(dim=-1) < 0.3)[None].float()
        image = view.image().lerp(torch.tensor([1.0, 0, 1])[:, None, None], ball)
        selection = (offsets.norm(dim=-1) < 0.7)[None].float()
        edits.append(view.with_image(image, scratch).with_selection(selection, scratch))
    edited = Views(tuple(edits), unedited=views)
    frozen, grown = (
        finetune_splat(garden_splat, edited, host, FinetuneSettings(epochs=26, geometry=geometry))
        for geometry in ("frozen", "grow")
    )
    assert len(grown) > len(garden_splat)
    assert mean_psnr(grown, edited) > mean_psnr(frozen, edited) + 1
    far = (garden_splat.means - top).norm(dim=1) > 3
    assert (grown.sh_dc[: len(far)] == garden_splat.sh_dc)[far].float().mean() > 0.97

    pictures = [
        next(render(blend(garden_splat, grown, a), views.cameras, CPU)) for a in (0, 1e-3, 0.5, 1)
    ]
    assert psnr((pictures[0] - pictures[1]) ** 2) > 55
    distances = [float((picture - pictures[0]).abs().mean()) for picture in pictures]
    assert 0.2 < distances[2] / distances[3] < 0.8
    with pytest.raises(MVEditError, match="not fine-tuned from this original"):
        blend(garden_splat, grown.map(lambda value: value.flip(0)), 0.5)


def test_what_was_cropped_away_is_not_painted_back(garden, garden_splat, host):
    island = cropped(garden_splat, 1.8)
    tuned = finetune_splat(
        island, repainted(garden, host, swapped), host, FinetuneSettings(epochs=4, geometry="free")
    )
    before, after = (next(render(splat, garden.cameras, CPU)) for splat in (island, tuned))
    assert after[3][before[3] < 0.01].mean() < 0.01
    assert psnr((after[:3] - before[:3].roll(1, 0)) ** 2) > 27
