"""How much memory is free, and running out of it."""

import gc
import logging
import re
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch

from ..errors import MVEditError
from ..host import Host

Size = TypeVar("Size")
T = TypeVar("T")
_EVERYTHING = 2**60
_WORDING = re.compile(r"out of memory|allocate memory|not enough memory|ALLOC_FAILED", re.I)


def is_out_of_memory(error: BaseException) -> bool:
    """Each of torch's backends has its own words for it."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and bool(_WORDING.search(str(error)))
    )


def free_vram(device: torch.device) -> int:
    """With what torch's allocator holds unused, and within any cap on this process."""
    (free, total), used = torch.cuda.mem_get_info(device), torch.cuda.memory_allocated(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free + torch.cuda.memory_reserved(device), allowed) - used


def batch_size(host: Host, bytes_each: int, on_cpu: int, most: int) -> int:
    """How many fit in the GPU's free memory, with as much again to spare."""
    if host.pixel_device.type == "cpu":
        return on_cpu
    return max(1, min(most, free_vram(host.pixel_device) // (2 * bytes_each)))


class Retries(Generic[Size]):
    """Runs work at the first of `sizes` that fits in memory, and stays with that size."""

    def __init__(self, host: Host, sizes: Sequence[Size], doing: str, advice: str) -> None:
        self.host, self.sizes, self.doing, self.advice = host, list(sizes), doing, advice

    def __call__(self, work: Callable[[Size], T]) -> T:
        while True:
            try:
                return work(self.sizes[0])
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # Only here, outside the handler, has the failed attempt let go of its tensors.
            gc.collect()
            self.host.memory.shrink_to(0)
            self.host.reserve(_EVERYTHING)
            if len(self.sizes) == 1:
                raise MVEditError(f"Out of memory while {self.doing}. {self.advice}")
            logging.getLogger("mvedit").warning("Out of memory while %s; retrying.", self.doing)
            del self.sizes[0]
