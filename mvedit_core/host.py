"""What a job needs from the program that runs it."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .runtime.cache import Store, Tensors
from .runtime.memory_cache import MemoryCache, memory_cache
from .runtime.progress import Progress
from .runtime.scratch import Scratch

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

    @property
    def pixel_device(self) -> torch.device:
        """Where views, depth and matches are kept and worked on: an NVIDIA card, or the CPU.

        Other GPUs run only the models, since the splat kernels cannot run there.
        """
        if self.device.type != "cuda" or torch.version.hip or not torch.cuda.is_available():
            return torch.device("cpu")
        index = self.device.index
        return torch.device("cuda", torch.cuda.current_device() if index is None else index)

    @property
    def memory(self) -> MemoryCache:
        return memory_cache(self.pixel_device)

    @property
    def saves_cheap_work(self) -> bool:
        """Whether depth, its matches and features go to disk. A GPU can make them again."""
        return self.pixel_device.type == "cpu"

    def scratch(self) -> Scratch:
        return Scratch(self.temporary_folder, self.memory)

    def cached(self, key: str, build: Callable[[], Tensors], on_disk: bool = True) -> Tensors:
        """The entry, on the pixel device and read-only. `build` runs only if no cache has it."""
        if (tensors := self.memory.find((self.store.folder, key))) is not None:
            return tensors
        stored = self.store.find(key) if on_disk else None
        made = build() if stored is None else stored
        tensors = self.memory.put((self.store.folder, key), made)
        if on_disk and stored is None:
            # What was made on the CPU, such as a decoded photo, need not be copied back.
            self.store.put(key, {n: x if x.is_cpu else tensors[n] for n, x in made.items()})
        return tensors


@contextmanager
def gradients() -> Iterator[None]:
    """Turn autograd on, even inside a host's inference mode. Outside tensors still need cloning."""
    with torch.inference_mode(False), torch.enable_grad():
        yield
