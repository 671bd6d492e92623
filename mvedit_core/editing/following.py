"""Editing a view with no model, from what its neighbours already show."""

from dataclasses import replace

from torch import Tensor

from ..guidance.target import SHARP, Neighbour, warped_target
from ..imaging.operations import sample
from .request import EditRequest, EditResult, unseen_in, within_bounds

_SURE, _OTHER_COLOUR = 0.38, 0.25
_SEAM = 40  # seams are blended over this fraction of an image; more would stain what is new


def _beyond_doubt(photo: Tensor, neighbour: Neighbour) -> Neighbour:  # [3, H, W]
    """For paint, a pixel that is left alone is better than one painted on an occluder."""
    match = neighbour.match
    before = photo if neighbour.photo is None else sample(neighbour.photo, match.warp_ab)
    is_sure = (match.confidence > _SURE) & ((photo - before).abs().amax(0) < _OTHER_COLOUR)
    return replace(neighbour, match=replace(match, confidence=match.confidence * is_sure))


def _seam_radius(image: Tensor) -> int:  # [3, H, W]
    return max(1, max(image.shape) // _SEAM)


def followed(request: EditRequest, guess: Tensor | None) -> EditResult:  # [3, H, W]
    """`guess` is for what no neighbour sees. It is None for paint, which must spread nowhere.

    What is only guessed is unseen, and has no detail, so that no later view takes it.
    """
    photo, neighbours = request.view.image(), request.neighbours
    if guess is None:
        sure = [_beyond_doubt(photo, neighbour) for neighbour in neighbours]
        target = warped_target(photo, sure, reach=0, stretched=True)
    else:
        target = warped_target(photo, neighbours, guess, radius=_seam_radius(photo) // 2 + 1)
    return EditResult(
        within_bounds(request.view, target.image),
        target.detail * (2 * target.confidence - 1).clamp(0, 1),
        unseen_in(request.view, target.confidence * (target.detail > SHARP[0])),
    )


def harmonized(
    request: EditRequest,
    draft: Tensor,  # [3, H, W]
    detail: Tensor,  # [1, H, W], the draft's
    consistency: float,
) -> EditResult:
    """The view keeps its draft where it is the first to see something."""
    photo = request.view.image()
    target = warped_target(photo, request.neighbours, draft, radius=_seam_radius(draft))
    image = within_bounds(request.view, draft.lerp(target.image, consistency))
    return EditResult(image, target.detail * detail.maximum(target.confidence))
