"""The whole job: views in, an output folder with the edited views and splat out."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .capture.views import Views
from .editing import edit_views, harmonize_views
from .editing.trying import try_seeds
from .editors import turbo
from .editors.ip2p import DEFAULT_MODEL
from .editors.loading import load_sampler, model_needs, require_prompt
from .editors.three_way import SamplerSettings
from .errors import MVEditError
from .files import require_unused, staged
from .guidance.sampling import Editor
from .guidance.settings import GuidanceSettings
from .host import Host
from .matching.choosing import MatcherName, matcher_needs, picture_matcher
from .matching.depth import match_by_depth
from .matching.flow import FLOW_NEEDS
from .matching.match import Matcher
from .matching.matches import Matches, match_views
from .matching.roma import Scene
from .perceptual import LPIPS_NEEDS
from .results import findings, write_results, write_tries
from .runtime.needs import Needs
from .selection.carrying import select_in_views
from .selection.hints import Hints
from .selection.sam import SAM_NEEDS
from .sparse import path as sparse
from .sparse.matching import match_by_flow
from .splats.alignment import in_frame_of, require_frame
from .splats.finetuning import FinetuneSettings, finetune_splat
from .splats.gaussians import Gaussians
from .splats.rasterisers import choose_rasteriser
from .splats.training import train_splat

REPORT_VERSION = 1


@dataclass(frozen=True)
class JobSettings:
    prompt: str
    model: str | None = DEFAULT_MODEL  # None follows the anchors, or harmonizes the drafts
    matcher: MatcherName = "roma"
    scene: Scene = "outdoor"  # which RoMa weights
    seed: int = 0
    max_views: int | None = None
    base_steps: int | None = None  # for a splat trained here; None suits the machine
    compare: bool = False  # also edit each view alone, for the sheet and the scores
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    guidance: GuidanceSettings = field(default_factory=GuidanceSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)  # 0 epochs skips it
    sparse: bool | None = None  # train from scratch, on views made in between; None if few
    tries: int = 0  # above 0, only the first key view is edited, with so many seeds
    full_size: bool = False  # save the views at the photos' own resolution

    @property
    def is_guided(self) -> bool:
        return not (self.guidance.is_off and self.model)

    def uses_matches(self, selects: bool) -> bool:
        return bool(self.is_guided or selects or (self.sparse and self.finetune.epochs))


def job_needs(settings: JobSettings, selects: bool = False) -> Needs:
    """Check the prompt, and list the libraries and weights. It needs no photos, and is quick.

    `selects` says that a selection is to be carried from one view to the others.
    """
    guidance, finetune, needs = settings.guidance, settings.finetune, Needs()
    if settings.model:
        require_prompt(settings.model, settings.prompt)
        needs += model_needs(settings.model)
    if settings.uses_matches(selects):
        needs += matcher_needs(settings.matcher, settings.scene)
    if guidance.reshape:
        needs += FLOW_NEEDS
    if selects:
        needs += SAM_NEEDS
    finetunes = finetune.epochs and settings.sparse is False and not settings.tries
    finetunes_with_lpips = finetunes and (finetune.schedule == "paper" or not settings.is_guided)
    optimises_seeds = settings.is_guided and settings.model == turbo.NAME
    if finetunes_with_lpips or optimises_seeds or guidance.needs_lpips:
        needs += LPIPS_NEEDS
    return needs


@dataclass(frozen=True)
class Artwork:
    """What the artist brings besides the photos."""

    anchors: Views | None = None
    drafts: Views | None = None  # edited one by one, and to be harmonized
    hints: dict[str, Hints] = field(default_factory=dict)  # of a selection, by the view's name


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
    artwork: Artwork | None = None,
) -> dict[str, Any]:
    """Write the output folder, and return its report. Without a splat, one is trained if needed."""
    require_unused(out)
    return _Job(photos, settings, host, splat, timed or Stopwatch(), artwork or Artwork()).run(out)


class _Job:
    def __init__(
        self,
        photos: Views,
        settings: JobSettings,
        host: Host,
        splat: Gaussians | None,
        timed: Stopwatch,
        artwork: Artwork,
    ) -> None:
        """Whatever can be refused is refused here, before the first long stage."""
        is_sparse = settings.sparse
        if is_sparse is None:
            is_sparse = splat is None and len(photos) <= sparse.MOST_VIEWS
        elif is_sparse and splat is not None:
            raise MVEditError("The sparse way trains a new splat. Give no splat with it.")
        matcher = "flow" if is_sparse and settings.matcher == "depth" else settings.matcher
        self.settings = settings = replace(settings, sparse=is_sparse, matcher=matcher)
        self.host, self.timed, self.artwork, self.given = host, timed, artwork, splat
        if settings.finetune.epochs:
            photos.require_cameras()
        needs = job_needs(settings, bool(artwork.hints))
        if splat is not None:
            with timed("aligning"):
                photos = replace(photos, frames=(require_frame(splat, photos, host),))
        marked = [view for view in photos if view.name in artwork.hints]
        self.photos = photos
        self.views = photos.covering(settings.max_views, Views((*(artwork.anchors or ()), *marked)))
        self.is_guided = settings.is_guided
        self.needs_matches = settings.uses_matches(bool(artwork.hints))
        with timed("models"):
            needs.fetch(host)
            self.matcher: Matcher | None = None
            if self.needs_matches and matcher != "depth":
                self.matcher = picture_matcher(matcher, host, settings.scene)
            self.sampler: Editor | None = None
            if settings.model:
                self.sampler = load_sampler(settings.model, settings.prompt, host, settings.sampler)

    @cached_property
    def base(self) -> Gaussians:
        if self.given is not None:
            return self.given
        with self.timed("base splat"):
            return train_splat(self.photos, self.host, self.settings.base_steps)

    @cached_property
    def matches(self) -> Matches | None:
        if not self.needs_matches:
            return None
        base = None if self.matcher else self.base
        with self.timed("matching"):
            if self.settings.matcher == "flow":
                return match_by_flow(self.views, self.host)
            if self.matcher:
                return match_views(self.views, self.matcher, self.host)
            return match_by_depth(self.views, base, self.host)

    def run(self, out: Path) -> dict[str, Any]:
        settings, host, views, matches = self.settings, self.host, self.views, self.matches
        if matches and (hints := self.artwork.hints):
            marked = {index: hints[v.name] for index, v in enumerate(views) if v.name in hints}
            with self.timed("selecting"):
                views = select_in_views(views, matches, marked, host)
        if settings.tries and self.sampler:
            seeds = range(settings.seed, settings.seed + settings.tries)
            with self.timed("trying"):
                tries = try_seeds(
                    views,
                    matches if self.is_guided else None,
                    self.sampler,
                    host,
                    settings.guidance,
                    seeds,
                )
            with staged(out) as draft:
                return self._report(draft, write_tries(tries, seeds, draft))
        sets = self._edit(views)
        self.sampler = None  # its memory goes to the splat
        edited = list(sets.values())[-1]
        splat = self._fit(edited) if settings.finetune.epochs else None
        cameras = (
            views if splat is None or settings.sparse else in_frame_of(self.base, self.views, host)
        ).cameras
        with staged(out) as draft:
            with self.timed("output"):
                write_results(sets, splat, cameras, draft, host, settings.full_size)
                found = findings(sets, matches if self.is_guided else None, settings.guidance)
            return self._report(draft, found)

    def _edit(self, views: Views) -> dict[str, Views]:
        """The photos first, and the result last."""
        settings, host, artwork, sets = self.settings, self.host, self.artwork, {"unedited": views}
        if settings.compare and self.is_guided and self.sampler:
            with self.timed("editing alone"):
                off = GuidanceSettings("off")
                sets["edited alone"] = edit_views(
                    views, None, self.sampler, host, off, settings.seed
                )
        with self.timed("editing"):
            if artwork.drafts and self.matches:
                drafts = artwork.drafts.among(views)
                if (len(drafts), drafts.long_side) == (len(views), views.long_side):
                    sets["edited alone"] = drafts
                edited = harmonize_views(
                    views, self.matches, drafts, host, settings.guidance, artwork.anchors
                )
            else:
                edited = edit_views(
                    views,
                    self.matches,
                    self.sampler,
                    host,
                    settings.guidance,
                    settings.seed,
                    artwork.anchors,
                )
        return sets | {"edited consistently" if self.is_guided else "edited alone": edited}

    def _fit(self, edited: Views) -> Gaussians:
        settings, host = self.settings, self.host
        if settings.sparse:
            with self.timed("views in between"):
                dense = sparse.filled_views(sparse.camera_path(edited, self.matches, host), host)
            with self.timed("training"):
                return train_splat(dense, host, settings.base_steps or sparse.STEPS, settings.seed)
        base = self.base
        with self.timed("fine-tuning"):
            return finetune_splat(base, edited, host, settings.finetune, settings.seed)

    def _report(self, folder: Path, found: dict[str, Any]) -> dict[str, Any]:
        has_splat = self.given is not None or self.timed.seconds.keys() & {"base splat", "training"}
        report = {
            "version": REPORT_VERSION,
            "settings": asdict(self.settings) | {"size": self.views.long_side},
            "device": str(self.host.device),
            "rasteriser": choose_rasteriser(self.host).name if has_splat else None,
            "views": len(self.views),
            "seconds": self.timed.seconds,
            **found,
        }
        (folder / "report.json").write_text(json.dumps(report, indent=2))
        return report
