"""When densification runs."""

import pytest
import torch
from scenes import repainted

from mvedit_core.garden.scene import garden_views
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat
from mvedit_core.splats.optim.densify import Densifier
from mvedit_core.splats.optim.loop import Fit, Schedule
from mvedit_core.splats.optim.losses import l1_and_ssim
from mvedit_core.splats.optim.seeding import seed_gaussians
from mvedit_core.splats.render.rasterisers import choose_rasteriser
from mvedit_core.splats.training import train_splat


@pytest.fixture(scope="module")
def views(shared_host):
    return garden_views(shared_host, count=4, size=48)


@pytest.mark.parametrize("epochs", [1, 5])
def test_a_splat_grows_on_four_views_within_its_budget(views, shared_host, host, epochs):
    splat = train_splat(views, shared_host, 200)
    edited = repainted(views, host, lambda view: view.image().roll(3, 2))
    grown = finetune_splat(splat, edited, host, FinetuneSettings(epochs=epochs, geometry="grow"))
    assert 1.1 * len(splat) < len(grown) <= 1.25 * len(splat)


def test_short_training_adds_gaussians(views, host):
    assert len(train_splat(views, host, 60)) > 1.2 * len(train_splat(views, host, 1))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (2, [1]),
        (199, [99]),
        (200, [100]),
        (700, [100, 200, 300]),
        (1300, [200, 300, 400, 500, 600]),
    ],
)
def test_every_schedule_refines_and_a_long_one_every_hundred_steps(
    views, host, monkeypatch, steps, expected
):
    refined, generator = [], torch.Generator().manual_seed(0)
    monkeypatch.setattr(Densifier, "_refine", lambda self, done, *_: refined.append(done))
    start = seed_gaussians(views, 0, 50, generator)
    schedule = Schedule(steps, l1_and_ssim, lambda *_: 1.0, budget=100)
    fit = Fit(start, views, schedule, choose_rasteriser(host), host, generator)
    for number in range(steps):
        fit.step(number)
    assert refined == expected
