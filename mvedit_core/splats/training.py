"""Training a splat from photos."""

import torch

from ..capture.views import Views
from ..host import Host, gradients
from ..runtime.checkpoints import run_resumably
from ..runtime.digests import digest
from ..runtime.memory import Retries
from .gaussians import Gaussians
from .optim.loop import Fit, Schedule
from .optim.losses import l1_and_ssim
from .optim.seeding import seed_gaussians
from .render.rasterisers import choose_rasteriser

_STEPS_PER_DEGREE = 1000


def default_length(views: Views, host: Host) -> tuple[int, int]:
    """Steps, and the most Gaussians. Ours: on the CPU they take about five minutes of two cores."""
    if choose_rasteriser(host).device.type != "cpu":
        return 7000, 1_500_000
    pixels = sum(camera.width * camera.height for camera in views.cameras) / len(views)
    steps = max(500, min(7000, 100 * round(9e6 / (pixels + 100_000))))
    return steps, min(100_000, int(1.2 * pixels))


def train_splat(views: Views, host: Host, steps: int | None = None, seed: int = 0) -> Gaussians:
    """Standard 3DGS from the capture's points. Cached, so a second prompt does not wait for it."""
    views.require_cameras()
    default_steps, budget = default_length(views, host)
    length = steps or default_steps

    def learning_rate_factor(name: str, done: float) -> float:
        return 0.01**done if name == "means" else 1.0

    def begin() -> Fit:
        generator = torch.Generator().manual_seed(seed)
        schedule = Schedule(length, l1_and_ssim, learning_rate_factor, _STEPS_PER_DEGREE, budget)
        start = seed_gaussians(views, 0, budget // 2, generator)
        return Fit(start, views, schedule, choose_rasteriser(host), host, generator)

    key = digest("splat", views.key, length, budget, seed)
    retries = Retries(host, (1, 1), "training the splat", "Lower the size of the views.")
    with gradients():
        trained = retries(lambda _: run_resumably(key, "Training the splat", length, begin, host))
    return Gaussians(**trained)
