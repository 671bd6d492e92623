"""Keeping what cannot be made again, such as an edited view, for as long as it is in use."""

import itertools
import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import psutil

from ..errors import MVEditError
from .cache import Tensors, read_entry, write_entry
from .files import remove
from .memory_cache import MemoryCache


class TemporaryFolder:
    """It lasts while anything refers to it."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        for other in parent.glob("mvedit-scratch-*-*"):  # those of killed processes
            owner = other.name.split("-")[2]
            if owner.isdecimal() and not psutil.pid_exists(int(owner)):
                remove(other)
        self.folder = Path(tempfile.mkdtemp(prefix=f"mvedit-scratch-{os.getpid()}-", dir=parent))
        weakref.finalize(self, remove, self.folder)


class Scratch(TemporaryFolder):
    """Values stay in the memory cache. Only those that it evicts are written to the folder."""

    def __init__(self, parent: Path, memory: MemoryCache) -> None:
        super().__init__(parent)
        self.memory, self._numbers = memory, itertools.count()

    def keep(self, tensors: Tensors) -> Callable[[], Tensors]:
        """Returns the function that gives `tensors` back, on the memory cache's device."""
        path = self.folder / str(next(self._numbers))

        def spill(tensors: Tensors) -> None:
            if path.parent.exists():  # else nothing can read it any more
                write_entry(path, tensors)

        def read() -> Tensors:
            if (found := self.memory.find(path)) is not None:
                return found
            if (found := read_entry(path)) is None:
                raise MVEditError(
                    f"The temporary folder {self.folder} was emptied while in use. Run the job "
                    "again; in ComfyUI, free the node cache first."
                )
            return self.memory.put(path, found)

        self.memory.put(path, tensors, spill)
        weakref.finalize(read, self.memory.discard, path)
        return read
