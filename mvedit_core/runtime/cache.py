"""The disk cache: tensors filed by a digest of everything that they were made from."""

import hashlib
import os
import tempfile
import time
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import psutil
from safetensors.torch import load, save
from torch import Tensor

from ..errors import MVEditError
from .files import DRAFTS, remove, staged, stamp

Tensors = dict[str, Tensor]
VERSION = 3  # raise it when the same inputs start to give other entries
_DRAFT_SECONDS = 3600  # an older draft was left by a killed process


def sha256_of(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            state.update(block)
    return state.hexdigest()


def remembered_sha256(path: Path) -> str:
    """The file is read again only if it has changed."""
    return _sha256_at(path, stamp(path))


@lru_cache(2**16)
def _sha256_at(path: Path, version: object) -> str:
    return sha256_of(path)


def digest(*parts: object) -> str:
    """Hash arrays and tensors by value, files by content, and anything else by its repr."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            part = part.detach().cpu().numpy()
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).ravel().data)
        else:
            state.update(f"{sha256_of(part) if isinstance(part, Path) else part!r}\0".encode())
    return state.hexdigest()[:32]


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": value for name, value in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    """What `prefixed` put in."""
    start = f"{prefix}."
    return {n.removeprefix(start): value for n, value in tensors.items() if n.startswith(start)}


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _write(path: Path, tensors: Tensors) -> int:
    """A checksum, then the tensors as safetensors."""
    data = save({name: value.detach().cpu().contiguous() for name, value in tensors.items()})
    with staged(path, replace=True) as draft, draft.open("wb") as file:
        return file.write(_checksum(data)) + file.write(data)


def _read(path: Path) -> Tensors | None:
    """None if the file is missing or damaged."""
    with suppress(OSError), path.open("rb") as file:
        checksum, data = file.read(4), file.read()
        if data and checksum == _checksum(data):
            return load(data)
    return None


class Store:
    """Keeps the most recently used entries, up to `budget` bytes."""

    def __init__(self, folder: Path, budget: int | None = None) -> None:
        self.folder, self.budget = folder, _default_budget() if budget is None else budget
        self._until_pruning = 0

    def get(self, key: str, build: Callable[[], Tensors]) -> Tensors:
        """The entry, on the CPU. `build` runs only if it is missing or damaged."""
        if (tensors := self.find(key)) is None:
            tensors = {name: tensor.detach().cpu() for name, tensor in build().items()}
            self.put(key, tensors)
        return tensors

    def has(self, key: str) -> bool:
        """Without reading it. It counts as used, so that it is not the next to be deleted."""
        with suppress(OSError):
            os.utime(self._path(key))
        return self._path(key).exists()

    def find(self, key: str) -> Tensors | None:
        return _read(self._path(key)) if self.has(key) else None

    def put(self, key: str, tensors: Tensors) -> None:
        self._until_pruning -= _write(self._path(key), tensors)
        if self._until_pruning < 0:
            self._until_pruning = self.budget // 20
            self._prune()

    def drop(self, key: str) -> None:
        remove(self._path(key))

    def _path(self, key: str) -> Path:
        return self.folder / f"v{VERSION}-{key}.entry"

    def _prune(self) -> None:
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another process may be pruning too
                status = path.stat()
                if path.match("v*-*.entry"):
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif path.match(DRAFTS) and time.time() - status.st_mtime > _DRAFT_SECONDS:
                    remove(path)
        room = self.budget - self._until_pruning
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                remove(path)


def _default_budget() -> int:
    text = os.environ.get("MVEDIT_CACHE_GB", "10").strip()
    if not (text.isdecimal() and int(text)):
        raise MVEditError(f'MVEDIT_CACHE_GB is "{text}". Set it to a whole number, such as 10.')
    return int(text) * 10**9


class Scratch:
    """A temporary folder, for what must outlive the cache. It lasts while anything refers to it."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        for other in parent.glob("mvedit-scratch-*-*"):  # those of killed processes
            owner = other.name.split("-")[2]
            if owner.isdecimal() and not psutil.pid_exists(int(owner)):
                remove(other)
        self.folder = Path(tempfile.mkdtemp(prefix=f"mvedit-scratch-{os.getpid()}-", dir=parent))
        weakref.finalize(self, remove, self.folder)

    def keep(self, key: str, tensors: Tensors) -> Callable[[], Tensors]:
        """Write `tensors`, and return the function that reads them back."""
        _write(self.folder / key, tensors)

        def read() -> Tensors:
            if (found := _read(self.folder / key)) is None:
                raise MVEditError(
                    f"The temporary folder {self.folder} was emptied while in use. Run the job "
                    "again; in ComfyUI, free the node cache first."
                )
            return found

        return read
