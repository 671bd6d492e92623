"""Long loops that go on where they were stopped."""

import time
from collections.abc import Callable
from typing import Protocol

import torch

from ..host import Host
from .cache import Tensors, copied

_FREE_BYTES = 10**8  # a larger state is saved less often, in proportion


class ResumableTask(Protocol):
    def step(self, number: int) -> None: ...

    def state(self) -> Tensors:
        """All that later steps depend on, random generators included."""
        ...

    def restore(self, state: Tensors) -> None: ...

    def result(self) -> Tensors: ...


def run_resumably(
    key: str, stage: str, steps: int, begin: Callable[[], ResumableTask], host: Host
) -> Tensors:
    """The task's result, on the CPU, and from the cache if it is there.

    `key` covers all that the result depends on.
    """
    checkpoint = f"{key}-checkpoint"

    def build() -> Tensors:
        task, start = begin(), 0
        if state := host.progress.wait_for(lambda: host.store.find(checkpoint)):
            start = int(state.pop("done"))
            task.restore(state)
            del state

        def save(done: int) -> None:
            state = copied(task.state()) | {"done": torch.tensor(done)}
            host.progress.wait_for(lambda: host.store.put(checkpoint, state))

        saved = looked = time.monotonic()
        for number in host.progress.track(stage, range(steps), start):
            task.step(number)
            if (now := time.monotonic()) >= looked + host.checkpoint_seconds:
                looked, size = now, sum(value.nbytes for value in task.state().values())
                if now >= saved + size / _FREE_BYTES * host.checkpoint_seconds:
                    save(number + 1)
                    saved = looked = time.monotonic()
        return task.result()

    result = host.store.get(key, build)
    host.store.drop(checkpoint)
    return result
