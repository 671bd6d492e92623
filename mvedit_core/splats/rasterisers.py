"""Choosing a rasteriser: gsplat, else our GPU kernels, else our CPU kernels."""

import functools
import logging
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..capture.camera import Camera, look_at
from ..host import Host
from .gaussians import Gaussians
from .rendering import Rasteriser, Rendering

if TYPE_CHECKING:
    from .kernels.autograd import KernelRasteriser

_logger = logging.getLogger("mvedit")
_choosing = threading.Lock()
_CPU = torch.device("cpu")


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


def _probe(rasteriser: Rasteriser) -> list[Tensor]:
    """A tiny scene's picture, and the gradient of each parameter."""
    generator = torch.Generator().manual_seed(0)
    shapes = ((3,), (3,), (4,), (), (3,), (15, 3))
    parts = [torch.randn(8, *shape, generator=generator) / 2 for shape in shapes]
    parts[1] -= 1
    scene = Gaussians(*(part.to(rasteriser.device).requires_grad_() for part in parts))
    pose = look_at(np.array([1.0, -1, -3]), np.zeros(3), np.array([0, -1.0, 0]))
    rendering = rasteriser(scene, Camera(19, 11, 20, 18, 9, 6, pose))
    canvas = torch.cat([rendering.image, rendering.alpha])
    v_canvas = torch.randn(canvas.shape, generator=generator).to(canvas)
    gradients = torch.autograd.grad(canvas, list(scene.tensors().values()), v_canvas)
    return [value.detach().cpu() for value in (canvas, *gradients)]


def why_not(make: Callable[[], Rasteriser]) -> str | None:
    """Check it against the CPU kernels. gsplat imports without complaint where it cannot run."""
    expected = _probe(_own(_CPU))
    try:
        found = _probe(make())
    except Exception as error:  # a missing compiler or library shows up as anything at all
        return f"{type(error).__name__}: {str(error)[:200]}"
    agree = all((a - b).norm() <= 0.02 * b.norm() for a, b in zip(found, expected, strict=True))
    return None if agree else "its test picture or gradients differ from the CPU's"


def _gpu_kernels(device: torch.device) -> "KernelRasteriser":
    from .kernels.gpu import GpuRasteriser

    warnings.filterwarnings("ignore", "(?s).*Grid size .* GPU under-utilization")
    return GpuRasteriser(device)


@functools.cache
def _own(device: torch.device) -> "KernelRasteriser":
    from .kernels.cpu import CpuRasteriser

    if device.type != "cuda":
        _probe(rasteriser := CpuRasteriser())  # compiles every kernel
        return rasteriser
    if (reason := why_not(lambda: _gpu_kernels(device))) is None:
        return _gpu_kernels(device)
    fix = f'pip install "numba-cuda[cu{(torch.version.cuda or "12").split(".")[0]}]"'
    _logger.warning("Our GPU kernels cannot run (%s). On an NVIDIA card, try: %s", reason, fix)
    return _own(_CPU)


@functools.cache
def _best(device: torch.device) -> Rasteriser:
    reason = "there is no CUDA device"
    if device.type == "cuda":
        _logger.info("Trying gsplat. Where it finds a compiler, its first use takes minutes.")
        if (why := why_not(lambda: GsplatRasteriser(device))) is None:
            _logger.info("Splats are rendered by gsplat, which agrees with the CPU kernels.")
            return GsplatRasteriser(device)
        reason = f"gsplat cannot run ({why})"
    _logger.info("Splats are rendered by %s, as %s.", _own(device).name, reason)
    return _own(device)


def _on_the_side(choose: Callable[[torch.device], Any], host: Host) -> Any:
    """Compiling takes long and cannot be stopped, but waiting for it can."""

    def alone() -> Any:
        with _choosing:
            return choose(host.device)

    return host.progress.wait_for(alone)


def choose_rasteriser(host: Host) -> Rasteriser:
    return _on_the_side(_best, host)


def own_rasteriser(host: Host) -> "KernelRasteriser":
    """One of ours, which also give depth."""
    return _on_the_side(_own, host)


def render(splat: Gaussians, cameras: Iterable[Camera], host: Host) -> Iterator[Tensor]:
    """Colour on black and alpha, [4, H, W] on the CPU, for each camera."""
    rasteriser = choose_rasteriser(host)
    splat = splat.map(Tensor.detach).to(rasteriser.device)
    for camera in cameras:
        host.progress.poll()
        rendering = rasteriser(splat, camera)
        yield torch.cat([rendering.image, rendering.alpha]).clamp(0, 1).cpu()
