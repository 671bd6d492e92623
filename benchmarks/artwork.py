"""Harmonizing, anchors and selecting, on a capture and on edits of it that were made elsewhere."""

from pathlib import Path

import torch
import typer
from common import fresh_host, row, timed
from flow import flow_matches
from scenes import repainted

from mvedit_core.capture.edits import load_edits
from mvedit_core.capture.loading import read_capture
from mvedit_core.capture.views import Views, evenly
from mvedit_core.editing import edit_views, harmonize_views
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.evaluation.held_out import split
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.output.showcase import write_sheet
from mvedit_core.selection.carrying import select_in_views
from mvedit_core.selection.hints import Hints
from mvedit_core.splats.finetuning import finetune_splat
from mvedit_core.splats.render.rasterisers import render
from mvedit_core.splats.training import train_splat


def main(
    capture: Path, edited: Path, size: int = 256, click: str = "45%,42%", sheet: Path | None = None
) -> None:
    """SHEET gets renders of each splat. CLICK is on the first view."""
    host = fresh_host()
    (edits, _), loading = timed(load_edits, read_capture(capture), edited, host, size)
    photos = edits.unedited
    splat = train_splat(split(photos)[0], Host())
    matches, matching = timed(match_by_depth, photos, splat, host)
    print(f"Loading and aligning {len(edits)} edits: {loading:.1f} s. Matching: {matching:.1f} s.")
    tint = torch.stack(
        [(e.image() - p.image()).mean((1, 2)) for e, p in zip(edits, photos, strict=True)]
    )
    sets = {
        "photos": (photos, 0.0),
        "tinted photos": (
            repainted(photos, host, lambda v: v.image() + tint.mean(0)[:, None, None]),
            0.0,
        ),
        "edits": (edits, 0.0),
        "harmonized": timed(harmonize_views, photos, matches, edits, host),
        "six anchors": timed(edit_views, photos, matches, None, host, None, 0, edits.covering(6)),
    }
    flow, rows = list(flow_matches(photos)), {}
    row(
        "Views",
        "Seconds",
        "Warp PSNR",
        "Strength",
        "Structure",
        "Sharpness",
        "Fine-tuning, s",
        "The splat's strength",
        "structure",
        "sharpness",
    )
    for name, (views, seconds) in sets.items():
        cells = []
        if "photos" not in name:
            tuned, tuning = timed(finetune_splat, splat, views, host)
            canvases = render(tuned, photos.cameras, host)
            drawn: Views = repainted(photos, host, lambda _, each=canvases: next(each)[:3])
            rows[name] = [drawn[index].image() for index in evenly(len(drawn), 6)]
            cells = [tuning, *edit_metrics(photos, drawn).values()]
        row(name, seconds, *warp_psnr([views], flow), *edit_metrics(photos, views).values(), *cells)
    if sheet:
        write_sheet(rows, sheet)

    hints = {0: Hints.parse(click, "", "", photos[0])}
    marked, seconds = timed(select_in_views, photos, matches, hints, host)
    shares = torch.tensor([view.layers().selection.mean() for view in marked])
    masks = repainted(marked, host, lambda view: view.layers().selection.expand(3, -1, -1))
    agreement = 1 - 10 ** (-warp_psnr([masks], flow)[0] / 10)
    row("Selecting: seconds", "Least share of a view", "Most", "Matched pixels that agree")
    row(seconds, float(shares.min()), float(shares.max()), agreement)


if __name__ == "__main__":
    typer.run(main)
