"""The `mvedit` command. Results go to standard output, progress to standard error."""

import json
import logging
import sys

import typer
from tqdm.contrib.logging import logging_redirect_tqdm

from ..errors import MVEditError
from ..runtime.libraries import explained
from ..runtime.memory import is_out_of_memory
from .batching import batch
from .doctor import doctor
from .editing import demo, edit, harmonize
from .files import convert, finetune, inspect, render, train, viewcrafter
from .groups import GroupedCommand
from .scoring import evaluate


def _print(result: object) -> None:
    typer.echo(json.dumps(result, indent=2) if isinstance(result, dict) else result)
    if isinstance(result, dict) and "out" in result:
        typer.echo(f"Done. Saved in {result['out']}", err=True)


app = typer.Typer(
    result_callback=_print,
    help="Edit every photo of a scene consistently, and get the edited Gaussian splat.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(demo, inspect, convert, train, edit, harmonize, finetune, render, evaluate, viewcrafter),
    *(batch, doctor),
):
    app.command(cls=GroupedCommand)(command)


def main() -> None:
    logger = logging.getLogger("mvedit")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        with logging_redirect_tqdm([logger]):
            app()
    except (MVEditError, OSError) as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {explained(error)}")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("Error: Out of memory. Lower --size, or use a splat with fewer Gaussians.")
