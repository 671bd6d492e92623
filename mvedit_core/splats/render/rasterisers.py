"""Choosing a rasteriser: our GPU kernels, else gsplat if it is built, else our CPU kernels."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ...capture.camera import Camera
from ...errors import MVEditError
from ...host import Host, gradients
from ...runtime.libraries import describe_missing
from ...runtime.memory import Retries
from ..gaussians import Gaussians
from .interface import Rasteriser, Rendering
from .probe import probe_all, probe_rendering, why_not

if TYPE_CHECKING:
    from .kernels.autograd import KernelRasteriser, Run

SETTING = "MVEDIT_RASTERISER"
_OPTIONS = ("auto", "gsplat", "builtin")
_COMPILING = "Preparing to draw splats. The first time, this takes about a minute."
_choosing = threading.Lock()
_CPU = torch.device("cpu")
T = TypeVar("T")


class Choice(NamedTuple):
    rasteriser: Any
    reason: str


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


def why_not_gsplat(device: torch.device) -> str | None:
    """If gsplat is not built, this compiles it."""
    return why_not(lambda: GsplatRasteriser(device), probe_rendering)


def _extensions_folder() -> Path:
    """Where torch builds. Its own function imports setuptools, and that can fail."""
    from torch._appdirs import user_cache_dir

    python = f"py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"
    cuda = (torch.version.cuda or "").replace(".", "")
    usual = Path(user_cache_dir(appname="torch_extensions"), f"{python}_cu{cuda}")
    return Path(os.environ.get("TORCH_EXTENSIONS_DIR", usual))


def gsplat_is_built() -> bool:
    """Without importing it, since its first use would start a compile that takes minutes."""
    if (package := find_spec("gsplat")) is None:
        return False
    if PathFinder.find_spec("csrc", package.submodule_search_locations):  # a prebuilt wheel
        return True
    built = _extensions_folder() / "gsplat_cuda"
    binaries = [built / f"gsplat_cuda.{ending}" for ending in ("so", "pyd")]
    # Once gsplat or torch has been updated, the old build would be compiled again.
    installed = max(Path(str(file)).stat().st_mtime for file in (package.origin, torch.__file__))
    return any(path.exists() and path.stat().st_mtime >= installed for path in binaries)


@cache
def _cpu_kernels() -> "KernelRasteriser":
    from .kernels.cpu import CpuRasteriser

    with gradients():
        probe_all(rasteriser := CpuRasteriser())  # compiles every kernel
    return rasteriser


@cache
def _builtin(device: torch.device) -> Choice:
    from .kernels.gpu import GpuRasteriser

    if device.type != "cuda":
        return Choice(_cpu_kernels(), "torch is not using an NVIDIA card")
    if reason := why_not(lambda: GpuRasteriser(device)):
        return Choice(_cpu_kernels(), f"the GPU kernels cannot run ({reason})")
    return Choice(GpuRasteriser(device), "it passed its test on this card")


def kernels_on(device: torch.device) -> "Run | None":
    """What runs our kernels on that device's tensors. None if they cannot run there."""
    rasteriser = _builtin(device).rasteriser
    return rasteriser.run if rasteriser.device.type == device.type else None


def _best(device: torch.device, wanted: str) -> Choice:
    if wanted == "gsplat":
        if find_spec("gsplat") is None:
            raise MVEditError(describe_missing(["gsplat"]))
        if device.type != "cuda":
            raise MVEditError(f"{SETTING} asks for gsplat, which needs an NVIDIA card. Unset it.")
        if reason := why_not_gsplat(device):
            raise MVEditError(f"{SETTING} asks for gsplat, which cannot run ({reason}). Unset it.")
        return Choice(GsplatRasteriser(device), f"{SETTING} asks for it")
    rasteriser, reason = _builtin(device)
    if device.type != "cuda" or rasteriser.device.type == "cuda":
        return Choice(rasteriser, reason)
    if wanted == "auto":
        if not gsplat_is_built():
            reason += ", and gsplat is not built"
        elif fault := why_not_gsplat(device):
            reason += f", and gsplat cannot run ({fault})"
        else:
            return Choice(GsplatRasteriser(device), f"{reason}, and gsplat passed its test")
    logging.getLogger("mvedit").warning(
        "Splats will train on the CPU, which is slow, because %s. "
        "The kernels need an NVIDIA card with driver 525 or newer.",
        reason,
    )
    return Choice(rasteriser, reason)


@cache
def _announced(device: torch.device, wanted: str) -> Choice:
    choice = _best(device, wanted)
    logging.getLogger("mvedit").info("Rasteriser: %s (%s).", choice.rasteriser.name, choice.reason)
    return choice


def _in_background(choose: Callable[[], T], host: Host) -> T:
    """Compiling takes long and cannot be stopped, but waiting for it can."""

    def alone() -> T:
        with _choosing:
            return choose()

    retries = Retries(host, (1, 1), "testing the rasteriser", "Close other programs on the GPU.")
    return retries(lambda _: host.progress.wait_for(alone, _COMPILING))


def explain_rasteriser(host: Host) -> Choice:
    """The rasteriser that trains and renders, and why it is that one."""
    if (wanted := os.environ.get(SETTING, "").strip().lower() or "auto") not in _OPTIONS:
        raise MVEditError(f'{SETTING} is "{wanted}". It must be one of {", ".join(_OPTIONS)}.')
    return _in_background(lambda: _announced(host.device, wanted), host)


def choose_rasteriser(host: Host) -> Rasteriser:
    return explain_rasteriser(host).rasteriser


def own_rasteriser(host: Host) -> "KernelRasteriser":
    """One of ours, which also give depth."""
    return _in_background(lambda: _builtin(host.device), host).rasteriser


def render(splat: Gaussians, cameras: Iterable[Camera], host: Host) -> Iterator[Tensor]:
    """Colour on black and alpha, [4, H, W] on the pixel device, for each camera."""
    rasteriser = choose_rasteriser(host)
    splat = splat.map(Tensor.detach).to(rasteriser.device)
    for camera in cameras:
        host.progress.poll()
        rendering = rasteriser(splat, camera)
        yield torch.cat([rendering.image, rendering.alpha]).clamp(0, 1).to(host.pixel_device)
