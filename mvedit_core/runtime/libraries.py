"""Libraries that load on first use, and the command that installs one safely."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from ..errors import MVEditError
from ..host import Host

# What each module is installed as.
PACKAGES = {
    "av": "av",
    "cv2": "opencv-python-headless",
    "diffusers": "diffusers>=0.35",
    "distributed": "dask[distributed]",
    "filelock": "filelock",
    "gsplat": "gsplat>=1.5.3",
    "gsply": "gsply>=0.4.6",
    "huggingface_hub": "huggingface_hub",
    "llvmlite": "numba>=0.61",
    "loguru": "loguru",
    "lpips": "lpips",
    "matplotlib": "matplotlib",
    "numba": "numba>=0.61",
    "platformdirs": "platformdirs",
    "pycolmap": "pycolmap>=4.0",
    "romatch": "romatch>=0.1.2",
    "transformers": "transformers",
    "websocket": "websocket-client",
    "zstandard": "zstandard",
}
# ComfyUI stops working if these move apart. Told to keep them, pip picks versions that fit.
_KEPT = ("torch", "numpy", "transformers", "huggingface_hub")
# romatch asks for its training tools too: wandb, a second OpenCV and a newer numpy.
_WITHOUT_DEPENDENCIES = {"romatch"}
_REINSTALL = ("--force-reinstall", "--no-deps")


def pip_command(*arguments: str) -> str:
    """For the Python that is running, in a form that cmd, PowerShell and sh all take."""
    if find_spec("pip"):
        isolated = ["-s"] if sys.flags.no_user_site else []
        words = [sys.executable, *isolated, "-m", "pip", "install", *arguments]
    else:
        words = ["uv", "pip", "install", "--python", sys.executable, *arguments]
    return " ".join(word if re.fullmatch(r"[\w./:\\=+-]+", word) else f'"{word}"' for word in words)


def _kept(but: str = "") -> list[str]:
    pins = []
    for package in _KEPT:
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(package).partition("+")[0]
            pins += [] if package == but else [f"{package}=={version}"]
    return pins


def install_commands(modules: Iterable[str]) -> list[str]:
    """They add the modules, and change nothing that ComfyUI or another pack relies on."""
    modules = sorted(set(modules))
    usual = [PACKAGES[module] for module in modules if module not in _WITHOUT_DEPENDENCIES]
    alone = [PACKAGES[module] for module in modules if module in _WITHOUT_DEPENDENCIES]
    commands = [pip_command(*usual, *_kept())] if usual else []
    return commands + ([pip_command("--no-deps", *alone)] if alone else [])


def repair_command(module: str) -> str:
    """For a library that is installed but cannot be imported."""
    if module in _WITHOUT_DEPENDENCIES:
        return pip_command(*_REINSTALL, PACKAGES[module])
    if module == "cv2":  # every build of OpenCV writes the same folder, so this one must come last
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version("opencv-python")  # which is known to fit this numpy
            return pip_command(*_REINSTALL, f"{PACKAGES[module]}=={version}")
        return pip_command(*_REINSTALL, PACKAGES[module])
    return pip_command("--upgrade", PACKAGES[module], *_kept(but=module))


def missing_libraries(modules: Iterable[str]) -> list[str]:
    """Found without importing them, which can take many seconds."""
    return sorted(name for name in set(modules) if not (sys.modules.get(name) or find_spec(name)))


def describe_missing(modules: list[str]) -> str:
    lines = [f"A Python library is missing: {', '.join(modules)}. To install it, run:"]
    return "\n".join(lines + install_commands(modules))


def explained(error: ModuleNotFoundError) -> MVEditError:
    module = (error.name or "").partition(".")[0]
    if module in PACKAGES:
        return MVEditError(describe_missing([module]))
    return MVEditError(
        f"A Python library is incomplete: {error}. The MVEdit Doctor node, or `mvedit doctor`, "
        "shows which library to install again."
    )


def import_library(module: str, host: Host) -> Any:
    """Cancel is answered while it loads."""
    return host.progress.wait_for(lambda: import_module(module))


def opencv(host: Host) -> Any:
    """Its desktop build fails on a server with no display."""
    try:
        return import_library("cv2", host)
    except ModuleNotFoundError as error:
        raise explained(error) from error
    except ImportError as error:
        command = repair_command("cv2")
        raise MVEditError(f"OpenCV cannot start: {error}. Run: {command}") from error
