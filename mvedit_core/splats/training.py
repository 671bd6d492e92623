"""The two recipes: a splat from photos, and an edited splat from edited views."""

import torch

from ..capture.views import Views
from ..host import Host, gradients
from ..store import Tensors, digest
from .alignment import require_aligned
from .gaussians import Gaussians
from .losses import l1_and_lpips, l1_and_ssim
from .rasterisers import choose_rasteriser
from .recolour import recolour
from .seeding import seed_gaussians
from .trainer import Schedule, fit

EPOCHS = 20
_STEPS_PER_DEGREE = 1000


def default_length(views: Views, host: Host) -> tuple[int, int]:
    """Steps, and the most Gaussians. Ours: on the CPU they take about five minutes of two cores."""
    if choose_rasteriser(host.device).device.type != "cpu":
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

    def build() -> Tensors:
        generator = torch.Generator().manual_seed(seed)
        schedule = Schedule(
            "Training the splat", length, l1_and_ssim, rate_factor, _STEPS_PER_DEGREE, budget
        )
        with gradients():
            degree = min(3, (length - 1) // _STEPS_PER_DEGREE)
            start = seed_gaussians(views, degree, budget // 2, generator)
            return fit(start, views, schedule, host, generator).tensors()

    return Gaussians(**host.store.get(digest("splat", views.key, length, budget, seed), build))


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
    generator = torch.Generator().manual_seed(seed)
    with gradients():
        loss = l1_and_lpips(host, generator)
        schedule = Schedule("Fine-tuning the splat", epochs * len(views), loss, rate_factor)
        splat = fit(recolour(splat, views, host, generator), views, schedule, host, generator)
        # LPIPS buys sharpness with some error in the colours. This takes the error back out.
        return recolour(splat, views, host, generator).to("cpu")
