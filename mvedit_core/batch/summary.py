"""The table and the contact sheet that a batch ends with."""

from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import evenly
from ..imaging.files import SUFFIXES, read_header, read_picture
from ..output.showcase import write_sheet
from ..runtime.files import staged
from .running import Outcome
from .table import write_table

_COLUMNS, _ROWS, _SIDE = 5, 100, 256  # of a sheet


def _pictures(folder: Path | None) -> list[Tensor]:  # [3, h, w] each
    place = folder and next(chain(folder.glob("images"), folder.glob("*/images")), folder)
    files = sorted(p for p in place.rglob("*") if p.suffix.lower() in SUFFIXES) if place else []
    chosen = [
        (files[at], Camera.unknown(*read_header(files[at])[0]).capped(_SIDE))
        for at in evenly(len(files), _COLUMNS)
    ]
    return [read_picture(path, (c.width, c.height))[:3] for path, c in chosen] or [
        torch.zeros(3, 8, _SIDE)
    ]


def summarise(outcomes: list[Outcome], out: Path) -> str:
    """Writes results.csv and sheet.jpg, and returns the table as text."""
    outcomes = sorted(outcomes, key=lambda outcome: outcome.row.line)
    rows: list[dict[str, Any]] = [
        {"row": o.row.line, "status": o.status, "seconds": round(o.seconds)}
        | {name: o.row.cells.get(name, "") for name in ("capture", "prompt")}
        | {"folder": o.folder.name if o.folder else "", "message": o.message}
        for o in outcomes
    ]
    with staged(out / "results.csv", replace=True) as draft:
        write_table(rows, draft)
    for start in range(0, len(outcomes), _ROWS):
        sheet = {_label(o): _pictures(o.folder) for o in outcomes[start : start + _ROWS]}
        name = f"sheet-{start // _ROWS + 1}.jpg" if start else "sheet.jpg"
        with staged(out / name, replace=True) as draft:
            write_sheet(sheet, draft)
    layout = "{row:>4}  {status:<7}  {seconds:>7}  {folder}{message}"
    lines = (_line(layout.format(**row)) for row in rows)
    return "\n".join([" Row  Status   Seconds  Result", *lines])


def _line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _label(outcome: Outcome) -> str:
    mark = "" if outcome.folder else " (failed)"
    return _line(f"Row {outcome.row.line}{mark}: {outcome.row.cells.get('prompt', '')}")
