"""The arguments and options that commands share, and loading what they name."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..capture.dataparser import frames_in
from ..capture.loading import MIN_SIZE, load_views, read_capture
from ..capture.views import Views
from ..files import unquoted
from ..host import Host
from ..progress import TerminalProgress
from ..splats.finetuning import Geometry as GeometryName
from ..splats.finetuning import ScheduleName
from ..splats.orbit import Placement as PlacementName


def as_path(text: str) -> Path:
    return Path(unquoted(text)).expanduser().absolute()


Source = Annotated[Path, Argument(parser=as_path, help="A capture or a splat file.")]
Capture = Annotated[Path, Argument(parser=as_path, help="A capture's folder, zip or camera file.")]
Out = Annotated[
    Path, Option(parser=as_path, metavar="PATH", help="Where to write; it must be new.")
]
Size = Annotated[int, Option(min=MIN_SIZE, max=16384, help="Cap on the long side, in pixels.")]
Seed = Annotated[int, Option(min=0, max=2**64 - 1, help="The same seed gives the same result.")]
Steps = Annotated[int | None, Option(min=1, help="Steps of splat training [default: to suit].")]
Prompt = Annotated[str, Option(help="The instruction.")]
Masks = Annotated[
    Path | None,
    Option(parser=as_path, metavar="DIR", help="Named like the photos; white on what to edit."),
]

Epochs = Annotated[int, Option(min=0, help="The most passes over the views in fine-tuning.")]
Schedule = Annotated[ScheduleName, Option(help="fast maps the colours first, and stops early.")]
Geometry = Annotated[GeometryName, Option(help="Whether Gaussians may move, or be added.")]

_BARE = "For a splat with no capture:"
Placement = Annotated[PlacementName, Option(help=f"{_BARE} where the cameras stand.")]
Up = Annotated[str, Option(metavar="X,Y,Z", help=f"{_BARE} which way is up, such as -y.")]
Centre = Annotated[str, Option(metavar="X,Y,Z", help=f"{_BARE} what the cameras look at.")]
Radius = Annotated[float | None, Option(help=f"{_BARE} their distance from the centre.")]
Elevation = Annotated[float | None, Option(help=f"{_BARE} one ring, so many degrees high.")]


def terminal_host() -> Host:
    return Host(progress=TerminalProgress())


def load(capture: Path, size: int, splat: Path | None = None, masks: Path | None = None) -> Views:
    """`splat` is the file of the splat that goes with it, beside which nerfstudio's may lie."""
    stored = read_capture(capture, terminal_host())
    stored = stored.with_selections(masks) if masks else stored
    for remark in stored.remarks():
        typer.echo(remark, err=True)
    views = load_views(stored, terminal_host(), size)
    return (
        replace(views, frames=views.frames + frames_in(splat.parent, stored.applied))
        if splat
        else views
    )
