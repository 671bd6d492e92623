"""The commands that describe, convert, train and render."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ..capture.edits import is_output_folder
from ..capture.loading import DEFAULT_SIZE
from ..capture.recovery import video as videos
from ..capture.tour import FRAMES
from ..capture.writing import write_capture
from ..errors import MVEditError
from ..imaging.files import save_picture
from ..job import find_matches
from ..matching.choosing import matcher_needs
from ..output.description import describe, is_splat
from ..output.showcase import write_flythrough
from ..plan import is_sparse
from ..runtime.files import require_unused, staged
from ..runtime.limits import VIEWS
from ..sparse.training import train_sparse
from ..sparse.viewcrafter import SIZE, write_viewcrafter_input
from ..splats.align.check import aligned_if_possible
from ..splats.files import format_of, read_splat, require_new_splat, usual_up, write_splat
from ..splats.finetuning import FinetuneSettings, finetune_splat
from ..splats.orbit import find_subject
from ..splats.render import rasterisers
from ..splats.rotating import rotate_in_place, rotation_between
from ..splats.training import train_splat
from . import options as o
from .groups import grouped
from .loading import edits_in, load, photograph, read, terminal_host


def inspect(path: o.Source) -> dict[str, Any]:
    """Describe a capture or a splat, as JSON."""
    return describe(path, terminal_host())


@grouped
def convert(
    source: o.Source,
    out: Annotated[Path, Argument(parser=o.as_path, help="A new folder, or a new splat file.")],
    orbit: o.OrbitOptions,
    size: o.Size = DEFAULT_SIZE,
    upright: Annotated[
        bool, Option(help="Rotate a splat so that it stands upright in other programs.")
    ] = False,
    max_views: Annotated[
        int | None, Option(min=1, max=VIEWS.most, help="Save only this many views, spread out.")
    ] = None,
) -> Path:
    """Write a capture as pinhole views, or a splat in OUT's format. A folder gets its views."""
    host, is_file = terminal_host(), is_splat(source) and bool(out.suffix)
    if upright and not is_file:
        raise MVEditError("--upright rotates a splat file. Give a splat, and a new file's name.")
    if is_file and orbit.up != "auto" and not upright:
        raise MVEditError("--up alone does not change a splat file. Add --upright to rotate it.")
    if is_file and max_views:
        raise MVEditError("--max-views does not change a splat file. Give a folder's name.")
    (require_new_splat if is_file else require_unused)(out)
    if is_splat(source):
        settings = orbit.settings(source, max_views)
        splat = read_splat(source, host)
        if upright:
            found = find_subject(splat, settings, host).up
            host.progress.say(f"Up is {found}, {found.reason}.")
            rotate_in_place(splat, rotation_between(found.direction, usual_up(format_of(out))))
        if is_file:
            write_splat(splat, out)
            return out
        views = photograph(splat, source.name, size, settings)
    else:
        views = load(source, size).covering(max_views)
    with staged(out) as draft:
        write_capture(views, draft, host.progress)
    return out


def train(
    capture: o.Capture,
    out: o.Out,
    size: o.Size = DEFAULT_SIZE,
    steps: o.Steps = None,
    edited: o.MaybeEdited = None,
    sparse: o.Sparse = None,
    matcher: Annotated[
        Literal["flow", "roma"], Option(help="The matcher for sparse mode.")
    ] = "flow",
    video: Annotated[
        Path | None,
        Option(
            parser=o.existing,
            metavar="FILE",
            help="Views in between, as ViewCrafter makes.",
        ),
    ] = None,
) -> Path:
    """Train a splat from a capture's photos, or from edits of them."""
    require_new_splat(out)
    host = terminal_host()
    if sparse or video or matcher == "roma":
        matcher_needs(matcher).require(host)
    views = edits_in(edited, read(capture), size) if edited else load(capture, size)
    if video or is_sparse(sparse, len(views)):
        matches = find_matches(views.unedited or views, matcher, host)
        frames = map(videos.upright, videos.decoded(video, host)) if video else None
        write_splat(train_sparse(views, matches, host, steps, frames), out)
    else:
        write_splat(train_splat(views, host, steps), out)
    return out


def viewcrafter(capture: o.Capture, out: o.Out) -> Path:
    """Write a few views, such as an edit's output folder, for ViewCrafter's sparse mode."""
    require_unused(out)
    views = load(capture, max(SIZE))
    with staged(out) as draft:
        write_viewcrafter_input(views, draft)
    return out


def finetune(
    capture: o.Capture,
    splat: Annotated[
        Path, Option(parser=o.existing, metavar="FILE", help="The splat to start from.")
    ],
    out: o.Out,
    size: o.Size = DEFAULT_SIZE,
    epochs: o.Epochs = FinetuneSettings.epochs,
    masks: o.Masks = None,
    schedule: o.Schedule = FinetuneSettings.schedule,
    geometry: o.Geometry = FinetuneSettings.geometry,
) -> Path:
    """Fit a splat to the views of a capture, such as an edit's output folder."""
    require_new_splat(out)
    host = terminal_host()
    settings = FinetuneSettings(epochs=epochs, schedule=schedule, geometry=geometry)
    if not masks and is_output_folder(capture) and (capture / "selections").is_dir():
        masks = capture / "selections"  # the job left the rest of its splat alone too
    start, views = read_splat(splat, host), load(capture, size, splat, masks)
    write_splat(finetune_splat(start, views, host, settings), out)
    return out


def render(
    splat: Annotated[Path, Argument(parser=o.as_path, help="A splat file.")],
    capture: o.Capture,
    out: o.Out,
    size: o.Size = DEFAULT_SIZE,
    frames: Annotated[int, Option(min=1, help="The length of a video, at 24 a second.")] = FRAMES,
) -> Path:
    """Render a splat on black from a capture's cameras, or to an .mp4 along a path among them."""
    is_video, host = out.suffix.lower() == ".mp4", terminal_host()
    require_unused(out)
    gaussians = read_splat(splat, host)
    views = aligned_if_possible(gaussians, load(capture, size, splat), host)
    with staged(out) as draft:
        if is_video:
            write_flythrough(gaussians, views.cameras, draft, host, frames)
        else:
            canvases = rasterisers.render(gaussians, views.cameras, host)
            for view in host.progress.track("Rendering", views.items):
                save_picture(next(canvases)[:3], draft / f"{view.stem}.png")
    return out
