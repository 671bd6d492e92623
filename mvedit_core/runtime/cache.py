"""The disk cache: tensors filed by a digest of everything that they were made from."""

import os
import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from safetensors.torch import load, save

from ..errors import MVEditError
from .files import DRAFTS, remove, staged
from .memory_cache import Tensors

VERSION = 4  # raise it when the same inputs start to give other entries
_DRAFT_SECONDS = 3600  # an older draft was left by a killed process
_MOST_WAITING = 2**28  # bytes. With more still to be written, a job waits for the disk


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": value for name, value in tensors.items()}


def under(prefix: str, tensors: Tensors) -> Tensors:
    """What `prefixed` put in."""
    start = f"{prefix}."
    return {n.removeprefix(start): value for n, value in tensors.items() if n.startswith(start)}


def copied(tensors: Tensors) -> Tensors:
    """To the CPU."""
    return {name: value.detach().to("cpu", copy=True) for name, value in tensors.items()}


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def write_entry(path: Path, tensors: Tensors) -> int:
    """A checksum, then the tensors as safetensors."""
    data = save({name: value.detach().cpu().contiguous() for name, value in tensors.items()})
    with staged(path, replace=True) as draft, draft.open("wb") as file:
        return file.write(_checksum(data)) + file.write(data)


def read_entry(path: Path) -> Tensors | None:
    """None if the file is missing or damaged."""
    with suppress(OSError), path.open("rb") as file:
        checksum, data = file.read(4), file.read()
        if data and checksum == _checksum(data):
            return load(data)
    return None


class Store:
    """Keeps the most recently used entries, up to `budget` bytes.

    It writes in the background. An error in that is raised by the next `put` or `flush`.
    """

    def __init__(self, folder: Path, budget: int | None = None) -> None:
        self.folder, self.budget = folder, _default_budget() if budget is None else budget
        self._until_pruning = 0
        self._waiting: dict[str, Tensors] = {}
        self._errors: list[Exception] = []
        self._lock = threading.Lock()
        self._writer = ThreadPoolExecutor(1, "mvedit-cache")

    def get(self, key: str, build: Callable[[], Tensors]) -> Tensors:
        """The entry, on the CPU. `build` runs only if it is missing or damaged."""
        if (tensors := self.find(key)) is None:
            tensors = {name: tensor.detach().cpu() for name, tensor in build().items()}
            self.put(key, copied(tensors))  # the caller may change its own
        return tensors

    def has(self, key: str) -> bool:
        """Without reading it. It counts as used, so that it is not the next to be deleted."""
        with suppress(OSError):
            os.utime(self._path(key))
        return key in self._waiting or self._path(key).exists()

    def find(self, key: str) -> Tensors | None:
        if (waiting := self._waiting.get(key)) is not None:
            return copied(waiting)
        return read_entry(self._path(key)) if self.has(key) else None

    def put(self, key: str, tensors: Tensors) -> None:
        """The tensors may be on any device. They must not change afterwards."""
        with self._lock:
            waiting = sum(x.nbytes for entry in self._waiting.values() for x in entry.values())
        if waiting > _MOST_WAITING or self._errors:
            self.flush()
        with self._lock:
            self._waiting[key] = tensors
        self._writer.submit(self._write, key, tensors)

    def drop(self, key: str) -> None:
        """Only after all that was put before has been written."""
        self._writer.submit(remove, self._path(key))

    def flush(self) -> None:
        """Wait until everything is on disk."""
        self._writer.submit(lambda: None).result()
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]

    def _write(self, key: str, tensors: Tensors) -> None:
        try:
            self._until_pruning -= write_entry(self._path(key), tensors)
            if self._until_pruning < 0:
                self._until_pruning = self.budget // 20
                self._prune()
        except Exception as error:
            self._errors.append(error)
        with self._lock:
            if self._waiting.get(key) is tensors:
                del self._waiting[key]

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
