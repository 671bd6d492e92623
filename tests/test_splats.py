"""Training splats."""

from dataclasses import replace
from statistics import fmean

import pytest
import torch
from skimage.metrics import structural_similarity

from mvedit_core.capture.views import Points, View, Views
from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import orbit, photograph
from mvedit_core.host import Host
from mvedit_core.images import psnr
from mvedit_core.splats.alignment import require_aligned
from mvedit_core.splats.files import read_splat, write_splat
from mvedit_core.splats.losses import ssim
from mvedit_core.splats.rasterisers import render
from mvedit_core.splats.training import finetune_splat, train_splat
from mvedit_core.store import Scratch

CPU = Host(torch.device("cpu"))


def mean_psnr(splat, views):
    canvases = render(splat, views.cameras, CPU)
    return fmean(psnr((next(canvases)[:3] - view.image()) ** 2) for view in views)


def test_ssim_equals_scikit_images_away_from_the_border():
    a, b = torch.zeros(2, 3, 40, 40, dtype=torch.float64)
    a[:, 10:30, 10:30], b[:, 10:30, 10:30] = torch.rand(
        2, 3, 20, 20, generator=torch.Generator().manual_seed(0)
    )
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    expected = structural_similarity(a.numpy(), b.numpy(), data_range=1, full=True, **options)[1]
    assert float(ssim(a, b)) == pytest.approx(expected.mean(), abs=1e-5)
    assert torch.autograd.gradcheck(ssim, (a[:1, 8:14, 8:14].requires_grad_(), b[:1, 8:14, 8:14]))


def test_training_densifies_and_predicts_unseen_views(garden, garden_splat, host):
    scratch = Scratch(host.temporary_folder)
    between = [
        View.from_layers("v", c, {"image": photograph(c)}, scratch) for c in orbit(32, 128)[1::8]
    ]
    assert len(garden_splat) > len(garden.points)
    assert mean_psnr(garden_splat, Views(tuple(between))) > 22


def test_training_needs_no_points(garden, host):
    views = replace(garden, points=Points())
    assert mean_psnr(train_splat(views, host, steps=300), views) > 19


def test_fine_tuning_on_the_unedited_photos_loses_nothing(garden, garden_splat, host):
    key = garden_splat.key
    with torch.inference_mode():  # as in ComfyUI
        tuned = finetune_splat(garden_splat.map(torch.clone), garden, host)
    assert mean_psnr(tuned, garden) >= mean_psnr(garden_splat, garden)
    assert garden_splat.key == key


def test_a_flat_colour_reaches_the_ply(garden, garden_splat, host, tmp_path):
    scratch, pink = Scratch(host.temporary_folder), torch.tensor([0.9, 0.2, 0.6])[:, None, None]
    views = Views(tuple(view.with_image(pink.expand(3, 96, 128), scratch) for view in garden))
    write_splat(finetune_splat(garden_splat, views, host, epochs=3), tmp_path / "pink.ply")
    assert mean_psnr(read_splat(tmp_path / "pink.ply"), views) > 33


def test_masked_pixels_do_not_train_and_transparent_ones_stay_empty(garden, garden_splat, host):
    scratch, left = (
        Scratch(host.temporary_folder),
        (torch.arange(128) < 64).expand(1, 96, 128).float(),
    )

    def first_view_with(**layers):
        view = View.from_layers("a", garden[0].camera, layers, scratch)
        return Views((view,), garden.points)

    spoiled = first_view_with(image=garden[0].image() * left, mask=left)
    tuned = finetune_splat(garden_splat, spoiled, host, epochs=10)
    assert mean_psnr(tuned, garden.subset([0])) > mean_psnr(garden_splat, garden.subset([0])) - 0.5

    cut_out = first_view_with(image=1 - left * (1 - garden[0].image()), alpha=left)
    alpha = next(render(train_splat(cut_out, host, steps=200), cut_out.cameras, CPU))[3]
    assert alpha[:, :60].mean() > 0.9
    assert alpha[:, 68:].mean() < 0.05


def test_a_splat_in_another_frame_is_refused(garden, garden_splat, host):
    require_aligned(garden_splat, garden, host)
    require_aligned(garden_splat.map(lambda v: v[garden_splat.means.norm(dim=1) < 2]), garden, host)
    for means in (
        garden_splat.means * 0.5,
        garden_splat.means + 0.5,
        garden_splat.means.roll(1, 1),
    ):
        with pytest.raises(MVEditError, match="moved, turned or scaled"):
            require_aligned(replace(garden_splat, means=means), garden, host)
