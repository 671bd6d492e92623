"""The whole job: views in, an output folder with the edited views and splat out."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from .capture.views import Views
from .editing import edit_views, harmonize_views
from .editing.second_round import second_round
from .editing.trying import try_seeds
from .editors.loading import load_sampler
from .guidance.sampling import Editor
from .guidance.settings import GuidanceSettings
from .host import Host
from .matching.choosing import MatcherName
from .matching.depth import match_by_depth, rough_geometry
from .matching.match_set import Matches, match_views
from .matching.roma import RoMaMatcher, Scene
from .output.folder import findings, write_results, write_tries
from .plan import JobSettings, plan_job
from .runtime.files import require_unused, staged
from .selection.carrying import select_in_views
from .selection.hints import Hints
from .sparse.matching import match_by_flow
from .sparse.training import train_sparse
from .splats.align.check import aligned_to_splat, require_transform
from .splats.finetuning import finetune_splat
from .splats.gaussians import Gaussians
from .splats.render.rasterisers import choose_rasteriser
from .splats.training import train_splat

REPORT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Artwork:
    """What the artist brings besides the photos."""

    anchors: Views | None = None
    drafts: Views | None = None  # edited one by one, and to be harmonized
    hints: dict[str, Hints] = field(default_factory=dict)  # of a selection, by the view's name
    # By a view's name, [1, H, W]: the region that its draft decides.
    preferred: dict[str, Tensor] = field(default_factory=dict)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 2)


def find_matches(
    views: Views,
    matcher: MatcherName,
    host: Host,
    scene: Scene = "outdoor",
    splat: Gaussians | None = None,  # for the depth matcher, and to save RoMa work
) -> Matches:
    if matcher == "roma":
        geometry = rough_geometry(views, splat, host)
        return match_views(views, RoMaMatcher(host, scene, geometry=geometry), host)
    return match_by_flow(views, host) if matcher == "flow" else match_by_depth(views, splat, host)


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
        self.plan = plan_job(
            settings,
            photos=len(photos),
            has_splat=splat is not None,
            selects=bool(artwork.hints),
            harmonizes=bool(artwork.drafts),
        )
        self.settings = settings = self.plan.settings
        self.host, self.timed, self.artwork, self.given = host, timed, artwork, splat
        needs = self.plan.needs()
        if self.plan.fit:
            photos.require_cameras()
        if splat is not None:
            with timed("aligning"):
                photos = replace(photos, splat_transforms=(require_transform(splat, photos, host),))
        marked = [view for view in photos if view.name in artwork.hints | artwork.preferred]
        self.photos = photos
        self.views = photos.covering(settings.max_views, Views((*(artwork.anchors or ()), *marked)))
        with timed("models"):
            needs.fetch(host)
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
        if (matcher := self.plan.matcher) is None:
            return None
        base = self.base if self.plan.matches_use_splat else None
        with self.timed("matching"):
            return find_matches(self.views, matcher, self.host, self.settings.scene, base)

    def run(self, out: Path) -> dict[str, Any]:
        settings, host, views, matches = self.settings, self.host, self.views, self.matches
        if matches and (hints := self.artwork.hints):
            marked = {index: hints[v.name] for index, v in enumerate(views) if v.name in hints}
            with self.timed("selecting"):
                views = select_in_views(views, matches, marked, host)
        guiding = matches if self.plan.is_guided else None
        if settings.tries and self.sampler:
            seeds = range(settings.seed, settings.seed + settings.tries)
            with self.timed("trying"):
                tries = try_seeds(views, guiding, self.sampler, host, settings.guidance, seeds)
            with staged(out) as draft:
                return self._report(draft, write_tries(tries, seeds, draft))
        sets = self._edit(views)
        self.sampler = None  # its memory goes to the splat
        splat, cameras = self._fit(list(sets.values())[-1]), views.cameras
        if self.plan.fit == "finetune":
            cameras = aligned_to_splat(self.base, self.views, host).cameras
        with staged(out) as draft:
            with self.timed("output"):
                found = findings(sets, guiding) | write_results(
                    sets,
                    splat,
                    cameras,
                    draft,
                    host,
                    settings.full_size,
                    original=self.base if self.plan.fit == "finetune" else None,
                    matches=matches,
                )
            return self._report(draft, found)

    def _edit(self, views: Views) -> dict[str, Views]:
        """The photos first, and the result last."""
        settings, host, artwork, sets = self.settings, self.host, self.artwork, {"unedited": views}
        if settings.compare and self.plan.is_guided and self.sampler:
            with self.timed("editing alone"):
                off = GuidanceSettings(mode="off")
                sets["edited alone"] = edit_views(
                    views, None, self.sampler, host, off, settings.seed
                )
        base = self.base if self.plan.finds_consensus or settings.second_round else None
        matches, sampler, guidance = self.matches, self.sampler, settings.guidance
        with self.timed("editing"):
            if artwork.drafts and matches:
                drafts = artwork.drafts.among(views)
                if (len(drafts), drafts.long_side) == (len(views), views.long_side):
                    sets["edited alone"] = drafts
                given = (views, matches, drafts, host, guidance, artwork.anchors)
                edited = harmonize_views(*given, splat=base, preferred=artwork.preferred)
            else:
                edited = edit_views(
                    views, matches, sampler, host, guidance, settings.seed, artwork.anchors
                )
        if settings.second_round and matches and sampler and base:
            with self.timed("second round"):
                edited = second_round(edited, matches, base, sampler, host, guidance, settings.seed)
        return sets | {"edited consistently" if self.plan.is_guided else "edited alone": edited}

    def _fit(self, edited: Views) -> Gaussians | None:
        if self.plan.fit == "sparse":
            with self.timed("training"):
                return train_sparse(edited, self.matches, self.host, self.settings.base_steps)
        if self.plan.fit == "finetune":
            base = self.base
            with self.timed("fine-tuning"):
                return finetune_splat(base, edited, self.host, self.settings.finetune)
        return None

    def _report(self, folder: Path, found: dict[str, Any]) -> dict[str, Any]:
        has_splat = self.given is not None or self.timed.seconds.keys() & {"base splat", "training"}
        self.host.store.flush()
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
