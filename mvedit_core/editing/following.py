"""Editing a view with no model, from what its neighbours already show."""

from dataclasses import replace

import torch
from torch import Tensor

from ..capture.views import View
from ..guidance.target import SHARP, Neighbour, Target, warped_target
from ..imaging.operations import dilated, sample
from .request import LEAST_SEEN, EditRequest, EditResult, unseen_in, wanted_in, within_bounds

_SURE, _OTHER_COLOUR = 0.38, 0.25
_PAINTED = 1.5 / 255
_STRONGER = 1.5  # how much more the same paint may change a view that is lit differently
_PAINT_MARGIN = 4  # pixels, in which the edge of a match is feathered
_RIM = 2  # pixels around a hole, in which what is unseen belongs to it and is no seam
_SEAM = 40  # seams are blended over this fraction of an image; more would stain what is new


def _beyond_doubt(photo: Tensor, neighbour: Neighbour) -> Neighbour:  # [3, H, W]
    """For paint, a pixel that is left alone is better than one painted on an occluder."""
    match = neighbour.match
    before = photo if neighbour.photo is None else sample(neighbour.photo, match.warp_ab)
    is_sure = (match.confidence > _SURE) & ((photo - before).abs().amax(0) < _OTHER_COLOUR)
    return replace(neighbour, match=replace(match, confidence=match.confidence * is_sure))


def _with_their_paint(photo: Tensor, neighbours: list[Neighbour]) -> Tensor:  # [3, H, W] twice
    """Only the paint is copied, so a neighbour's bare surface never covers the paint of another."""
    painted, limited = torch.zeros_like(photo[:1]), []
    for neighbour in neighbours:
        match, before = neighbour.match, neighbour.photo
        assert before is not None
        change = sample((neighbour.edited - before).abs().amax(0, keepdim=True), match.warp_ab)
        own = change * (change > _PAINTED) * (match.confidence > 0)
        confidence = match.confidence * (dilated(own, _PAINT_MARGIN)[0] > 0)
        limited.append(replace(neighbour, match=replace(match, confidence=confidence)))
        painted = painted.maximum(own)
    target = warped_target(photo, limited, reach=0, stretched=True)
    # Beside the paint, the neighbour's lighting must not be copied with it.
    most = _STRONGER * painted
    return target.image.clamp(photo - most, photo + most)


def _seam_radius(image: Tensor) -> int:  # [3, H, W]
    return max(1, max(image.shape) // _SEAM)


def followed(request: EditRequest, guess: Tensor | None) -> EditResult:  # [3, H, W]
    """`guess` is for what no neighbour sees. It is None for paint, which must spread nowhere."""
    photo, neighbours = request.view.pixels(), request.neighbours
    if guess is None:
        sure = [_beyond_doubt(photo, neighbour) for neighbour in neighbours]
        target = warped_target(photo, sure, reach=0, stretched=True)
        target = replace(target, image=_with_their_paint(photo, sure))
    else:
        target = warped_target(photo, neighbours, guess, radius=_seam_radius(photo) // 2 + 1)
    seen = target.confidence * (target.detail > SHARP[0])
    holes = unseen_in(request.view, seen)
    rims = dilated(holes, _RIM) * wanted_in(request.view) * (seen < LEAST_SEEN)
    return replace(copied(request.view, target), unseen=holes.maximum(rims))


def copied(view: View, target: Target) -> EditResult:
    """What is only filled in has no detail, so that no later view takes it."""
    detail = target.detail * (2 * target.confidence - 1).clamp(0, 1)
    return EditResult(within_bounds(view, target.image), detail)


def harmonized(
    request: EditRequest,
    draft: Tensor,  # [3, H, W]
    detail: Tensor,  # [1, H, W], the draft's
    consistency: float,
) -> EditResult:
    """The view keeps its draft where it is the first to see something."""
    photo = request.view.pixels()
    target = warped_target(photo, request.neighbours, draft, radius=_seam_radius(draft))
    image = within_bounds(request.view, draft.lerp(target.image, consistency))
    return EditResult(image, target.detail * detail.maximum(target.confidence))
