"""The command that checks an installation."""

import typer

from ..diagnostics.doctor import diagnose
from ..editors.loading import load_sampler
from ..editors.practice.editor import NAME
from .loading import terminal_host


def doctor() -> str:
    """Check the libraries, the GPU and the models, and run a short self-test."""
    report = diagnose(
        terminal_host(), lambda prompt, host: load_sampler(NAME, prompt, host), "the command"
    )
    if report.problems:
        typer.echo(report)
        raise typer.Exit(1)
    return str(report)
