"""The cache in a device's memory: views, depth, matches and edits, up to a budget."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
Spill = Callable[[Tensors], object]
_CPU_BUDGET = 2**29
_SHARE_OF_VRAM, _LARGEST_BUDGET = 1 / 8, 2**33


@dataclass(frozen=True)
class _Entry:
    tensors: Tensors
    spill: Spill | None

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


class MemoryCache:
    """The least recently used entries go first. Readers share its tensors, and must not write."""

    def __init__(self, device: torch.device, budget: int) -> None:
        self.device, self.budget, self.size = device, budget, 0
        # Called whenever it grows. A host with a memory manager can then list it there.
        self.on_growth: Callable[[], object] = lambda: None
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._unwanted: list[Hashable] = []
        self._lock = threading.RLock()

    def find(self, key: Hashable) -> Tensors | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return dict(self._entries[key].tensors)

    def put(self, key: Hashable, tensors: Tensors, spill: Spill | None = None) -> Tensors:
        """Returns its own copies. `spill` is given them before they are evicted."""
        with torch.inference_mode(False):  # so that they can take part in training
            entry = _Entry({name: self._copy(value) for name, value in tensors.items()}, spill)
        with self._lock:
            self._remove(key)
            self.shrink_to(self.budget - entry.size)
            self._entries[key] = entry
            self.size += entry.size
            self.on_growth()
        return dict(entry.tensors)

    def discard(self, key: Hashable) -> None:
        """For finalizers, which may run in the middle of any other method."""
        self._unwanted.append(key)

    def shrink_to(self, size: int) -> int:
        """Returns the bytes that were freed."""
        with self._lock:
            before = self.size
            while self._unwanted:
                self._remove(self._unwanted.pop())
            while self._entries and self.size > size:
                key, entry = next(iter(self._entries.items()))
                if entry.spill:
                    entry.spill(entry.tensors)
                self._remove(key)
            return before - self.size

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device, copy=True, memory_format=torch.contiguous_format)

    def _remove(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self.size -= entry.size


def budget_for(vram: int) -> int:
    return min(int(_SHARE_OF_VRAM * vram), _LARGEST_BUDGET)


@cache
def memory_cache(device: torch.device) -> MemoryCache:
    """One for each device, which all the jobs of a process share."""
    if device.type != "cuda":
        return MemoryCache(device, _CPU_BUDGET)
    return MemoryCache(device, budget_for(torch.cuda.get_device_properties(device).total_memory))
