"""A job's settings, and the one place that decides from them which stages run.

The command, the library and a batch on a ComfyUI server all follow this plan.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from .editing.second_round import require_second_round
from .editors import turbo
from .editors.ip2p import DEFAULT_MODEL
from .editors.loading import model_needs, require_prompt
from .editors.three_way import SamplerSettings
from .errors import MVEditError
from .guidance.settings import GuidanceSettings
from .imaging.perceptual import LPIPS_NEEDS
from .matching.choosing import MatcherName, matcher_needs
from .matching.flow import FLOW_NEEDS
from .matching.roma import Scene
from .runtime.needs import Needs
from .selection.sam import SAM_NEEDS
from .sparse.path import MOST_VIEWS
from .splats.finetuning import FinetuneSettings


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    prompt: str = ""
    model: str | None = DEFAULT_MODEL  # None follows the anchors, or harmonizes the drafts
    matcher: MatcherName | None = None  # None is RoMa with a model, and depth without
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
    second_round: bool = False  # the model cleans renders of the edited splat


@dataclass(frozen=True, kw_only=True)
class JobPlan:
    settings: JobSettings  # with the matcher chosen, and `sparse` too if the photos are counted
    is_guided: bool
    matcher: MatcherName | None  # None if no stage needs matches
    fit: Literal["finetune", "sparse"] | None  # how the splat is made; None if there is to be none
    needs_cameras: bool
    selects: bool
    matches_use_splat: bool  # for its depth, or to tell RoMa which pairs to match
    finds_consensus: bool  # edits are harmonized, and there is a splat to fit to them

    def needs(self) -> Needs:
        """Check the prompt, and list the libraries and the weights."""
        settings, needs = self.settings, Needs()
        if settings.model:
            require_prompt(settings.model, settings.prompt)
            needs += model_needs(settings.model)
        if self.matcher:
            needs += matcher_needs(self.matcher, settings.scene)
        if settings.guidance.reshape and not self.finds_consensus:
            needs += FLOW_NEEDS
        if self.selects:
            needs += SAM_NEEDS
        return needs + (LPIPS_NEEDS if self._uses_lpips else Needs())

    @property
    def _uses_lpips(self) -> bool:
        settings = self.settings
        if self.finds_consensus and settings.sparse is not None:
            return True
        surely_finetunes = self.fit == "finetune" and settings.sparse is not None
        if surely_finetunes and (settings.finetune.schedule == "paper" or not self.is_guided):
            return True
        return settings.guidance.needs_lpips or (self.is_guided and settings.model == turbo.NAME)


def is_sparse(chosen: bool | None, photos: int) -> bool:
    return photos <= MOST_VIEWS if chosen is None else chosen


def plan_job(
    settings: JobSettings,
    *,
    photos: int | None,  # how many; None before they are loaded
    has_splat: bool,
    selects: bool = False,  # a selection is to be carried from one view to the others
    harmonizes: bool = False,
) -> JobPlan:
    sparse = settings.sparse
    if has_splat and sparse:
        raise MVEditError("Sparse mode trains a new splat, so it cannot start from yours.")
    if has_splat or photos is not None:
        sparse = not has_splat and is_sparse(sparse, photos or 0)
    matcher = settings.matcher or ("roma" if settings.model else "depth")
    needs_cameras = bool(settings.finetune.epochs or has_splat or matcher == "depth")
    if sparse and matcher == "depth":  # a few photos train no splat whose depth could be used
        matcher = "flow"
    fit = None
    if settings.finetune.epochs and not settings.tries:
        fit = "sparse" if sparse else "finetune"
    is_guided = not (settings.guidance.is_off and settings.model)
    has_base = has_splat or fit == "finetune" or matcher == "depth"
    # With tries too, so that they show the view that the whole job starts from.
    has_geometry = not harmonizes and (has_splat or bool(settings.finetune.epochs and not sparse))
    if settings.second_round:
        _require_second_round(settings, fit)
    return JobPlan(
        settings=replace(settings, sparse=sparse, matcher=matcher),
        is_guided=is_guided,
        matcher=matcher if is_guided or selects or fit == "sparse" else None,
        fit=fit,
        needs_cameras=needs_cameras,
        selects=selects,
        matches_use_splat=matcher == "depth" or (matcher == "roma" and has_geometry),
        finds_consensus=harmonizes and has_base,
    )


def _require_second_round(settings: JobSettings, fit: str | None) -> None:
    if settings.model in {None, turbo.NAME}:
        raise MVEditError("A second round needs a prompt, and a model that runs in several steps.")
    if fit != "finetune":
        raise MVEditError(
            "A second round cleans renders of the fine-tuned splat. So it cannot be used with "
            "0 epochs, with tries, or in sparse mode."
        )
    require_second_round(settings.guidance)
