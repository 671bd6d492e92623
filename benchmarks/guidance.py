"""Consistency and cost of each kind of guidance, with the practice editor."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import typer
from common import fresh_host, row, timed
from flow import flow_matches
from full_size import flops_of_parts, flops_of_roma
from torch import Tensor

from mvedit_core.capture.camera import spread_order
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.practice.networks import INSTRUCTIONS
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.evaluation.held_out import render_scores, split
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth, rough_geometry
from mvedit_core.matching.overlap import overlap_by_geometry
from mvedit_core.matching.roma import GROUP
from mvedit_core.splats.files import read_splat
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.training import train_splat


def kinds(patches: int, ablation: bool) -> dict[str, GuidanceSettings]:
    found = {"off": GuidanceSettings(mode="off"), "fast": GuidanceSettings()}
    paper = GuidanceSettings(mode="paper", paper=PaperSettings(patches=patches))
    if patches or ablation:
        found["paper"] = paper
    if ablation:
        found |= {f"paper, {n} neighbours": replace(paper, neighbours=n) for n in (1, 3)}
        for n in (0, 1, 6):
            found[f"paper, {n} backward steps"] = replace(
                paper, paper=replace(paper.paper, backward_steps=n)
            )
        found |= {"fast, consistency 0.5": GuidanceSettings(consistency=0.5)}
        found |= {"fast, 10 refinement steps": GuidanceSettings(refine=10)}
    return found


def count_passes(editor: Any) -> Counter[str]:
    """It goes on counting the images that each of the editor's networks takes."""
    passes: Counter[str] = Counter()

    def counting(part: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def counted(batch: Tensor, *more: object) -> Tensor:
            passes[part] += len(batch) if batch.ndim == 4 else 1
            return function(batch, *more)

        return counted

    editor.predict = counting("unet", editor.predict)
    for part in ("encode", "decode"):
        setattr(editor.vae, part, counting(part, getattr(editor.vae, part)))
    return passes


def print_roma_cost(photos: Views, splat: Gaussians, host: Host) -> None:
    """For the pairs that it is given when the splat's depth chooses them."""
    geometry, order = rough_geometry(photos, splat, host), spread_order(photos.separations)
    assert geometry
    overlap, coverage = overlap_by_geometry(photos, geometry, order, set(), host)
    steps = coverage.plan(overlap, order, coverage.keys(), 2 * GuidanceSettings.neighbours)
    uses, cost = Counter(other for step in steps for other in step.neighbours), flops_of_roma()
    shared_passes = sum(math.ceil(count / GROUP) for count in uses.values())
    pairs = uses.total() * (cost["vgg"] + cost["decoder"]) + shared_passes * cost["vgg"]
    each = cost["dinov2"] + pairs / len(photos)
    print(f"RoMa would take {each:.1f} TFLOP a view, for {uses.total() / len(photos):.1f} matches.")


def main(
    capture: Path,
    size: int = 256,
    prompts: int = 4,
    seeds: int = 1,
    first: int = 0,
    max_views: int | None = None,
    patches: int = 0,
    ablation: bool = False,
    steps: int | None = None,
    held_out: bool = True,
    base: Path | None = None,
) -> None:
    """Means over PROMPTS instructions with SEEDS seeds each; held-out PSNR is of the first.

    FIRST edits only the first views, and MAX_VIEWS some that are spread out.
    PATCHES adds `paper` guidance. STEPS are each splat's.
    BASE is an unedited splat, to use in place of training one.
    """
    host = Host()
    photos = load_views(read_capture(capture), host, size)
    splat = read_splat(base) if base else train_splat(split(photos)[0], host, steps)
    photos = photos.subset(list(range(first or len(photos)))).covering(max_views)
    matches, flow, cost = (
        match_by_depth(photos, splat, host),
        list(flow_matches(photos)),
        flops_of_parts(),
    )
    last = [step.view for step in matches.plan()][-(len(photos) // 4) :]

    def held(views: Views) -> object:
        kept, rest = split(views)
        return render_scores(train_splat(kept, host, steps), rest, host)["psnr"] if held_out else ""

    print(
        f"{len(matches.keys)} of {len(photos)} views are keys. Cost is InstructPix2Pix's at 512 px."
    )
    print_roma_cost(photos, splat, host)
    guard_names = ("Strength", "Structure", "Sharpness")
    row(
        "Guidance",
        "Seconds a view",
        "TFLOP a view",
        "Warp PSNR",
        *guard_names,
        "The same, last quarter",
        "",
        "",
        "Held-out PSNR",
    )
    row(
        "unedited",
        "",
        "",
        *warp_psnr([photos], flow),
        *edit_metrics(photos, photos).values(),
        "",
        "",
        "",
        held(photos),
    )
    for name, settings in kinds(patches, ablation).items():
        rows, results = [], []
        for number, (prompt, _) in enumerate(product(INSTRUCTIONS[:prompts], range(seeds))):
            sampler = load_sampler("practice", prompt, host)
            passes, fresh = count_passes(sampler.editor), fresh_host()
            edited, seconds = timed(edit_views, photos, matches, sampler, fresh, settings, number)
            flops = sum(cost[part] * count for part, count in passes.items()) / len(photos)
            scores = (
                edit_metrics(photos, edited),
                edit_metrics(photos.subset(last), edited.subset(last)),
            )
            rows.append(
                [
                    seconds / len(photos),
                    flops,
                    *warp_psnr([edited], flow),
                    *(v for s in scores for v in s.values()),
                ]
            )
            results.append(edited)
        means = [fmean(column) for column in zip(*rows, strict=True)]
        is_counted = settings.mode != "paper" and not settings.refine  # gradients are not
        row(name, means[0], means[1] if is_counted else "", *means[2:], held(results[0]))


if __name__ == "__main__":
    typer.run(main)
