"""A splat from four views, by the protocol of the paper's table 4."""

from dataclasses import replace
from pathlib import Path

import typer
from common import fresh_host, row, timed
from scenes import agreement, mean_psnr

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.points import Points
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.practice.networks import INSTRUCTIONS
from mvedit_core.garden.scene import garden_views
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.output.showcase import write_sheet
from mvedit_core.sparse.matching import match_by_flow
from mvedit_core.sparse.path import STEPS, camera_path, filled_views
from mvedit_core.sparse.training import mostly_photos
from mvedit_core.splats.render.rasterisers import render
from mvedit_core.splats.training import train_splat


def main(
    capture: Path | None = None,
    first: int = 0,
    size: int = 256,
    steps: int = STEPS,
    prompt: str = INSTRUCTIONS[0],
    sheet: Path | None = None,
) -> None:
    """Every second of seven views from FIRST on is used; the three between them are the true ones.

    With no CAPTURE it is the generated scene, whose four views are 15 degrees apart. One frame in
    eight is held out of training.
    """
    host = fresh_host()
    every = (
        load_views(read_capture(capture), host, size) if capture else garden_views(host, 48, size)
    )
    every = replace(every, points=Points())
    photos, true = (every.subset(list(range(first + start, first + 7, 2))) for start in (0, 1))
    matches, matching = timed(match_by_flow, photos, host)
    print(f"Matching and depth: {matching:.1f} s.")
    if not capture:
        samplers = (load_sampler("practice", text, host) for text in INSTRUCTIONS)
        sets = [photos, *(edit_views(photos, matches, each, host) for each in samplers)]
        row(
            "Warp PSNR by exact matches: the photos, then each instruction",
            *agreement(sets, photos),
        )
    sampler, rows = load_sampler("practice", prompt, host), {}
    row(
        "Views", "Editing, s", "Path, s", "Training, s", "Held-out frames, PSNR", "True views, PSNR"
    )
    for name, settings in {
        "photos": None,
        "off": GuidanceSettings(mode="off"),
        "fast": GuidanceSettings(),
    }.items():
        views, editing = (
            timed(edit_views, photos, matches, sampler, host, settings, 1)
            if settings
            else (photos, 0)
        )
        dense, drawing = timed(lambda v: filled_views(camera_path(v, matches, host), host), views)
        held = list(range(8, len(dense), 8))
        kept = mostly_photos(dense.without(held), len(photos))
        splat, training = timed(train_splat, kept, host, steps)
        row(
            name,
            editing,
            drawing,
            training,
            mean_psnr(splat, dense.subset(held)),
            "" if settings else mean_psnr(splat, true),
        )
        rows[name] = [canvas[:3] for canvas in render(splat, true.cameras, host)]
    unedited = filled_views(camera_path(photos, matches, host), host)
    for name, views in {
        "The photos, with each frame trained on as often as a photo": unedited,
        "The four photos alone, from the same points": replace(photos, points=unedited.points),
    }.items():
        splat, training = timed(train_splat, views, host, steps)
        row(name, "", "", training, "", mean_psnr(splat, true))
    if sheet:
        write_sheet(rows | {"true": [view.image() for view in true]}, sheet)


if __name__ == "__main__":
    typer.run(main)
