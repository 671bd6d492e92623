"""PLY files as tables: one array of records for each element."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from ...errors import parsing
from ...runtime import limits

Tables = dict[str, np.ndarray]  # element name -> [N] records
_NAMES = ("char", "uchar", "short", "ushort", "int", "uint", "float", "double")
_TYPES = dict(zip(_NAMES, map(np.dtype, "bBhHiIfd"), strict=True))
_ALIASES = _TYPES | {kind.name: kind for kind in _TYPES.values()}
_ORDERS: dict[str, Any] = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?ply\s(.*?)^end_header[ \t]*\r?\n", re.S | re.M)
_LONGEST_HEADER = 2**20
_CUT_SHORT = "it is cut short, and holds less than its header says"


@dataclass(frozen=True)
class StoredTable:
    """An element of an open binary file. Taking a slice reads only those records."""

    file: BufferedReader
    offset: int
    count: int
    dtype: np.dtype

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: slice) -> np.ndarray:  # [rows] records
        start, stop, _ = rows.indices(self.count)
        table = np.empty(stop - start, self.dtype)
        self.file.seek(self.offset + start * self.dtype.itemsize)
        if self.file.readinto(table.view(np.uint8).data) < table.nbytes:
            raise ValueError(_CUT_SHORT)
        return table


Table = np.ndarray | StoredTable


def read_ply(path: Path) -> Tables:
    with open_ply(path) as tables:
        return {name: table[:] for name, table in tables.items()}


@contextmanager
def open_ply(path: Path) -> Iterator[dict[str, Table]]:
    """The elements up to the first that holds lists, such as a mesh's faces."""
    with parsing(path), path.open("rb") as file:
        if not (header := _HEADER.match(file.read(_LONGEST_HEADER))):
            raise ValueError("it has no PLY header")
        file.seek(header.end())
        order, elements, whole = _parse(header[1].decode("latin-1"))
        least = 0
        for count, record in elements.values():
            limits.GAUSSIANS.check(count, path)
            least += count * (len(record.names or ()) if order == "=" else record.itemsize)
        if least > os.fstat(file.fileno()).st_size - header.end():
            raise ValueError(_CUT_SHORT)
        tables = {name: _table(file, order == "=", *shape) for name, shape in elements.items()}
        if whole and file.read(4096).strip():
            raise ValueError("it holds more than its header says")
        yield tables


def _parse(header: str) -> tuple[str, dict[str, tuple[int, np.dtype]], bool]:
    """The byte order, each element's length and record, and whether those are all of them."""
    order, whole, fields = None, True, []
    elements: dict[str, tuple[int, list[tuple[str, np.dtype]]]] = {}
    for line in header.split("\n"):
        match line.split():
            case ["format", kind, _] if kind in _ORDERS:
                order = _ORDERS[kind]
            case ["element", name, count] if count.isdecimal() and name not in elements:
                elements[name] = int(count), (fields := [])
            case ["property", "list", *_] if elements:
                elements.popitem()
                whole = False
                break
            case ["property", kind, name] if kind in _ALIASES and elements:
                fields.append((name, _ALIASES[kind]))
            case [] | ["comment" | "obj_info", *_]:
                pass
            case _:
                raise ValueError(f"its header has the line {line.strip()!r}")
    if order is None:
        raise ValueError("its header names no format")
    shapes = {name: (n, np.dtype(f).newbyteorder(order)) for name, (n, f) in elements.items() if f}
    return order, shapes, whole


def _table(file: BufferedReader, is_text: bool, count: int, record: np.dtype) -> Table:
    """Leaves the file at the start of the next element."""
    if not (is_text and count):
        stored = StoredTable(file, file.tell(), count, record)
        file.seek(count * record.itemsize, os.SEEK_CUR)
        return stored
    table = np.loadtxt(file, record, max_rows=count, ndmin=1)
    if len(table) < count:
        raise ValueError(_CUT_SHORT)
    return table


def names_in(table: Table) -> tuple[str, ...]:
    return table.dtype.names or ()


def columns(table: np.ndarray, names: list[str], kind: type = np.float32) -> np.ndarray:
    """A new [N, len(names)] array."""
    if missing := [name for name in names if name not in names_in(table)]:
        raise KeyError(", ".join(missing))
    if not names:
        return np.empty((len(table), 0), kind)
    with np.errstate(all="ignore"):
        return np.array(structured_to_unstructured(table[names]), kind, order="C")


def records(matrix: np.ndarray, names: list[str]) -> np.ndarray:  # [N, len(names)] -> [N]
    return np.ascontiguousarray(matrix).view([(name, matrix.dtype) for name in names])[:, 0]


def ply_header(elements: dict[str, tuple[int, np.dtype]]) -> bytes:
    """For each element's length and record. It has no comments, which some readers fail on."""
    lines, type_names = (
        ["ply", "format binary_little_endian 1.0"],
        {v: k for k, v in _TYPES.items()},
    )
    for element, (count, record) in elements.items():
        lines.append(f"element {element} {count}")
        lines += [f"property {type_names[record[name]]} {name}" for name in record.names or ()]
    return "\n".join([*lines, "end_header\n"]).encode()


def write_ply(file: BinaryIO, tables: Tables) -> None:
    file.write(ply_header({name: (len(table), table.dtype) for name, table in tables.items()}))
    for table in tables.values():
        file.write(np.ascontiguousarray(table).view(np.uint8).data)
