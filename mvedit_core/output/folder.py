"""The files of an output folder, and the findings in its report."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import Views, evenly
from ..capture.writing import write_capture
from ..editing.coverage import coverage
from ..evaluation import edit_metrics, warp_psnr
from ..host import Host
from ..imaging.files import save_picture
from ..matching.match_set import Matches
from ..splats.files import write_splat
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render
from .showcase import labelled, write_flythrough, write_sheet

_SHEET_COLUMNS = 6


def write_results(
    sets: dict[str, Views],  # the last is the result
    splat: Gaussians | None,
    cameras: list[Camera],  # in the splat's frame
    folder: Path,
    host: Host,
    full_size: bool,
) -> None:
    edited = list(sets.values())[-1]
    write_capture(edited, folder, host.progress, full_size)
    shown = evenly(len(edited), _SHEET_COLUMNS)
    rows: dict[str, Iterable[Tensor]] = {
        name.capitalize(): [each[index].image() for index in shown] for name, each in sets.items()
    }
    if splat is not None:
        write_splat(splat, folder / "splat.ply")
        write_flythrough(splat, cameras, folder / "flythrough.mp4", host)
        canvases = render(splat, [cameras[index] for index in shown], host)
        rows["Edited splat"] = [canvas[:3] for canvas in canvases]
    write_sheet(rows, folder / "sheet.jpg")


def write_tries(tries: Views, seeds: range, folder: Path) -> dict[str, Any]:
    pictures = []
    for view, seed in zip(tries, seeds, strict=True):
        save_picture(view.image(), folder / f"seed_{seed}.png")
        pictures.append(labelled(view.image(), f"seed {seed}"))
    starts = range(0, len(seeds), _SHEET_COLUMNS)
    rows = {f"From seed {seeds[at]}": pictures[at : at + _SHEET_COLUMNS] for at in starts}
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
