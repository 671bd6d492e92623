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
_FITTED_PIXELS = 2**16  # plenty, for the twelve numbers of a tint
Correspondences = Iterable[tuple[int, int, Match]]  # view a, view b, and the match from a to b


def warp_error(a: View, b: View, match: Match) -> Tensor:  # [H, W] squared
    return (a.pixels() - sample(b.pixels(), match.warp_ab)).square().mean(0)


def warp_psnr(sets: list[Views], correspondences: Correspondences) -> list[float | None]:
    """For each set of views: how well matched pixels agree, in dB, averaged over the pairs."""
    rows = []
    for a, b, match in correspondences:
        sure = (match.confidence > SURE).float()
        errors = [(warp_error(views[a], views[b], match) * sure).sum() for views in sets]
        rows.append(torch.stack(errors) / sure.sum())
    errors = torch.stack(rows).cpu() if rows else torch.empty(0, len(sets))
    errors = errors[~errors.isnan().any(1)]  # of pairs that have no sure match
    return [fmean(map(psnr, pairs)) if len(pairs) else None for pairs in errors.T]


def sharpness(image: Tensor) -> Tensor:  # [3, H, W] -> []
    return (image - box_blur(image, 1)).abs().mean()


def _structure(photo: Tensor, edit: Tensor) -> Tensor:  # [3, H, W] twice -> []
    colours, wanted = photo.flatten(1), edit.flatten(1)
    stride = 1 + colours.shape[1] // _FITTED_PIXELS
    tint = fit_affine(colours[:, ::stride].T.double(), wanted[:, ::stride].T.double()).T.float()
    return (wanted - tint[:, 3:].addmm(tint[:, :3], colours)).abs().mean()


def edit_metrics(photos: Views, edited: Views) -> dict[str, float]:
    """Doing nothing, a flat tint and blur all look consistent. These three tell them apart."""
    rows = []
    for before, after in zip(photos, edited, strict=True):
        photo, edit = before.pixels(), after.pixels()
        strength = (edit - photo).abs().mean()
        structure = strength if after is before else _structure(photo, edit)
        rows.append(torch.stack([strength, structure, sharpness(edit)]))
    means = torch.stack(rows).mean(0).tolist()
    return dict(zip(("strength", "structure", "sharpness"), means, strict=True))
