"""The table of jobs, as spreadsheets save it."""

import codecs
import csv
import io
import logging
import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import MVEditError, parsing
from ..runtime import limits
from ..runtime.files import unquoted

LABELS = ("name", "notes")  # columns that set nothing
_HEADINGS = re.compile(r"capture|prompt|seed|[^.\s][^.]*\.[a-z_]+", re.I)
_TRUE = {
    "true",
    "yes",
    "1",
    "x",
    "wahr",
    "vrai",
    "verdadero",
    "vero",
    "verdadeiro",
    "waar",
    "истина",
}
_FALSE = {"false", "no", "0", "falsch", "faux", "falso", "onwaar", "ложь"}


@dataclass(frozen=True)
class Row:
    line: int  # as the spreadsheet numbers it
    cells: dict[str, str]  # by heading; empty ones are left out
    folder: Path  # that paths start from
    fault: str = ""

    def path(self, cell: str) -> Path:
        return self.folder / Path(unquoted(cell).replace("\\", "/")).expanduser()


def read_table(path: Path, encoding: str | None = None) -> list[Row]:
    """Titles above the headings, and empty rows, are passed over."""
    text = _read_text(path, encoding)
    tables = [_rows(text, delimiter, path) for delimiter in ",;\t|"]
    if not (rows := max(tables, key=lambda table: table[0])[1]):
        raise MVEditError(
            f"{path} holds no jobs. It needs a row of headings, such as capture,prompt,seed, and "
            "rows below that. Save a workbook as CSV."
        )
    return rows


def _read_text(path: Path, encoding: str | None) -> str:
    """In one of the three encodings that Excel saves a table in, unless another is given."""
    with parsing(path):
        limits.TABLE.check(path.stat().st_size, path)
        data = path.read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return data.decode("utf-16")
        if encoding and not data.startswith(codecs.BOM_UTF8):
            return data.decode(encoding)
        with suppress(UnicodeDecodeError):
            return data.decode("utf-8-sig")
    # Excel's plain CSV is in the code page of the Windows that it runs on.
    code_page = "mbcs" if os.name == "nt" else "windows-1252"
    logging.getLogger("mvedit").warning(
        'Read %s as %s. If letters are wrong, save it as "CSV UTF-8", or give --encoding.',
        *(path.name, "this system's code page" if os.name == "nt" else code_page),
    )
    return data.decode(code_page, "replace")


def _rows(text: str, delimiter: str, path: Path) -> tuple[int, list[Row]]:
    """The number of headings that this delimiter gives, and the rows."""
    headings, rows = [], []
    try:
        lines = list(
            csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        )
    except csv.Error:
        return 0, []
    for line, cells in enumerate(lines, start=1):
        cells = [cell.strip() for cell in cells]
        if not headings:
            if any(map(_HEADINGS.fullmatch, cells)) and not any("\n" in cell for cell in cells):
                headings = [_heading(cell) for cell in cells]
        elif any(cells):
            named = {
                name: cell for name, cell in zip(headings, cells, strict=False) if name and cell
            }
            fault = "It has a cell with no heading of its own. Is a comma outside quotes?"
            has_stray_cell = len(named) < sum(map(bool, cells))
            rows.append(Row(line, named, path.parent, fault if has_stray_cell else ""))
    return sum(map(bool, headings)), rows


def _heading(cell: str) -> str:
    """A node's title, before the dot, stays as it is."""
    node, dot, name = cell.rpartition(".")
    return node + dot + re.sub(r"[\s-]+", "_", name.lower().strip("-"))


def parsed(cell: str, kind: type, heading: str) -> Any:
    """A cell as a bool, an int, a float or a str, from whichever locale."""
    if kind is bool and cell.lower() in _TRUE | _FALSE:
        return cell.lower() in _TRUE
    digits = re.sub(r"\s", "", unicodedata.normalize("NFKC", cell))
    if kind is int and (whole := re.fullmatch(r"(-?\d+)([.,]00?)?", digits)):
        return int(whole[1])
    if kind is float and re.fullmatch(r"-?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", digits):
        return float(digits.replace(",", "."))
    wanted = {bool: "true or false", int: "a whole number, in digits alone", float: "a number"}
    if kind in wanted:
        raise MVEditError(f'{heading} is "{cell}". It must be {wanted[kind]}.')
    return cell


def write_table(rows: list[dict[str, object]], path: Path) -> None:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def as_text(value: object) -> object:
        return (
            f"'{value}"
            if isinstance(value, str) and re.match(r"\s*[-=+@]|[\t\r]", value)
            else value
        )

    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(
            [list(rows[0]), *([as_text(value) for value in row.values()] for row in rows)]
        )
