"""How a job reports what it is doing, and how it is cancelled."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from torch import Tensor
from tqdm import tqdm

T = TypeVar("T")


class Progress:
    """Shows nothing. Hosts override the first three methods, and raise from any to cancel."""

    def update(self, stage: str, done: int, total: int) -> None:
        """`done` of the stage's `total` units are finished."""

    def preview(self, image: Tensor) -> None:  # [3, H, W]
        """The newest picture."""

    def poll(self) -> None:
        """Called often inside one long unit of work."""

    def track(self, stage: str, items: Sequence[T]) -> Iterator[T]:
        for done, item in enumerate(items):
            self.update(stage, done, len(items))
            yield item
        self.update(stage, len(items), len(items))


class TerminalProgress(Progress):
    """One bar a stage, on standard error."""

    def __init__(self) -> None:
        self._bars: dict[str, tqdm] = {}

    def update(self, stage: str, done: int, total: int) -> None:
        if stage not in self._bars:
            self._bars[stage] = tqdm(desc=stage, total=total, mininterval=0.5)
        bar = self._bars[stage]
        bar.update(done - bar.n)
        if done >= total:
            self._bars.pop(stage).close()
