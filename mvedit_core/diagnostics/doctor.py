"""Checking an installation. The report names the fix for each problem, and suits a bug report."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib import import_module, metadata
from pathlib import Path

import torch

from .. import __version__
from ..errors import MVEditError
from ..guidance.sampling import Editor
from ..host import Host
from ..runtime import libraries, models
from ..runtime.cache import Store
from ..splats.render.rasterisers import explain_rasteriser
from .selftest import PROMPT, self_test

_OLDEST_TORCH = (2, 6)
_LEAST_FREE = 5 * 10**9  # bytes: the default models, and one job's cache
_SHOWN = ("torch", "numpy", "huggingface_hub", "pillow")
_NEEDED_FOR = {
    "numba": "every splat",
    "gsply": "SPZ and compressed PLY files",
    "zstandard": "SPZ version 4",
    "av": "videos",
    "pycolmap": "photos with no cameras",
    "matplotlib": "the inspector and the scores",
    "lpips": "paper guidance, refining and the scores",
    "transformers": "selections and the scores",
    "diffusers": "pix2pix-turbo, and the command's editors",
    "cv2": "RoMa, optical flow and pix2pix-turbo",
    "loguru": "RoMa",
    "romatch": "RoMa",
}
# requirements.txt leaves these out, because installing them blindly can break ComfyUI.
_OPTIONAL = {"diffusers", "cv2", "romatch"}
# These import their parts on first use, which is where a clash of versions shows.
_PARTS = {"diffusers": "StableDiffusionInstructPix2PixPipeline", "transformers": "SamModel"}


@dataclass
class Report:
    lines: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each with its fix
    advice: list[str] = field(default_factory=list)  # for features that are not installed

    def add(self, name: str, value: object) -> None:
        self.lines.append(f"{name}: {value}".replace(str(Path.home()), "~"))

    def __str__(self) -> str:
        verdict = [f"Problem {number}: {text}" for number, text in enumerate(self.problems, 1)]
        parts = (*(verdict or ["No problems found."]), *self.advice, "\n".join(self.lines))
        return "\n\n".join(parts)


def diagnose(host: Host, practice_editor: Callable[[str, Host], Editor], program: str) -> Report:
    """It uses no network. `program` names what runs the pack, such as ComfyUI and its version."""
    report = Report()
    report.add("MVEdit", f"{__version__}, in {program}")
    report.add("Python", f"{platform.python_version()} on {platform.platform()}, {sys.executable}")
    _check_libraries(report, host)
    _check_device(report, host)
    _check_folders(report, host)
    for weights in models.ALL:
        report.add(f"Model {weights.name}", weights.find(host) or "not downloaded yet")
    _check_work(report, host, practice_editor)
    return report


def _check_libraries(report: Report, host: Host) -> None:
    missing = libraries.missing_libraries(_NEEDED_FOR)
    present = [module for module in _NEEDED_FOR if module not in missing]
    packages = metadata.packages_distributions()
    names = [*_SHOWN, *(name for module in present for name in packages.get(module, []))]
    report.add("Libraries", ", ".join(f"{n} {metadata.version(n)}" for n in dict.fromkeys(names)))
    for group, is_optional in ((report.problems, False), (report.advice, True)):
        if modules := [module for module in missing if (module in _OPTIONAL) == is_optional]:
            uses = "; ".join(f"{module}, for {_NEEDED_FOR[module]}" for module in modules)
            commands = libraries.install_commands(modules)
            group.append("\n".join([f"Not installed: {uses}. To install, run:", *commands]))
    for module, error in _import_errors(present, missing, host).items():
        fix = libraries.repair_command(module)
        report.problems.append(f"{module} is installed but cannot start ({error}). Run:\n{fix}")
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        report.problems.append("torch is too old. Install 2.6 or newer, from https://pytorch.org")


def _import_errors(modules: list[str], missing: list[str], host: Host) -> dict[str, str]:
    errors = {}
    for module in host.progress.track("Checking libraries", modules):
        if module == "romatch" and ({"cv2", "loguru"} & {*missing, *errors}):
            continue  # it cannot start for a reason that is already reported
        try:
            host.progress.wait_for(lambda module=module: _try_import(module))
        except Exception as error:  # a library that is installed wrongly can raise anything
            errors[module] = str(error).strip().partition("\n")[0][:200]
    return errors


def _try_import(module: str) -> None:
    if module == "pycolmap":  # it must never share a process with torch
        command = [sys.executable, "-c", "import zlib, pycolmap"]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise ImportError(done.stderr.strip().rpartition("\n")[2])
        return
    library = import_module(module)
    if part := _PARTS.get(module):
        getattr(library, part)


def _check_device(report: Report, host: Host) -> None:
    device = host.device
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        vram = f"{card.total_memory / 2**30:.0f} GB of VRAM"
        report.add("Device", f"{card.name}, {vram}, CUDA {torch.version.cuda}")
        return
    report.add("Device", f"{device.type}, {os.cpu_count()} CPU cores")
    if device.type == "cpu" and shutil.which("nvidia-smi") and not torch.cuda.is_available():
        fix = (
            f"Update the NVIDIA driver to one for CUDA {torch.version.cuda}."
            if torch.version.cuda
            else "This torch is built for the CPU. Install a CUDA build, from https://pytorch.org"
        )
        report.problems.append(f"An NVIDIA driver is installed, but torch cannot use it. {fix}")


def _check_folders(report: Report, host: Host) -> None:
    for name, folder in (("Models", host.weight_folders[0]), ("Cache", host.store.folder)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            report.problems.append(
                f"{folder} cannot be written ({error.strerror}). Give your user access to it."
            )
            continue
        free = shutil.disk_usage(folder).free
        report.add(f"{name} folder", f"{folder}, {free / 1e9:.0f} GB free")
        if free < _LEAST_FREE:
            report.problems.append(f"The disk of {folder} is nearly full. Free at least 5 GB.")


def _check_work(report: Report, host: Host, editor: Callable[[str, Host], Editor]) -> None:
    start = time.monotonic()
    try:
        rasteriser, reason = explain_rasteriser(host)
        report.add("Rasteriser", f"{rasteriser.name} ({reason})")
        if host.device.type == "cuda" and rasteriser.device.type == "cpu":
            report.problems.append(
                f"Splats train on the CPU, because {reason}. With an NVIDIA card, update its "
                "driver to 525 or newer. Other cards are not supported for splats."
            )
        with tempfile.TemporaryDirectory() as folder:  # so that no result comes from the cache
            fresh = replace(host, store=Store(Path(folder)))
            result = self_test(editor(PROMPT, fresh), fresh, Path(folder))
        report.add("Self-test", f"passed in {time.monotonic() - start:.0f} s ({result})")
    except Exception as error:
        report.add("Self-test", "failed")
        if isinstance(error, ModuleNotFoundError):
            error = libraries.explained(error)
        known = isinstance(error, MVEditError)
        detail = str(error) if known else f"{error!r}. Please send this text in a bug report."
        report.problems.append(f"The self-test failed. {detail}")
