"""The depth matcher's accuracy, and stripes that are painted on one view of a splat."""

from pathlib import Path

import numpy as np
import typer
from common import fresh_host, row, timed
from scenes import match_errors, round_trips
from stripes import BLUE, on_white, stripe_masks, turned, whole_stripes

from mvedit_core.capture.edits import with_edits
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views, evenly
from mvedit_core.editing import edit_views
from mvedit_core.garden.scene import garden_views
from mvedit_core.host import Host
from mvedit_core.imaging.operations import resize
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.matching.match_set import Matches
from mvedit_core.output.showcase import write_sheet
from mvedit_core.splats.files import read_splat
from mvedit_core.splats.finetuning import finetune_splat
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.orbit import OrbitSettings, plan_orbit
from mvedit_core.splats.render.images import splat_views
from mvedit_core.splats.training import train_splat

_PAINTED_SIDE, _SIDES = 768, (-37, -22, 0, 22, 37)


def pairs_apart(views: Views, degrees: float) -> list[tuple[int, int]]:
    """Eight views, each with the one whose direction is nearest to that angle from its own."""
    directions = np.array([camera.world_to_camera[2, :3] for camera in views.cameras])
    angles = np.degrees(np.arccos((directions @ directions.T).clip(-1, 1)))
    return [(a, int(abs(angles[a] - degrees).argmin())) for a in evenly(len(views), 8)]


def print_stripes(
    splat: Gaussians,
    matches: Matches,
    number: int,
    centre: tuple[float, float],
    host: Host,
    sheet: Path | None,
) -> None:
    views = matches.views
    scale = _PAINTED_SIDE / views.long_side
    camera = views[number].camera
    camera = camera.resized(round(camera.width * scale), round(camera.height * scale))
    place = (round(centre[0] * camera.width), round(centre[1] * camera.height))
    masks = stripe_masks(camera.width, camera.height, place, thickness=7, length=100)
    original = views[number].original or (lambda: views[number])
    photo = resize(original().image(), camera.width, camera.height)
    anchor = with_edits(views.subset([number]), [photo.lerp(BLUE, masks.amax(0))], host)
    edited, carrying = timed(edit_views, views, matches, None, host, None, 0, anchor)
    painted, fitting = timed(finetune_splat, splat, edited, host)
    points = camera.unproject(matches.matcher.surface.seen_by(camera).depth)
    pivot = points[masks[2] > 0].mean(0).double().numpy()
    sides = [turned(camera, pivot, degrees) for degrees in _SIDES]
    images = [on_white(painted, side, host) for side in sides]
    whole = [whole_stripes(*seen, masks, points) for seen in zip(images, sides, strict=True)]
    before, after = (on_white(each, turned(camera, pivot, 180), host) for each in (splat, painted))
    moved = int((painted.means[: len(splat)] != splat.means).any(1).sum())
    row("Carrying, s", "Fitting, s", f"Whole of 5, from {_SIDES}", "Far side", "Moved", "Of")
    row(carrying, fitting, whole, float((before - after).abs().max()), moved, len(splat))
    if sheet:
        x, y = place
        write_sheet({"stripes": [i[:, y - 96 : y + 96, x - 96 : x + 96] for i in images]}, sheet)


def main(
    source: Path | None = None,
    size: int = 256,
    view: int = 1,
    centre: tuple[float, float] = (0.5, 0.5),
    sheet: Path | None = None,
) -> None:
    """SOURCE is a capture or a splat. Without one, the generated scene's exact matches are used.

    The stripes are painted on VIEW, at CENTRE, given as shares of its width and height.
    """
    host = fresh_host()
    if source and source.is_file():
        splat = read_splat(source)
        views = splat_views(splat, plan_orbit(splat, size, OrbitSettings(), host).cameras, host)
    elif source:
        splat = train_splat(views := load_views(read_capture(source), host, size), Host())
    else:
        splat = train_splat(views := garden_views(host, 24, size), Host())
    matches, seconds = timed(match_by_depth, views, splat, host)
    pairs = pairs_apart(views, 45)
    row("Matching, s", "Median round trip at 45 degrees, px")
    row(seconds, float(round_trips(matches, pairs).median()))
    if source is None:
        errors, share = match_errors(matches, pairs + pairs_apart(views, 20))
        row("Confident matches within 1 px", "Share of the exact matches that are confident")
        row(float((errors < 1).float().mean()), share)
    print_stripes(splat, matches, view - 1, centre, host, sheet)


if __name__ == "__main__":
    typer.run(main)
