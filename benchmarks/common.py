"""Shared by the benchmarks. Importing it makes the tests' helpers importable too."""

import atexit
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mvedit_core.host import Host
from mvedit_core.runtime.cache import Store

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
T = TypeVar("T")


def fresh_host() -> Host:
    """With an empty cache."""
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()), ignore_errors=True)
    return Host(store=Store(folder / "cache"), temporary_folder=folder)


def timed(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def row(*cells: object) -> None:
    """One line of a Markdown table."""
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
