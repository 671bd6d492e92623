"""Choosing a rasteriser: gsplat where its kernels really run, else ours."""

import functools
import logging
import threading
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ..capture.camera import Camera
from ..host import Host
from ..progress import Progress
from .gaussians import Gaussians
from .rendering import Rasteriser, Rendering

_logger = logging.getLogger("mvedit")
_choosing = threading.Lock()


class GsplatRasteriser:
    name = "gsplat"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __call__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        colours: Tensor | None = None,  # [N, 3]
    ) -> Rendering:
        import gsplat

        image, alpha, info = gsplat.rasterization(
            gaussians.means,
            gaussians.quats,
            gaussians.log_scales.exp(),
            gaussians.opacity_logits.sigmoid(),
            gaussians.sh if colours is None else colours,
            gaussians.means.new_tensor(camera.world_to_camera)[None],
            gaussians.means.new_tensor(camera.intrinsics)[None],
            camera.width,
            camera.height,
            sh_degree=gaussians.sh_degree if colours is None else None,
            packed=False,
        )
        image, alpha = image[0].permute(2, 0, 1), alpha[0].permute(2, 0, 1)
        return Rendering(image, alpha, info["means2d"], (info["radii"][0] > 0).all(-1))


def _one_gaussian() -> tuple[Gaussians, Camera]:
    """It is half opaque at pixel (8, 8)."""
    one = torch.ones(1, 4)
    dot = Gaussians.from_activated(
        torch.tensor([[0.0, 0, 4]]), one[:, :3], one, one[:, 0] / 2, one[:, None, :3]
    )
    return dot, Camera(16, 16, 16, 16, 8.5, 8.5, np.eye(4))


def why_not(rasteriser: Rasteriser) -> str | None:
    """Draw something. gsplat imports without complaint where it cannot run."""
    try:
        dot, camera = _one_gaussian()
        alpha = float(rasteriser(dot.to(rasteriser.device), camera).alpha[0, 8, 8])
    except Exception as error:  # a missing compiler shows up as anything at all
        return f"{type(error).__name__}: {str(error)[:200]}"
    return None if abs(alpha - 0.5) < 1e-3 else f"it drew an alpha of {alpha} for 0.5"


def choose_rasteriser(host: Host) -> Rasteriser:
    return _ready(host.device, host.progress)


def cpu_rasteriser(host: Host) -> Rasteriser:
    return _ready(torch.device("cpu"), host.progress)


def _ready(device: torch.device, progress: Progress) -> Rasteriser:
    """Compiling takes long and cannot be stopped, so it is done on the side."""

    def choose() -> Rasteriser:
        with _choosing:
            return _choose(device)

    return progress.wait_for(choose)


@functools.cache
def _choose(device: torch.device) -> Rasteriser:
    reason = "there is no CUDA device"
    if device.type == "cuda":
        _logger.info("Trying gsplat. Where it finds a compiler, its first use takes minutes.")
        if (reason := why_not(gsplat := GsplatRasteriser(device))) is None:
            return gsplat
    from .cpu.autograd import CpuRasteriser

    _logger.info("Splats are rendered on the CPU, as gsplat cannot run: %s.", reason)
    rasteriser, (dot, camera) = CpuRasteriser(), _one_gaussian()
    rasteriser(dot.map(lambda value: value.clone().requires_grad_()), camera).image.sum().backward()
    return rasteriser


def render(splat: Gaussians, cameras: Iterable[Camera], host: Host) -> Iterator[Tensor]:
    """Colour on black and alpha, [4, H, W] on the CPU, for each camera."""
    rasteriser = choose_rasteriser(host)
    splat = splat.map(Tensor.detach).to(rasteriser.device)
    for camera in cameras:
        host.progress.poll()
        rendering = rasteriser(splat, camera)
        yield torch.cat([rendering.image, rendering.alpha]).clamp(0, 1).cpu()
