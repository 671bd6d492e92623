"""Loading what a command's arguments name, with remarks on standard error."""

from dataclasses import replace
from pathlib import Path

import typer

from ..capture.edits import load_edits
from ..capture.formats.dataparser import frames_in
from ..capture.loading import load_views, read_capture
from ..capture.sfm import with_cameras
from ..capture.stored import Capture as Stored
from ..capture.views import Views
from ..host import Host, home
from ..imaging.files import save_picture
from ..runtime.progress import TerminalProgress
from ..splats.framing import best_view
from ..splats.gaussians import Gaussians
from ..splats.orbit import OrbitSettings, plan_orbit
from ..splats.render.images import splat_views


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
    return replace(views, splat_transforms=views.splat_transforms + beside)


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
