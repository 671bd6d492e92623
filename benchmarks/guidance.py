"""Consistency and cost of each kind of guidance, with the practice editor."""

from pathlib import Path

import typer
from common import row, timed
from flow import flow_matches

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.evaluation import guards, warp_psnr
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.splats.training import train_splat


def main(
    capture: Path, size: int = 256, prompt: str = "make it snowy", first: int = 0, patches: int = 0
) -> None:
    """FIRST edits only that many views. PATCHES adds `paper` guidance with that many patches."""
    host = Host()
    photos = load_views(read_capture(capture), host, size)
    splat = train_splat(photos, host)
    photos = photos.subset(list(range(first or len(photos))))
    matches, sampler = match_by_depth(photos, splat, host), load_sampler("practice", prompt, host)
    results = {"unedited": (photos, 0.0)}
    for mode in ("off", "fast", "paper") if patches else ("off", "fast"):
        settings = GuidanceSettings(mode, paper=PaperSettings(patches=patches))
        results[mode] = timed(edit_views, photos, matches, sampler, host, settings)
    scores = warp_psnr([views for views, _ in results.values()], flow_matches(photos))
    row("Guidance", "Seconds a view", "Warp PSNR", "Strength", "Structure", "Sharpness")
    for (name, (views, seconds)), score in zip(results.items(), scores, strict=True):
        row(
            name,
            seconds / len(views),
            score,
            *(round(v, 4) for v in guards(photos, views).values()),
        )


if __name__ == "__main__":
    typer.run(main)
