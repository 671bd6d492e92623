"""The two recipes: a splat from photos, and an edited splat from edited views."""

import torch

from ..capture.views import Views
from ..host import Host, gradients
from ..memory import Retries
from ..resume import run_resumably
from ..store import digest
from .alignment import require_aligned
from .gaussians import Gaussians
from .losses import l1_and_lpips, l1_and_ssim
from .rasterisers import choose_rasteriser
from .recolour import recolour
from .seeding import seed_gaussians
from .trainer import Fit, Schedule

EPOCHS = 20
_STEPS_PER_DEGREE = 1000
# The side of the crop that LPIPS sees, and then the smaller ones to try if memory runs out.
_CPU_CROPS, _DEVICE_CROPS = (64, 32), (None, 256, 64)


def default_length(views: Views, host: Host) -> tuple[int, int]:
    """Steps, and the most Gaussians. Ours: on the CPU they take about five minutes of two cores."""
    if choose_rasteriser(host).device.type != "cpu":
        return 7000, 1_500_000
    pixels = sum(camera.width * camera.height for camera in views.cameras) / len(views)
    return max(500, min(7000, 100 * round(9e6 / (pixels + 100_000)))), min(
        100_000, int(1.2 * pixels)
    )


def train_splat(views: Views, host: Host, steps: int | None = None, seed: int = 0) -> Gaussians:
    """Standard 3DGS from the capture's points. Cached, so a second prompt does not wait for it."""
    default_steps, budget = default_length(views, host)
    length = steps or default_steps

    def rate_factor(name: str, done: float) -> float:
        return 0.01**done if name == "means" else 1.0

    def begin() -> Fit:
        generator = torch.Generator().manual_seed(seed)
        schedule = Schedule(length, l1_and_ssim, rate_factor, _STEPS_PER_DEGREE, budget)
        degree = min(3, (length - 1) // _STEPS_PER_DEGREE)
        start = seed_gaussians(views, degree, budget // 2, generator)
        return Fit(start, views, schedule, host, generator)

    key = digest("splat", views.key, length, budget, seed)
    retries = Retries(host, (1, 1), "training the splat", "Lower the size of the views.")
    with gradients():
        trained = retries(lambda _: run_resumably(key, "Training the splat", length, begin, host))
    return Gaussians(**trained)


def finetune_splat(
    splat: Gaussians, views: Views, host: Host, epochs: int = EPOCHS, seed: int = 0
) -> Gaussians:
    """Resume training on `views` (paper, appendix C). Gaussians are neither added nor removed."""

    def rate_factor(name: str, done: float) -> float:
        # The means stay at the rate that training ended with. Ours: all rates ease in, as Adam has
        # lost its moments, and out, so that the last views seen leave no noise behind.
        return (0.01 if name == "means" else 1.0) * min(10 * done, 1 - done)

    if views.unedited:
        require_aligned(splat, views.unedited, host)

    def attempt(crop: int | None) -> Gaussians:
        start, steps = recolour(splat.to("cpu"), views, host), epochs * len(views)

        def begin() -> Fit:
            generator = torch.Generator().manual_seed(seed)
            schedule = Schedule(steps, l1_and_lpips(host, crop, generator), rate_factor)
            return Fit(start, views, schedule, host, generator)

        key = digest("fine-tuned", start.key, views.key, steps, crop, seed)
        tuned = Gaussians(**run_resumably(key, "Fine-tuning the splat", steps, begin, host))
        # LPIPS buys sharpness with some error in the colours. This takes the error back out.
        return recolour(tuned, views, host)

    crops = _CPU_CROPS if host.device.type == "cpu" else _DEVICE_CROPS
    advice = "Lower the size of the views, or use a splat with fewer Gaussians."
    with gradients():
        return Retries(host, crops, "fine-tuning the splat", advice)(attempt)
