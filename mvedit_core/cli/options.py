"""The arguments and options that commands share, and loading what they name."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..capture.dataparser import frames_in
from ..capture.edits import load_edits
from ..capture.loading import MIN_SIZE, load_views, read_capture
from ..capture.pictures import save_picture
from ..capture.sfm import with_cameras
from ..capture.stored import Capture as Stored
from ..capture.views import Views
from ..errors import MVEditError
from ..files import unquoted
from ..host import Host, home
from ..limits import VIEWS
from ..matching.choosing import MatcherName
from ..progress import TerminalProgress
from ..splats.files import format_of, usual_up
from ..splats.finetuning import Geometry as GeometryName
from ..splats.finetuning import ScheduleName
from ..splats.framing import best_view
from ..splats.gaussians import Gaussians
from ..splats.orbit import OrbitSettings, parse_vector, plan_orbit
from ..splats.orbit import Placement as PlacementName
from ..splats.pictures import splat_views


def as_path(text: str) -> Path:
    return Path(unquoted(text)).expanduser().absolute()


def existing(text: str) -> Path:
    """So that a typing mistake is reported before the work, and not in the middle of it."""
    if not (path := as_path(text)).exists():
        raise MVEditError(f"{path} does not exist.")
    return path


Source = Annotated[Path, Argument(parser=existing, help="A capture or a splat file.")]
Capture = Annotated[Path, Argument(parser=existing, help="A folder, zip, camera file or video.")]
Out = Annotated[
    Path, Option(parser=as_path, metavar="PATH", help="Where to write; it must be new.")
]
Size = Annotated[int, Option(min=MIN_SIZE, max=16384, help="Cap on the long side, in pixels.")]
Seed = Annotated[int, Option(min=0, max=2**64 - 1, help="The same seed gives the same result.")]
Steps = Annotated[int | None, Option(min=1, help="Steps of splat training [default: to suit].")]
Prompt = Annotated[str, Option(help="The instruction.")]
Masks = Annotated[
    Path | None,
    Option(parser=existing, metavar="DIR", help="Named like the photos; white on what to edit."),
]
_EDITS = Option(
    parser=existing, metavar="DIR", help="Edits named like the photos, or an output folder."
)
Edited = Annotated[Path, _EDITS]
MaybeEdited = Annotated[Path | None, _EDITS]
Anchors = Annotated[
    Path | None,
    Option(
        parser=existing,
        metavar="DIR",
        help="Finished views. The rest follow them.",
    ),
]
Splat = Annotated[
    Path | None,
    Option(parser=existing, metavar="FILE", help="The capture's splat [default: train one]."),
]
Matcher = Annotated[
    MatcherName | None,
    Option(
        help="depth and flow need no weights [default: roma for a model on photos, else depth]."
    ),
]
MaxViews = Annotated[
    int | None, Option(min=1, max=VIEWS.most, help="Edit only this many, spread out.")
]
Consistency = Annotated[float, Option(min=0, max=1, help="From free to locked.")]
Reshape = Annotated[bool, Option(help="Match the edits and not the photos, for new shapes.")]
Sparse = Annotated[
    bool | None,
    Option(help="Train anew, on views made between the photos [default: for up to 6 photos]."),
]
FullSize = Annotated[bool, Option(help="Save the views at the photos' own resolution.")]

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


def read(capture: Path, needs_cameras: bool = True, masks: Path | None = None) -> Stored:
    stored = read_capture(capture, terminal_host())
    stored = with_cameras(stored, terminal_host()) if needs_cameras else stored
    stored = stored.with_selections(masks) if masks else stored
    for remark in stored.remarks():
        typer.echo(remark, err=True)
    return stored


def load(
    capture: Path,
    size: int,
    splat: Path | None = None,
    masks: Path | None = None,
    needs_cameras: bool = True,
) -> Views:
    """`splat` is the file of the splat that goes with it, beside which nerfstudio's may lie."""
    stored = read(capture, needs_cameras, masks)
    views = load_views(stored, terminal_host(), size)
    beside = frames_in(splat.parent, stored.applied) if splat else ()
    return replace(views, frames=views.frames + beside)


def orbit_of(
    source: Path,
    count: int,
    placement: PlacementName,
    up: str,
    centre: str,
    radius: float | None,
    elevation: float | None,
) -> OrbitSettings:
    vectors = parse_vector(up), parse_vector(centre)
    return OrbitSettings(count, placement, *vectors, radius, elevation, usual_up(format_of(source)))


def photograph(splat: Gaussians, name: str, size: int, settings: OrbitSettings) -> Views:
    """Views of a splat. One is saved at once, so that a wrong guess at up is seen early."""
    host = terminal_host()
    orbit = plan_orbit(splat, size, settings, host)
    (shown,) = splat_views(splat, [orbit.cameras[best_view(orbit.cameras)]], host)
    save_picture(shown.image(), preview := home() / "previews" / f"{name}.png")
    typer.echo(
        f"{orbit}\nOne view is saved as {preview}\nIf it is not upright, press Ctrl+C and add "
        "--up with the right axis, such as --up=+y.",
        err=True,
    )
    return splat_views(splat, orbit.cameras, host)


def edits_in(folder: Path, stored: Stored | None, size: int) -> Views:
    views, notes = load_edits(stored, folder, terminal_host(), size)
    for note in notes:
        typer.echo(note, err=True)
    return views
