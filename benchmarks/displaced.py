"""`fast` guidance with an editor that moves what it draws, and what a second round adds."""

from pathlib import Path
from statistics import fmean

import typer
from common import fresh_host, row, timed
from displaced_editor import DisplacedEditor

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views, evenly
from mvedit_core.editing import edit_views
from mvedit_core.editing.second_round import second_round
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.practice.networks import INSTRUCTIONS
from mvedit_core.evaluation import edit_metrics
from mvedit_core.evaluation.features import Likeness
from mvedit_core.evaluation.held_out import render_scores, split
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.output.showcase import write_sheet
from mvedit_core.splats.training import train_splat


def main(
    capture: Path,
    size: int = 256,
    prompt: str = INSTRUCTIONS[0],
    seed: int = 0,
    steps: int | None = None,
    sheet: Path | None = None,
) -> None:
    """Likeness is to `fast` with the plain editor. STEPS are each splat's. SHEET gets the views."""
    host, fast = fresh_host(), GuidanceSettings()
    photos = load_views(read_capture(capture), host, size)
    splat = train_splat(split(photos)[0], Host(), steps)
    matches, likeness = match_by_depth(photos, splat, host), Likeness(host)
    plain, displaced = load_sampler("practice", prompt, host), DisplacedEditor(prompt, host)
    reference = edit_views(photos, matches, plain, host, fast, seed)
    first, seconds = timed(edit_views, photos, matches, displaced, host, fast, seed)
    sets = {
        "unedited": (photos, 0.0),
        "off": timed(edit_views, photos, None, displaced, host, GuidanceSettings(mode="off"), seed),
        "fast": (first, seconds),
        "second round": timed(second_round, first, matches, splat, displaced, host, fast, seed),
    }

    def held_out_psnr(views: Views) -> float:
        kept, rest = split(views)
        return render_scores(train_splat(kept, Host(), steps), rest, host)["psnr"]

    row("Guidance", "Seconds", "Likeness", "Held-out PSNR", "Strength", "Structure", "Sharpness")
    for name, (views, seconds) in sets.items():
        alike = fmean(likeness(a.image(), b.image()) for a, b in zip(views, reference, strict=True))
        row(name, seconds, alike, held_out_psnr(views), *edit_metrics(photos, views).values())
    if sheet:
        shown = {"plain editor": reference} | {name: views for name, (views, _) in sets.items()}
        columns = evenly(len(photos), 6)
        write_sheet({name: [v[i].image() for i in columns] for name, v in shown.items()}, sheet)


if __name__ == "__main__":
    typer.run(main)
