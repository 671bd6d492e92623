"""Carrying a selection from view to view through the matches."""

from dataclasses import replace

import torch
from torch import Tensor

from ..capture.views import View, Views
from ..errors import MVEditError
from ..guidance.target import agreement
from ..host import Host
from ..imaging.operations import box_blur, dilated, resize, sample, spread_out
from ..matching.match_set import Matches, match_views
from .hints import Hints
from .sam import Sam

_POINTS = 5  # that SAM is given inside what was carried, and as many outside it
_AGREES = 0.7  # the intersection over union, on what was carried, at which SAM is believed
_REACH = 42  # a selection spreads into the unknown by at most this fraction of a view
_DOUBT = 0.12  # how much less sure SAM may be of a larger reading of one click


def select_in_views(
    views: Views, matches: Matches, hints: dict[int, Hints], host: Host, refine: bool = True
) -> Views:
    """The views with a selection of what the hints, by the place of their view, mark.

    SAM reads points and boxes. With `refine` it also completes each view's carried selection.
    """
    matches.require_for(views)
    sam, scratch, marked = Sam(host), host.scratch(), {}
    for index, hint in hints.items():
        view = views[index]
        mask = _first(sam, view, hint) if hint.mask is None else hint.mask
        mask = resize(mask.to(host.pixel_device), view.camera.width, view.camera.height)
        marked[index] = view.with_selection(mask, scratch)
    matches = match_views(matches.views, matches.matcher, host, tuple(hints), more_keys=False)
    for step in host.progress.track("Carrying the selection", matches.plan()):
        view = views[step.view]
        inside, known = torch.zeros(
            2, 1, view.camera.height, view.camera.width, device=host.pixel_device
        )
        for other in step.neighbours:
            match, layers = matches.between(step.view, other), marked[other].layers()
            carried = sample(
                torch.cat([layers.image, layers.or_zeros(layers.selection)]), match.warp_ab
            )
            confidence = (match.confidence > 0.3) * agreement(
                view.pixels(), carried[:3], match.confidence[None]
            )
            inside, known = inside + confidence * carried[3:], known + confidence
        selection = _completed(
            sam if refine else None, view, inside / known.clamp(min=1), known.clamp(max=1)
        )
        marked[step.view] = view.with_selection(selection, scratch)
        host.progress.preview(view.pixels() * (0.3 + 0.7 * selection))
    return replace(views, items=tuple(marked[number] for number in range(len(views))))


def _first(sam: Sam, view: View, hints: Hints) -> Tensor:  # [1, H, W]
    """One click may mean a part or the whole. The largest reading that is nearly as sure wins."""
    logits, iou_scores = sam(view, hints)
    areas = (logits > 0).float().mean((1, 2))
    is_vague = len(hints.points) == 1 and not len(hints.negative) and hints.box is None
    scores = (
        areas * (iou_scores >= iou_scores.max() - _DOUBT) * (areas < 0.8)
        if is_vague
        else iou_scores
    )
    if not areas[best := int((scores + 1e-3 * iou_scores).argmax())]:
        raise MVEditError(f"SAM finds nothing at that place in {view.name}. Add a point or a box.")
    return _cleaned(logits[best, None] > 0)


def _completed(sam: Sam | None, view: View, inside: Tensor, known: Tensor) -> Tensor:  # [1, H, W]
    """`inside` is the share of each pixel that is known to be selected."""
    # A few wrong matches must not grow into a patch.
    within_reach = dilated(_cleaned(inside > 0.5), max(2, max(inside.shape) // _REACH))
    carried = _cleaned(spread_out(inside, known) > 0.5) * within_reach
    on, off = carried * (inside > 0.5), (1 - carried) * (known - inside > 0.5)
    if sam is None or not on.any():
        return carried
    near = (
        dilated(carried[:, ::4, ::4], max(carried.shape) // 24)
        .repeat_interleave(4, 1)
        .repeat_interleave(4, 2)
    )
    off_near = off * near[:, : off.shape[1], : off.shape[2]]
    readings = sam(view, Hints(_spread_points(on), _spread_points(off_near)))[0] > 0
    fits = (readings * on).sum((1, 2)) / (on.sum() + (readings * off).sum((1, 2)))
    return _cleaned(readings[fits.argmax(), None]) if fits.max() >= _AGREES else carried


def _cleaned(mask: Tensor) -> Tensor:  # [1, H, W] bool -> float
    return (box_blur(mask.float(), 2) > 0.5).float()


def _spread_points(region: Tensor) -> Tensor:  # [1, H, W] -> [P, 2]
    """Well inside the region, and far from each other."""
    depth = box_blur(region, max(2, max(region.shape) // 40)) * region
    places = ((depth[0] >= 0.9 * depth.max()) * region[0]).nonzero().flip(1).cpu() + 0.5
    if not len(places):
        return places
    chosen = places[(places - places.mean(0)).norm(dim=1).argmin(), None]
    for _ in range(_POINTS - 1):
        chosen = torch.cat([chosen, places[torch.cdist(places, chosen).amin(1).argmax(), None]])
    return chosen
