"""The command that runs a table of jobs."""

from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import typer
from typer import Argument, Option

from ..batch.graphs import read_graph
from ..batch.running import PATHS, run_here, run_on_dask, run_row
from ..batch.summary import summarise
from ..batch.table import LABELS, Row, parsed, read_table
from ..errors import MVEditError
from ..runtime.files import require_unused
from . import options as o
from .editing import edit, harmonize


def run_command(row: Row, folder: Path) -> None:
    """The row as `edit`, or as `harmonize` if it has edits. Its headings are their options."""
    function = harmonize if "edited" in row.cells else edit
    hints, cells = function.__annotations__, dict(row.cells)
    if "capture" not in cells:
        raise MVEditError("This row has no capture.")
    words = [str(row.path(cells.pop("capture"))), f"--out={folder}"]
    for name, cell in cells.items():
        if name in LABELS:
            continue
        if name not in hints.keys() - {"out", "source", "return"}:
            raise MVEditError(f"The column {name} is not an option of mvedit {function.__name__}.")
        kind, option = (*get_args(hints[name]), hints[name])[0], name.replace("_", "-")
        is_path = name in PATHS or (name == "model" and row.path(cell).exists())
        value = row.path(cell) if is_path else parsed(cell, kind, name)
        if bool in (kind, *get_args(kind)):
            words.append(f"--{option}" if parsed(cell, bool, name) else f"--no-{option}")
        else:
            words.append(f"--{option}={value}")
    (app := typer.Typer(add_completion=False)).command()(function)
    try:
        typer.main.get_command(app).main(words, standalone_mode=False)
    except typer.BadParameter as error:
        raise MVEditError(error.format_message()) from error
    if not folder.exists():  # the command has swallowed a Ctrl-C
        raise KeyboardInterrupt


def batch(
    table: Annotated[Path, Argument(parser=o.as_path, help="A CSV file: capture, prompt, seed...")],
    out: Annotated[
        Path | None,
        Option(parser=o.as_path, metavar="DIR", help="[default: beside the table, named after it]"),
    ] = None,
    server: Annotated[str, Option(metavar="URL", help="Run the rows on this ComfyUI.")] = "",
    workflow: Annotated[
        Path | None,
        Option(parser=o.as_path, metavar="API.json", help="Your own graph, for --server."),
    ] = None,
    scheduler: Annotated[
        str, Option(metavar="ADDRESS", help="Run them on this Dask cluster.")
    ] = "",
    encoding: Annotated[str | None, Option(help="The table's, such as cp1251.")] = None,
) -> str:
    """Run each row of a table. A bad row stops no other, and a rerun skips what is finished."""
    if workflow and not server:
        raise MVEditError("--workflow needs --server, such as http://127.0.0.1:8188.")
    rows, graph = read_table(table, encoding), read_graph(workflow) if workflow else None
    out, runner = out or table.with_name(f"{table.stem}-results"), run_command
    if not (mark := out / ".mvedit-batch").exists():
        require_unused(out)  # so that the summary overwrites nothing of the user's
    if server:
        from ..batch.server import Server

        runner = Server(server, graph)
    out.mkdir(parents=True, exist_ok=True)
    mark.touch()
    run, outcomes = partial(run_row, runner=runner, recipe=(bool(server), graph), out=out), []
    for outcome in run_on_dask(rows, run, scheduler) if scheduler else run_here(rows, run):
        outcomes.append(outcome)
        typer.echo(
            f"Row {outcome.row.line}: {outcome.status} ({len(outcomes)} of {len(rows)}).", err=True
        )
    text = summarise(outcomes, out)
    if failed := sum(outcome.status == "failed" for outcome in outcomes):
        typer.echo(text)
        raise MVEditError(
            f"{failed} of {len(rows)} rows failed. Fix them, and run the batch again."
        )
    return text
