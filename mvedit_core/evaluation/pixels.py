"""Scores that come straight from the pixels."""

from collections.abc import Iterable
from statistics import fmean

import torch
from torch import Tensor

from ..capture.views import View, Views
from ..imaging.operations import box_blur, fit_affine, psnr, sample
from ..matching.warp import Match

SURE = 0.5  # the confidence of a match that is scored
MATCHED = 0.3  # and of one that is good enough to show where a fault is
Correspondences = Iterable[tuple[int, int, Match]]  # view a, view b, and the match from a to b


def warp_error(a: View, b: View, match: Match) -> Tensor:  # [H, W] squared
    return (a.image() - sample(b.image(), match.warp_ab)).square().mean(0)


def warp_psnr(sets: list[Views], correspondences: Correspondences) -> list[float | None]:
    """For each set of views: how well matched pixels agree, in dB, averaged over the pairs."""
    scores: list[list[float]] = [[] for _ in sets]
    for a, b, match in correspondences:
        if (sure := match.confidence > SURE).any():
            for views, pairs in zip(sets, scores, strict=True):
                pairs.append(psnr(warp_error(views[a], views[b], match)[sure]))
    return [fmean(pairs) if pairs else None for pairs in scores]


def sharpness(image: Tensor) -> float:  # [3, H, W]
    return float((image - box_blur(image, 1)).abs().mean())


def edit_metrics(photos: Views, edited: Views) -> dict[str, float]:
    """Doing nothing, a flat tint and blur all look consistent. These three tell them apart."""
    rows = []
    for before, after in zip(photos, edited, strict=True):
        photo, edit = before.image(), after.image()
        colours, wanted = photo.flatten(1).T.double(), edit.flatten(1).T.double()
        tint = fit_affine(colours, wanted)
        tinted = colours @ tint[:3] + tint[3]
        strength, structure = (edit - photo).abs().mean(), (wanted - tinted).abs().mean()
        rows.append([float(strength), float(structure), sharpness(edit)])
    means = torch.tensor(rows).mean(0).tolist()
    return dict(zip(("strength", "structure", "sharpness"), means, strict=True))
