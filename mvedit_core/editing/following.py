"""Editing a view with no model, from what its neighbours already show."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..capture.views import View
from ..guidance.target import Neighbour, warped_target
from ..imaging.operations import fit_affine, resize, sample
from .request import EditRequest, EditResult, unseen_in, wanted_in, within_bounds

_CHANGED = 0.03  # of a pixel's colour
_SURE, _OTHER_COLOUR = 0.6, 0.25
_SEAM = 40  # seams are blended over this fraction of an image; more would stain what is new
_LOCAL, _GLOBAL = 0.3, 0.6  # shares of changed pixels, between which an edit starts to spread


@dataclass(frozen=True)
class ColourTransform:
    """What an edit does to colours: the best guess for parts that no finished view sees."""

    matrix: Tensor  # [4, 3]: the change is about [colour, 1] times this
    reach: float  # 0 for a local edit, such as a stroke, which must spread nowhere

    @classmethod
    def of(cls, finished: Iterable[tuple[View, View]]) -> "ColourTransform":
        """From pairs of a photo and its edit."""
        rows = [torch.zeros(0, 7)]
        for photo, edit in finished:
            both = torch.cat([photo.image(), edit.image() - photo.image(), wanted_in(photo)])
            rows.append(resize(both, 96, 96).flatten(1).T)
        colours, change, weight = torch.cat(rows).double().split([3, 3, 1], dim=1)
        changed = (weight * (change.abs().amax(1, keepdim=True) > _CHANGED)).sum() / (
            weight.sum() + 1e-9
        )
        reach = float(((changed - _LOCAL) / (_GLOBAL - _LOCAL)).clamp(0, 1))
        matrix = fit_affine(colours, change, weight, ridge=1e-4 * weight.sum() + 1e-9)
        return cls(reach * matrix.float(), reach)

    def on(self, photo: Tensor) -> Tensor:  # [3, H, W]
        change = photo.movedim(0, -1) @ self.matrix[:3] + self.matrix[3]
        return (photo + change.movedim(-1, 0)).clamp(0, 1)


def _beyond_doubt(photo: Tensor, neighbour: Neighbour) -> Neighbour:  # [3, H, W]
    """For a local edit, a pixel that is left alone is better than one painted on an occluder."""
    match = neighbour.match
    before = photo if neighbour.photo is None else sample(neighbour.photo, match.warp_ab)
    is_sure = (match.confidence > _SURE) & ((photo - before).abs().amax(0) < _OTHER_COLOUR)
    return replace(neighbour, match=replace(match, confidence=match.confidence * is_sure))


def followed(request: EditRequest, colours: ColourTransform) -> EditResult:
    """What is only guessed is unseen, and has no detail, so that no later view takes it."""
    photo = request.view.image()
    neighbours = [n if colours.reach else _beyond_doubt(photo, n) for n in request.neighbours]
    target = warped_target(photo, neighbours, colours.on(photo), colours.reach, stretched=True)
    return EditResult(
        within_bounds(request.view, target.image),
        target.detail * (2 * target.confidence - 1).clamp(0, 1),
        unseen_in(request.view, target.confidence),
    )


def harmonized(
    request: EditRequest,
    draft: Tensor,  # [3, H, W]
    detail: Tensor,  # [1, H, W], the draft's
    consistency: float,
) -> EditResult:
    """The view keeps its draft where it is the first to see something."""
    radius = max(1, max(draft.shape) // _SEAM)
    target = warped_target(request.view.image(), request.neighbours, draft, radius=radius)
    image = within_bounds(request.view, draft.lerp(target.image, consistency))
    return EditResult(image, target.detail * detail.maximum(target.confidence))
