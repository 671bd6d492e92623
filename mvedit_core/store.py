"""The disk cache: tensors filed by a digest of everything that they were made from."""

import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from .files import staged

Tensors = dict[str, Tensor]
VERSION = 1  # raise it when the same inputs start to give other entries


def digest(*parts: object) -> str:
    """Hash arrays and tensors by value, files by content, and anything else by its repr."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).ravel().data)
        elif isinstance(part, Path):
            state.update(hashlib.sha256(part.read_bytes()).digest())
        else:
            state.update(f"{part!r}\0".encode())
    return state.hexdigest()[:32]


def _write(path: Path, tensors: Tensors) -> int:
    with staged(path) as draft:
        return draft.write_bytes(save({k: v.cpu().contiguous() for k, v in tensors.items()}))


class Store:
    """Keeps the most recently used entries, up to `budget` bytes."""

    def __init__(self, folder: Path, budget: int = 10 * 2**30) -> None:
        self.folder, self.budget = folder, budget
        self._until_pruning = 0

    def get(self, key: str, build: Callable[[], Tensors]) -> Tensors:
        """The entry, on the CPU. `build` runs only if it is missing or damaged."""
        path = self.folder / f"v{VERSION}-{key}.safetensors"
        with suppress(FileNotFoundError, SafetensorError):
            os.utime(path)
            return load(path.read_bytes())
        tensors = {name: tensor.detach().cpu() for name, tensor in build().items()}
        self._until_pruning -= _write(path, tensors)
        if self._until_pruning < 0:
            self._until_pruning = self.budget // 20
            self._prune()
        return tensors

    def _prune(self) -> None:
        entries = []
        for path in self.folder.glob("v*-*.safetensors"):
            with suppress(FileNotFoundError):  # another process may be pruning too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        room = self.budget - self._until_pruning
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)


class Scratch:
    """Holds results that cannot be rebuilt, on disk, for as long as anything refers to them."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="mvedit-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def keep(self, key: str, tensors: Tensors) -> Callable[[], Tensors]:
        """Write `tensors`, and return the function that reads them back."""
        _write(self.folder / key, tensors)
        return lambda: load((self.folder / key).read_bytes())
