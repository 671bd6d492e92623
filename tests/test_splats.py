"""Training splats."""

from dataclasses import replace

import pytest
import torch
from scenes import mean_psnr
from skimage.metrics import structural_similarity

from mvedit_core.capture.layers import Layers
from mvedit_core.capture.points import Points
from mvedit_core.capture.views import View, Views
from mvedit_core.garden.scene import orbit, photograph
from mvedit_core.splats.optim.losses import ssim
from mvedit_core.splats.training import train_splat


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
    scratch = host.scratch()
    between = [
        View.from_layers("v", c, Layers(photograph(c)), scratch) for c in orbit(32, 128)[1::8]
    ]
    assert len(garden_splat) > len(garden.points)
    assert mean_psnr(garden_splat, Views(tuple(between))) > 22


def test_training_needs_no_points(garden, host):
    views = replace(garden, points=Points())
    assert mean_psnr(train_splat(views, host, steps=300), views) > 19
