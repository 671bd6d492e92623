"""The paper's protocol: train a splat on most views, and compare its renders with the rest."""

from statistics import fmean

from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.operations import psnr
from ..imaging.perceptual import Perceptual
from ..splats.gaussians import Gaussians
from ..splats.optim.losses import ssim
from .renders import renders_and_targets

EVERY = 8


def split(views: Views) -> tuple[Views, Views]:
    """Those to train on, and those held out."""
    if len(views) < 3:
        raise MVEditError(f"Held-out scores need at least 3 views, and there are {len(views)}.")
    kept = [index for index in range(len(views)) if index % EVERY]
    return views.subset(kept), views.subset(list(range(0, len(views), EVERY)))


def render_scores(splat: Gaussians, views: Views, host: Host) -> dict[str, float]:
    lpips, rows = Perceptual(host), []
    for image, target in renders_and_targets(splat, views, host):
        distance = lpips(image[None], target[None])
        rows.append((psnr((image - target) ** 2), float(ssim(image, target)), float(distance)))
    return dict(zip(("psnr", "ssim", "lpips"), map(fmean, zip(*rows, strict=True)), strict=True))
