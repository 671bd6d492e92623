"""Time and memory of a training step against the number of Gaussians, on each rasteriser here."""

import resource

import numpy as np
import torch
import typer
from common import row, timed
from twin import random_gaussians

from mvedit_core.capture.camera import Camera, look_at
from mvedit_core.host import Host
from mvedit_core.imaging.operations import psnr
from mvedit_core.splats.optim.loop import LEARNING_RATES
from mvedit_core.splats.optim.optimiser import SplatOptimiser
from mvedit_core.splats.render.interface import Rasteriser
from mvedit_core.splats.render.rasterisers import (
    GsplatRasteriser,
    gsplat_is_built,
    own_rasteriser,
    why_not_gsplat,
)


def measure(rasteriser: Rasteriser, count: int, size: int) -> torch.Tensor:
    pose = look_at(np.array([0, 0, -6.0]), np.zeros(3), np.array([0, -1.0, 0]))
    camera = Camera(size, size, size, size, size / 2, size / 2, pose)
    splat, everything = (
        random_gaussians(count, 3, log_scale=-4.6),
        torch.ones(count, dtype=torch.bool),
    )
    optimiser = SplatOptimiser(splat.to(rasteriser.device), LEARNING_RATES, everything)
    del splat

    def forward() -> torch.Tensor:
        with torch.no_grad():
            return rasteriser(optimiser.gaussians, camera).image.cpu()

    def backward() -> None:
        rasteriser(optimiser.gaussians, camera).image.square().sum().backward()
        optimiser.gaussians.means.grad[0].cpu()

    def update() -> None:
        optimiser.step(dict.fromkeys(LEARNING_RATES, 0.0), optimiser.selected)
        optimiser.gaussians.means[0].cpu()

    times = np.min([[timed(part)[1] for part in (forward, backward, update)] for _ in range(6)], 0)
    on_gpu = rasteriser.device.type == "cuda"
    peak = torch.cuda.max_memory_allocated() if on_gpu else 1e3 * resource.getrusage(0).ru_maxrss
    row(
        rasteriser.name, count, *(1000 * times).round().astype(int), times[1] / times[0], peak / 1e9
    )
    return forward()


def main(size: int = 512) -> None:
    host = Host()
    rasterisers: list[Rasteriser] = [own_rasteriser(host)]
    if host.device.type == "cuda" and gsplat_is_built() and not why_not_gsplat(host.device):
        rasterisers.append(GsplatRasteriser(host.device))
    row("Rasteriser", "Gaussians", "Forward, ms", "And backward", "Adam", "Ratio", "Peak, GB")
    for count in (200_000, 1_000_000, 3_000_000):
        ours, *others = (measure(each, count, size) for each in rasterisers)
        for other in others:
            print(f"The renders agree to {psnr((ours - other) ** 2):.1f} dB.")


if __name__ == "__main__":
    typer.run(main)
