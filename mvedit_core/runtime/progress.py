"""How a job reports what it is doing, and how it is cancelled."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from threading import Thread
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from tqdm import tqdm

T = TypeVar("T")
_SLOW_SECONDS = 8


def in_background(work: Callable[..., T], *arguments: Any) -> "Future[T]":
    """On a thread that never holds up the program's exit, as an executor's would."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


@contextmanager
def overlapped(threads: int) -> Iterator[Callable[..., None]]:
    """Yields a function that starts a call on another thread, and waits if too many are pending."""
    pending: deque[Future[object]] = deque()
    with ThreadPoolExecutor(threads) as pool:

        def start(work: Callable[..., object], *arguments: object) -> None:
            if len(pending) > 2 * threads:
                pending.popleft().result()
            pending.append(pool.submit(work, *arguments))

        yield start
        for future in pending:
            future.result()


class Progress:
    """Shows nothing. Hosts override the first three methods, and raise from any to cancel."""

    def update(self, stage: str, done: int, total: int) -> None:
        """`done` of the stage's `total` units are finished."""

    def preview(self, image: Tensor) -> None:  # [3, H, W]
        """The newest image."""

    def poll(self) -> None:
        """Called often inside one long unit of work."""

    def say(self, text: str) -> None:
        """Something that the user should read now."""
        logging.getLogger("mvedit").info("%s", text)

    def forecast(self, text: str) -> None:
        """How long the running stage will take. It is of no interest once that has ended."""
        self.say(text)

    def track(self, stage: str, items: Sequence[T], start: int = 0) -> Iterator[T]:
        for done in range(start, len(items)):
            self.update(stage, done, len(items))
            yield items[done]
        self.update(stage, len(items), len(items))

    def wait_for(self, work: Callable[[], T], if_slow: str = "") -> T:
        """Poll during a call that cannot. After a cancel it runs on, so it must be harmless."""
        future, start = in_background(work), time.monotonic()
        while not wait([future], timeout=0.1).done:
            self.poll()
            if if_slow and time.monotonic() > start + _SLOW_SECONDS:
                self.forecast(if_slow)
                if_slow = ""
        return future.result()


def polling(model: nn.Module, progress: Progress) -> ExitStack:
    """While it lasts, a library's model polls before its large layers, so it can be cancelled."""
    stack = ExitStack()
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            stack.enter_context(module.register_forward_pre_hook(lambda *_: progress.poll()))
    return stack


class PollingEveryOperation(TorchFunctionMode):
    """For building a model, which has no layers to hook yet. It is too slow for running one."""

    def __init__(self, progress: Progress) -> None:
        super().__init__()
        self.progress = progress

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.progress.poll()
        return func(*args, **(kwargs or {}))


class TerminalProgress(Progress):
    """One bar a stage, on standard error."""

    def __init__(self) -> None:
        self._bars: dict[str, tqdm] = {}

    def update(self, stage: str, done: int, total: int) -> None:
        if stage not in self._bars:
            self._bars[stage] = tqdm(desc=stage, total=total, initial=done, mininterval=0.5)
        bar = self._bars[stage]
        bar.update(done - bar.n)
        if done >= total:
            self._bars.pop(stage).close()
