"""What a job needs from the program that runs it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .runtime.cache import Store
from .runtime.progress import Progress

# Brings a managed model to the device. The host may offload it at any time, to make room for
# another, so call this before each use.
Load = Callable[[], None]


def home() -> Path:
    import platformdirs  # ComfyUI does not bring it, and the nodes never come here

    return Path(os.environ.get("MVEDIT_HOME") or platformdirs.user_cache_dir("mvedit"))


def _best_device() -> torch.device:
    for kind in ("cuda", "xpu", "mps"):
        if getattr(torch, kind).is_available():
            return torch.device(kind)
    return torch.device("cpu")


def _unmanaged(module: torch.nn.Module, working_bytes: int) -> AbstractContextManager[Load]:
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Host:
    """The defaults suit a script. ComfyUI brings its own folders, progress and memory manager."""

    device: torch.device = field(default_factory=_best_device)
    progress: Progress = field(default_factory=Progress)
    store: Store = field(default_factory=lambda: Store(home() / "cache"))
    # All are searched; downloads go into the first.
    weight_folders: tuple[Path, ...] = field(default_factory=lambda: (home() / "models",))
    temporary_folder: Path = field(default_factory=lambda: Path(tempfile.gettempdir()))
    # Asks the host to free this many bytes on the device.
    reserve: Callable[[int], object] = lambda size: None
    # Puts a model, which needs this many more bytes to run, under the host's memory manager.
    manage: Callable[[torch.nn.Module, int], AbstractContextManager[Load]] = _unmanaged
    # How often training is saved: the most work that a stop can cost.
    checkpoint_seconds: float = 5.0


@contextmanager
def gradients() -> Iterator[None]:
    """Turn autograd on, even inside a host's inference mode. Outside tensors still need cloning."""
    with torch.inference_mode(False), torch.enable_grad():
        yield
