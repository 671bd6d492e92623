"""The command that scores edited views."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ..capture.loading import DEFAULT_SIZE
from ..errors import MVEditError
from ..evaluation.charts import plot
from ..evaluation.held_out import split
from ..evaluation.report import EvaluationSettings, Evaluator, heat_maps
from ..imaging.files import save_picture
from ..job import find_matches
from ..matching.choosing import MatcherName, matcher_needs
from ..runtime.files import require_unused, staged
from ..splats.files import read_splat
from ..splats.training import train_splat
from . import options as o
from .loading import edits_in, read, terminal_host


def evaluate(
    capture: o.Capture,
    edited: o.Edited,
    out: Annotated[
        Path | None,
        Option(parser=o.as_path, metavar="DIR", help="Also write heat maps and a plot here."),
    ] = None,
    size: o.Size = DEFAULT_SIZE,
    matcher: Annotated[
        MatcherName, Option(help="depth trains a splat, and needs no weights.")
    ] = "depth",
    held_out: Annotated[bool, Option(help="Train on 7 views in 8, and score the rest.")] = True,
    steps: o.Steps = None,
    features: Annotated[
        bool, Option(help="Add the DINOv2 scores: feature distance and likeness.")
    ] = True,
    source_caption: Annotated[str, Option(help="Describes the photos, for CLIP.")] = "",
    target_caption: Annotated[str, Option(help="Describes the edit, for CLIP.")] = "",
    splat: Annotated[
        Path | None,
        Option(parser=o.existing, metavar="FILE", help="The edited splat. Its renders are scored."),
    ] = None,
) -> dict[str, Any]:
    """Score how well edited views agree, and how much of an edit they are, as JSON."""
    if out:
        require_unused(out)
    if steps and not held_out and matcher != "depth":
        raise MVEditError(
            f"With --no-held-out and --matcher {matcher}, no splat is trained. Leave out --steps."
        )
    host = terminal_host()
    settings = EvaluationSettings(
        held_out=held_out,
        steps=steps,
        features=features,
        source_caption=source_caption,
        target_caption=target_caption,
    )
    (settings.needs + matcher_needs(matcher)).require(host)
    views = edits_in(edited, read(capture, held_out or matcher == "depth" or bool(splat)), size)
    photos, shown = views.unedited or views, read_splat(splat, host) if splat else None
    evaluator = Evaluator(settings, host)
    base = None
    if matcher == "depth":  # through the splat that the held-out scores need anyway
        base = train_splat(split(photos)[0] if held_out else photos, host, steps)
    matches = find_matches(photos, matcher, host, splat=base)
    report = evaluator(views, matches, shown)
    if out:
        with staged(out) as draft:
            save_picture(plot(report["views"]), draft / "plot.png")
            for view, heat in zip(views, heat_maps(views, matches, host), strict=True):
                save_picture(heat, draft / f"heat/{view.stem}.png")
            (draft / "scores.json").write_text(json.dumps(report, indent=2))
    return report
