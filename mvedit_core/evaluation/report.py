"""All the scores of a set of edited views, for the whole set and for each view."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch import Tensor

from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.perceptual import LPIPS_NEEDS
from ..matching.match_set import Matches
from ..runtime.models import CLIP, DINOV2_SMALL
from ..runtime.needs import Needs
from ..splats.align.check import require_transform
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render
from ..splats.training import train_splat
from .charts import heat_map
from .features import ClipScores, FeatureDistance, Likeness
from .held_out import render_scores, split
from .pixels import edit_metrics, warp_psnr
from .renders import appearance_scores

VERSION = 1
_LABELS = {
    "warp_psnr": "Warp PSNR, dB",
    "feature_distance": "Feature distance",
    "strength": "Strength",
    "structure": "Structure",
    "sharpness": "Sharpness",
    "held_out.psnr": "Held-out PSNR, dB",
    "held_out.ssim": "Held-out SSIM",
    "held_out.lpips": "Held-out LPIPS",
    "held_out.likeness": "Held-out likeness",
    "held_out.sharpness": "Held-out sharpness",
    "splat.likeness": "Likeness of the splat",
    "splat.sharpness": "Sharpness of the splat",
    "clip_dir": "CLIP direction",
    "clip_sim": "CLIP text similarity",
    "clip_image": "CLIP image similarity",
}


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    held_out: bool = True  # trains two splats
    steps: int | None = None  # of each; None suits the machine
    features: bool = True  # DINOv2's: the feature distance, and the likeness of renders
    source_caption: str = ""  # with both captions, CLIP's scores are added
    target_caption: str = ""

    @property
    def captions(self) -> list[str]:
        """Both, or none."""
        given = list(filter(None, (self.source_caption.strip(), self.target_caption.strip())))
        if len(given) == 1:
            raise MVEditError("CLIP's scores need both captions: of the photos, and of the edit.")
        return given

    @property
    def needs(self) -> Needs:
        needs = LPIPS_NEEDS if self.held_out else Needs()
        if self.features:
            needs += Needs(("transformers",), (DINOV2_SMALL,))
        if self.captions:
            needs += Needs(("transformers",), (CLIP,))
        return needs


class Evaluator:
    """Its models load at once, so that a missing one is known before the long work."""

    def __init__(self, settings: EvaluationSettings, host: Host) -> None:
        settings.needs.fetch(host)
        self.settings, self.host = settings, host
        self.clip = ClipScores(*settings.captions, host=host) if settings.captions else None
        self.likeness = Likeness(host) if settings.features else None
        self.distance = FeatureDistance(self.likeness.features) if self.likeness else None

    def __call__(
        self, edited: Views, matches: Matches, splat: Gaussians | None = None
    ) -> dict[str, Any]:
        """`matches` are those of the unedited photos. `splat` is the edited one.

        Its renders are scored against the edits, and CLIP sees them in place of the edits.
        """
        photos, host = matches.views, self.host
        matches.require_for(edited)
        aligned = edited
        if splat is not None:  # first, since a splat of another scene is refused
            aligned = edited.transformed(require_transform(splat, photos, host))
        try:
            indices = host.progress.track("Scoring", range(len(photos)))
            rows = [self._row(edited, matches, index) for index in indices]
        finally:
            matches.matcher.release()
        report: dict[str, Any] = {"version": VERSION}
        for name, prefix, views in (("unedited", "unedited_", photos), ("edited", "", edited)):
            report[name] = edit_metrics(photos, views)
            for score in ("warp_psnr", "feature_distance"):
                values = [row[prefix + score] for row in rows if row[prefix + score] is not None]
                report[name][score] = fmean(values) if values else None
            if self.settings.held_out:
                report[name]["held_out"] = self._held_out(views)
        if splat is not None:
            report["edited"]["splat"] = appearance_scores(splat, aligned, host, self.likeness)
        if self.clip:
            shown = (view.image() for view in edited)
            if splat is not None:
                shown = (canvas[:3] for canvas in render(splat, aligned.cameras, host))
            report["edited"] |= self.clip(
                zip((view.image() for view in photos), shown, strict=True)
            )
        return report | {"views": rows}

    def _held_out(self, views: Views) -> dict[str, float | None]:
        kept, held = split(views)
        trained = train_splat(kept, self.host, self.settings.steps)
        appearance = appearance_scores(trained, held, self.host, self.likeness)
        return {**render_scores(trained, held, self.host), **appearance}

    def _row(self, edited: Views, matches: Matches, index: int) -> dict[str, Any]:
        photos, other = matches.views, matches.partner(index)
        pairs = [] if other is None else [(index, other, matches.between(index, other))]
        row: dict[str, Any] = {
            "name": photos[index].name,
            "against": None if other is None else photos[other].name,
        }
        for prefix, views in (("", edited), ("unedited_", photos)):
            (row[f"{prefix}warp_psnr"],) = warp_psnr([views], pairs)
            found = [
                self.distance(views[a].image(), views[b].image(), m)
                for a, b, m in pairs
                if self.distance
            ]
            row[f"{prefix}feature_distance"] = next(filter(math.isfinite, found), None)
        return row | edit_metrics(photos.subset([index]), edited.subset([index]))


def in_words(report: dict[str, Any]) -> str:
    """A line for each score of the edit, with that of the photos beside it."""
    edited, photos = _flattened(report["edited"]), _flattened(report["unedited"])
    lines = []
    for score, label in _LABELS.items():
        if edited.get(score) is not None:
            beside = "" if photos.get(score) is None else f" (photos: {photos[score]:.3g})"
            lines.append(f"{label}: {edited[score]:.3g}{beside}")
    return "\n".join(lines)


def _flattened(scores: dict[str, Any]) -> dict[str, Any]:
    """With the scores of each group under names such as "held_out.psnr"."""
    flat = dict(scores)
    for group in ("held_out", "splat"):
        flat |= {f"{group}.{name}": value for name, value in scores.get(group, {}).items()}
    return flat


def heat_maps(edited: Views, matches: Matches, host: Host) -> Iterator[Tensor]:  # [3, H, W] each
    for index in host.progress.track("Drawing heat maps", range(len(edited))):
        yield heat_map(edited, matches, index)
