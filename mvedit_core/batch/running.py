"""Running rows one after another, or on Dask. A bad row stops no other."""

import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..capture.folder import content_digest
from ..capture.loading import whole_of
from ..errors import MVEditError
from ..runtime.digests import digest
from ..runtime.files import staged
from .table import Row

Runner = Callable[[Row, Path], object]  # fills a new folder with a row's results
PATHS = ("capture", "splat", "masks", "anchors", "edited", "file", "folder", "image")
RECORD = "row.json"


@dataclass(frozen=True)
class Outcome:
    row: Row
    status: str  # "done", "skipped" or "failed"
    folder: Path | None = None
    seconds: float = 0
    message: str = ""


def by_capture(rows: list[Row]) -> list[list[Row]]:
    """Rows that can share a capture's matches and its base splat."""
    groups: dict[object, list[Row]] = {}
    for row in sorted(
        rows, key=lambda row: [row.cells.get(name, "") for name in ("size", "matcher")]
    ):
        sources = [cell for name, cell in row.cells.items() if name.endswith("capture")]
        groups.setdefault(tuple(map(row.path, sources)), []).append(row)
    return list(groups.values())


def run_row(row: Row, runner: Runner, recipe: object, out: Path) -> Outcome:
    """Its folder is named by all that it is made from, so one that exists is finished."""
    start = time.monotonic()
    try:
        if row.fault:
            raise MVEditError(row.fault)
        paths = [row.path(cell) for name, cell in row.cells.items() if name.split(".")[-1] in PATHS]
        contents = (content_digest(whole_of(path)) for path in paths if path.exists())
        key = digest(recipe, sorted(row.cells.items()), *contents)
        words = row.cells.get("name") or " ".join(
            [*(p.stem for p in paths[:1]), row.cells.get("prompt", "")]
        )
        slug = "-".join(re.findall(r"\w+", words.lower()))[:50]
        if (folder := out / f"{slug or 'row'}-{key[:8]}").exists():
            return Outcome(row, "skipped", folder)
        with staged(folder) as draft:
            runner(row, draft)
            (draft / RECORD).write_text(json.dumps(row.cells, indent=2))
    except Exception as error:
        message = (
            str(error) if isinstance(error, MVEditError) else f"{type(error).__name__}: {error}"
        )
        return Outcome(row, "failed", message=message)
    return Outcome(row, "done", folder, time.monotonic() - start)


def run_here(rows: list[Row], run: Callable[[Row], Outcome]) -> Iterator[Outcome]:
    return (run(row) for group in by_capture(rows) for row in group)


def run_on_dask(rows: list[Row], run: Callable[[Row], Outcome], address: str) -> Iterator[Outcome]:
    """A capture's other rows wait until one has succeeded, and has filled the cache for them."""
    from distributed import Client, as_completed

    with Client(address) as client:
        waiting: dict[Any, list[Row]] = {}  # a running row, and those that wait for it
        finishing: Any = as_completed()

        def submit(group: list[Row]) -> None:
            waiting[future := client.submit(run, group[0], pure=False)] = group
            finishing.add(future)

        for group in by_capture(rows):
            submit(group)
        for future in finishing:
            row, *rest = waiting.pop(future)
            error = future.exception()  # such as a row that kept killing its workers
            outcome = Outcome(row, "failed", message=str(error)) if error else future.result()
            if outcome.status == "done":
                for other in rest:
                    submit([other])
            elif rest:
                submit(rest)
            yield outcome
