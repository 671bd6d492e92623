"""Training a splat from photos."""

import math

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
_PUBLISHED_STEPS = 30_000  # the schedule that the learning rates of 3DGS are made for
_MAX_BOOST = 3.0
# Not the scales: growing faster, they leave huge Gaussians, which carry a local edit far away.
_BOOSTED = ("means", "quats", "sh_dc", "sh_rest")
_DOWNSCALES = ((0.3, 4), (0.6, 2))  # until each fraction of the steps
_SMALLEST_SIDE = 256  # below it, a step's time goes to the Gaussians and not to the pixels


def default_length(views: Views, host: Host) -> tuple[int, int]:
    """Steps, and the most Gaussians. Ours: on the CPU they take about five minutes of two cores."""
    if choose_rasteriser(host).device.type != "cpu":
        return 7000, 1_500_000
    pixels = sum(camera.width * camera.height for camera in views.cameras) / len(views)
    steps = max(500, min(7000, 100 * round(9e6 / (pixels + 100_000))))
    return steps, min(100_000, int(1.2 * pixels))


def _schedule(steps: int, budget: int, max_downscale: int) -> Schedule:
    """That of 3DGS, with two changes of ours: higher rates if it is short, and growing views."""
    boost = min(max(math.sqrt(_PUBLISHED_STEPS / steps), 1), _MAX_BOOST)

    def learning_rate_factor(name: str, done: float) -> float:
        return (boost if name in _BOOSTED else 1) * (0.01**done if name == "means" else 1)

    def downscale(done: float) -> int:
        due = (factor for until, factor in _DOWNSCALES if done < until)
        return min(max(due, default=1), max_downscale)

    return Schedule(
        steps, l1_and_ssim, learning_rate_factor, _STEPS_PER_DEGREE, budget, downscale=downscale
    )


def train_splat(views: Views, host: Host, steps: int | None = None, seed: int = 0) -> Gaussians:
    """3DGS from the capture's points. Cached, so a second prompt does not wait for it."""
    views.require_cameras()
    default_steps, budget = default_length(views, host)
    length, rasteriser = steps or default_steps, choose_rasteriser(host)
    # Small views would save a GPU little time, and densification would add fewer Gaussians.
    on_cpu = rasteriser.device.type == "cpu"
    max_downscale = max(1, views.long_side // _SMALLEST_SIDE) if on_cpu else 1

    def begin() -> Fit:
        generator = torch.Generator().manual_seed(seed)
        start = seed_gaussians(views, 0, budget // 2, generator)
        schedule = _schedule(length, budget, max_downscale)
        return Fit(start, views, schedule, rasteriser, host, generator)

    key = digest("splat", views.key, length, budget, max_downscale, seed)
    retries = Retries(host, (1, 1), "training the splat", "Lower the size of the views.")
    with gradients():
        trained = retries(lambda _: run_resumably(key, "Training the splat", length, begin, host))
    return Gaussians(**trained)
