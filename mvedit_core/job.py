"""The whole job: views in, an output folder with the edited views and splat out."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from .capture.camera import Camera
from .capture.transforms import write_transforms
from .capture.views import Views, evenly
from .editing import edit_views
from .editors.ip2p import DEFAULT_MODEL
from .editors.loading import load_sampler
from .editors.three_way import SamplerSettings
from .evaluation import guards, warp_psnr
from .files import require_unused, staged
from .guidance.settings import GuidanceSettings
from .host import Host
from .matching.depth import match_by_depth
from .matching.matches import Matches, match_views
from .matching.roma import RoMaMatcher, Scene
from .showcase import write_flythrough, write_sheet
from .splats.alignment import in_frame_of, require_frame
from .splats.files import write_splat
from .splats.finetuning import FinetuneSettings, finetune_splat
from .splats.gaussians import Gaussians
from .splats.rasterisers import choose_rasteriser, render
from .splats.training import train_splat
from .weights import VGG16

MatcherName = Literal["roma", "depth"]
REPORT_VERSION = 1
_SHEET_COLUMNS = 6


@dataclass(frozen=True)
class JobSettings:
    prompt: str
    model: str = DEFAULT_MODEL
    matcher: MatcherName = "roma"
    scene: Scene = "outdoor"  # which RoMa weights
    seed: int = 0
    max_views: int | None = None
    base_steps: int | None = None  # for a splat trained here; None suits the machine
    compare: bool = False  # also edit each view alone, for the sheet and the scores
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    guidance: GuidanceSettings = field(default_factory=GuidanceSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)  # 0 epochs skips it


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 2)


def run_job(
    photos: Views,
    settings: JobSettings,
    out: Path,
    host: Host,
    splat: Gaussians | None = None,
    timed: Stopwatch | None = None,
) -> dict[str, Any]:
    """Write the output folder, and return its report. Without a splat, one is trained if needed."""
    timed, guided = timed or Stopwatch(), not settings.guidance.is_off
    # Whatever can be refused is refused before the first long stage.
    require_unused(out)
    if splat is not None:
        with timed("aligning"):
            photos = replace(photos, frames=(require_frame(splat, photos, host),))
    with timed("models"):
        roma = RoMaMatcher(host, settings.scene) if guided and settings.matcher == "roma" else None
        sampler = load_sampler(settings.model, settings.prompt, host, settings.sampler)
        if (
            settings.finetune.epochs
            or settings.guidance.mode == "paper"
            or settings.guidance.refine
        ):
            VGG16.fetch(host)

    if splat is None and (settings.finetune.epochs or (guided and roma is None)):
        with timed("base splat"):
            splat = train_splat(photos, host, settings.base_steps)
    views = photos.covering(settings.max_views)
    matches = None
    with timed("matching"):
        if roma is not None:
            matches = match_views(views, roma, host)
        elif guided and splat is not None:
            matches = match_by_depth(views, splat, host)

    sets = {"unedited": views}
    if settings.compare and guided:
        with timed("editing alone"):
            off = GuidanceSettings("off")
            sets["edited alone"] = edit_views(views, None, sampler, host, off, settings.seed)
    with timed("editing"):
        edited = edit_views(views, matches, sampler, host, settings.guidance, settings.seed)
        sets["edited consistently" if guided else "edited alone"] = edited
    del sampler  # its memory goes to the splat
    tuned, cameras = None, []
    if settings.finetune.epochs and splat is not None:
        with timed("fine-tuning"):
            tuned = finetune_splat(splat, edited, host, settings.finetune, settings.seed)
            cameras = in_frame_of(splat, views, host).cameras

    with staged(out) as draft:
        with timed("output"):
            _write_results(sets, tuned, cameras, draft, host)
            findings = _findings(sets, matches, settings.guidance)
        report = {
            "version": REPORT_VERSION,
            "settings": asdict(settings) | {"size": views.long_side},
            "device": str(host.device),
            "rasteriser": None if splat is None else choose_rasteriser(host).name,
            "views": len(views),
            "seconds": timed.seconds,
            **findings,
        }
        (draft / "report.json").write_text(json.dumps(report, indent=2))
    return report


def _write_results(
    sets: dict[str, Views], splat: Gaussians | None, cameras: list[Camera], folder: Path, host: Host
) -> None:
    edited = list(sets.values())[-1]
    write_transforms(edited, folder, host.progress)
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


def _findings(
    sets: dict[str, Views], matches: Matches | None, guidance: GuidanceSettings
) -> dict[str, Any]:
    photos = sets["unedited"]
    scores: dict[str, dict[str, Any]] = {
        name: guards(photos, views) for name, views in sets.items()
    }
    if matches is None:
        return {"scores": scores}
    steps = matches.plan(guidance.neighbours, guidance.mode == "fast")
    pairs = [(step.view, other) for step in steps for other in step.neighbours]
    values = warp_psnr(list(sets.values()), ((a, b, matches.between(a, b)) for a, b in pairs))
    for name, value in zip(sets, values, strict=True):
        scores[name]["warp_psnr_on_guiding_matches"] = value
    linked = {view for pair in pairs for view in pair}
    alone = [view.name for index, view in enumerate(photos) if index not in linked]
    keys = [photos[step.view].name for step in steps if step.is_key]
    return {"scores": scores, "key_views": keys, "views_without_overlap": alone}
