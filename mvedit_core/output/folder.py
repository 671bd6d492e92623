"""The files of an output folder, and the findings in its report."""

from pathlib import Path
from typing import Any

from ..capture.camera import Camera
from ..capture.views import Views
from ..capture.writing import write_capture
from ..editing.coverage import coverage
from ..evaluation import edit_metrics, warp_psnr
from ..evaluation.error_maps import MatchComparison, SplatComparison, compared_pairs
from ..evaluation.regions import Region, worst_regions
from ..host import Host
from ..imaging.files import save_picture
from ..matching.match_set import Matches
from ..splats.files import write_splat
from ..splats.gaussians import Gaussians
from .sheet import write_job_sheet
from .showcase import COLUMNS, labelled, write_flythrough, write_sheet


def write_results(
    sets: dict[str, Views],  # the photos first, and the result last
    splat: Gaussians | None,
    cameras: list[Camera],  # in the splat's frame
    folder: Path,
    host: Host,
    full_size: bool,
    *,
    original: Gaussians | None = None,  # the splat before the edit
    matches: Matches | None = None,  # of the photos, to find the worst regions with no splat
) -> dict[str, Any]:
    """Returns what the report says of the regions that the sheet shows."""
    photos, *_, edited = sets.values()
    write_capture(edited, folder, host.progress, full_size)
    if splat is not None:
        write_splat(splat, folder / "splat.ply")
        write_flythrough(splat, cameras, folder / "flythrough.mp4", host)
        comparison = SplatComparison(splat, cameras, photos, edited, host, original)
        regions = worst_regions(comparison, cameras)
    else:
        regions = _worst_between_views(edited, matches, host)
    write_job_sheet(sets, splat, cameras, regions, folder / "sheet.jpg", host)
    return {"worst_regions": [_described(region, edited) for region in regions]}


def _worst_between_views(edited: Views, matches: Matches | None, host: Host) -> list[Region]:
    if matches is None:
        return []
    pairs = compared_pairs(matches)
    try:
        return worst_regions(MatchComparison(matches, pairs, edited, host), edited.cameras)
    finally:
        matches.matcher.release()


def _described(region: Region, edited: Views) -> dict[str, Any]:
    view = edited[region.view]
    return {
        "view": view.name,
        "box": list(region.box),
        "view_size": [view.camera.width, view.camera.height],
        "score": round(region.score, 2),
    }


def write_tries(tries: Views, seeds: range, folder: Path) -> dict[str, Any]:
    pictures = []
    for view, seed in zip(tries, seeds, strict=True):
        save_picture(view.image(), folder / f"seed_{seed}.png")
        pictures.append(labelled(view.image(), f"seed {seed}"))
    starts = range(0, len(seeds), COLUMNS)
    rows = {f"From seed {seeds[at]}": pictures[at : at + COLUMNS] for at in starts}
    write_sheet(rows, folder / "sheet.jpg")
    return {"tried_view": tries[0].name, "seeds": list(seeds)}


def findings(sets: dict[str, Views], matches: Matches | None) -> dict[str, Any]:
    """The scores of each set of views, and the plan by which the last was edited."""
    photos, edited = sets["unedited"], list(sets.values())[-1]
    scores: dict[str, dict[str, Any]] = {
        name: edit_metrics(photos, views) for name, views in sets.items()
    }
    if matches is None or edited.edit is None:
        return {"scores": scores}
    pairs = edited.guides
    try:
        values = warp_psnr(list(sets.values()), ((a, b, matches.between(a, b)) for a, b in pairs))
    finally:
        matches.matcher.release()
    for name, value in zip(sets, values, strict=True):
        scores[name]["warp_psnr_on_guiding_matches"] = value
    linked = {index for pair in pairs for index in pair}
    alone = (i for i in range(len(photos)) if i not in linked and not matches.overlap[i].any())
    return {
        "scores": scores,
        "anchors": edited.edit.names_of("anchor"),
        "key_views": edited.edit.names_of("key"),
        "views_without_overlap": [photos[index].name for index in alone],
        **coverage(edited, matches),
    }
