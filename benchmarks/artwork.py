"""Harmonizing, anchors and selecting, on a capture and on edits of it that were made elsewhere."""

from pathlib import Path

import torch
import typer
from common import fresh_host, row, timed
from flow import flow_matches
from scenes import repainted

from mvedit_core.capture.edits import load_edits
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views, evenly
from mvedit_core.editing import edit_views, harmonize_views
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.evaluation.features import Likeness
from mvedit_core.evaluation.held_out import split
from mvedit_core.evaluation.renders import appearance_scores
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.matching.match_set import Matches
from mvedit_core.output.showcase import write_sheet
from mvedit_core.selection.carrying import select_in_views
from mvedit_core.selection.hints import Hints
from mvedit_core.splats.finetuning import finetune_splat
from mvedit_core.splats.render.rasterisers import render
from mvedit_core.splats.training import train_splat


def print_selecting(photos: Views, matches: Matches, click: str, host: Host) -> None:
    hints = {0: Hints.parse(click, "", "", photos[0])}
    marked, seconds = timed(select_in_views, photos, matches, hints, host)
    shares = torch.tensor([view.layers().selection.mean() for view in marked])
    masks = repainted(marked, host, lambda view: view.layers().selection.expand(3, -1, -1))
    agreement = 1 - 10 ** (-warp_psnr([masks], flow_matches(photos))[0] / 10)
    row("Selecting: seconds", "Least share of a view", "Most", "Matched pixels that agree")
    row(seconds, float(shares.min()), float(shares.max()), agreement)


def main(
    capture: Path,
    edited: Path,
    size: int = 256,
    anchors: int = 4,
    click: str = "",
    sheet: Path | None = None,
) -> None:
    """Every eighth edit is held out, with its photo. Likeness and sharpness are measured there.

    SHEET gets renders of each splat. CLICK, such as 45%,42%, also selects from the first view.
    """
    host, source = fresh_host(), read_capture(capture)
    (edits, _), loading = timed(load_edits, source, edited, host, size)
    edits, held_out = split(edits)
    photos = load_views(source, host, size)
    photos = photos.without(list(photos.places_of(held_out)))
    splat = train_splat(photos, Host())
    matches, matching = timed(match_by_depth, photos, splat, host)
    print(f"Loading and aligning the edits: {loading:.1f} s. Matching: {matching:.1f} s.")
    sets = {
        "photos": (photos, 0.0),
        "edits": (edits, 0.0),
        "harmonized": timed(harmonize_views, photos, matches, edits, host),
        f"{anchors} anchors": timed(
            edit_views, photos, matches, None, host, None, 0, edits.covering(anchors)
        ),
    }
    flow, likeness = list(flow_matches(edits.unedited)), Likeness(host)
    shown = held_out.subset(evenly(len(held_out), 6))
    rows = {"held-out edits": [view.image() for view in shown]}
    of_views = ("Seconds", "Warp PSNR", "Strength", "Structure", "Sharpness")
    row("Views", *of_views, "Fine-tuning, s", "The splat's likeness", "The splat's sharpness")
    for name, (views, seconds) in sets.items():
        tuned, tuning = splat, 0.0
        if views is not photos:
            tuned, tuning = timed(finetune_splat, splat, views, host)
        rows[name] = [canvas[:3] for canvas in render(tuned, shown.cameras, host)]
        scored = views.among(edits)
        guards = edit_metrics(edits.unedited, scored).values()
        looks = appearance_scores(tuned, held_out, host, likeness).values()
        row(name, seconds, *warp_psnr([scored], flow), *guards, tuning, *looks)
    if sheet:
        write_sheet(rows, sheet)
    if click:
        print_selecting(photos, matches, click, host)


if __name__ == "__main__":
    typer.run(main)
