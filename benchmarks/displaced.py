"""`fast` guidance with an editor that moves what it draws, and what a second round adds."""

import math
from collections import defaultdict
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
from mvedit_core.matching.match_set import Matches
from mvedit_core.output.showcase import write_sheet
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.training import train_splat

_REFERENCE = "plain editor, fast"
_SCORED = 16  # views whose likeness is measured


def edits_of(
    matches: Matches, splat: Gaussians, prompt: str, seed: int, host: Host
) -> dict[str, tuple[Views, float]]:
    """Each way's result, and its seconds."""
    photos, fast, off = matches.views, GuidanceSettings(), GuidanceSettings(mode="off")
    plain, displaced = load_sampler("practice", prompt, host), DisplacedEditor(prompt, host)
    sets = {
        "plain editor, off": timed(edit_views, photos, None, plain, host, off, seed),
        _REFERENCE: timed(edit_views, photos, matches, plain, host, fast, seed),
        "off": timed(edit_views, photos, None, displaced, host, off, seed),
        "fast": timed(edit_views, photos, matches, displaced, host, fast, seed),
    }
    given = (sets["fast"][0], matches, splat, displaced, host, fast, seed)
    return sets | {"fast, second round": timed(second_round, *given)}


def main(
    capture: Path,
    size: int = 256,
    prompts: int = 4,
    steps: int | None = None,
    sheet: Path | None = None,
) -> None:
    """Means over PROMPTS instructions, each with a seed of its own. STEPS are each splat's.

    Likeness is to `fast` with the plain editor. SHEET gets some views of the last instruction.
    """
    host = fresh_host()
    photos = load_views(read_capture(capture), host, size)
    splat = train_splat(split(photos)[0], Host(), steps)
    matches, likeness = match_by_depth(photos, splat, host), Likeness(host)
    shown = evenly(len(photos), _SCORED)

    def held_out_psnr(views: Views) -> float:
        kept, rest = split(views)
        return render_scores(train_splat(kept, Host(), steps), rest, host)["psnr"]

    scores, sets = defaultdict(list), {}
    for seed, prompt in enumerate(INSTRUCTIONS[:prompts]):
        sets = edits_of(matches, splat, prompt, seed, host)
        reference = sets[_REFERENCE][0]
        for name, (views, seconds) in sets.items():
            alike = fmean(likeness(views[i].image(), reference[i].image()) for i in shown)
            psnr = math.nan if name.startswith("plain") else held_out_psnr(views)
            scores[name].append([seconds, alike, psnr, *edit_metrics(photos, views).values()])
    row("Guidance", "Seconds", "Likeness", "Held-out PSNR", "Strength", "Structure", "Sharpness")
    row("unedited", "", "", held_out_psnr(photos), *edit_metrics(photos, photos).values())
    for name, rows in scores.items():
        row(name, *map(fmean, zip(*rows, strict=True)))
    if sheet:
        write_sheet(
            {name: [v[i].image() for i in shown[::3]] for name, (v, _) in sets.items()}, sheet
        )


if __name__ == "__main__":
    typer.run(main)
