"""Telling paint, such as a logo or a retouch, from an edit of the whole scene."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..capture.layers import Layers
from ..capture.views import View, Views
from ..host import Host
from ..imaging.operations import box_blur, dilated, eroded, resize
from ..imaging.placement import size_of
from ..runtime.cache import Scratch
from .request import fitted, wanted_in

_SOLID = 0.98  # of alpha. A painting program changes the soft edge of a transparent image
_MOST_PAINTED = 0.3  # of the anchors' area. More is a restyling, which also changes unseen parts
# Of a colour. JPEG and resampling change single pixels, but hardly leave the range of the colours
# around them, and hardly change their mean.
_NEW_COLOUR, _NEW_MEAN, _CHANGED = 0.1, 0.03, 0.02


def painted_area(photo: Layers, edit: Tensor) -> Tensor:  # [3, H, W] -> [1, H, W]
    before, allowed = photo.image, photo.product(photo.alpha, photo.selection) > _SOLID
    after = edit.where(allowed, before)
    beyond = torch.maximum(after - dilated(before, 1), eroded(before, 1) - after)
    is_sure = (beyond > _NEW_COLOUR) | (box_blur(after - before, 3).abs() > _NEW_MEAN)
    near = dilated(is_sure.any(0, keepdim=True).float(), 2)
    area = near * ((after - before).abs() > _CHANGED).any(0, keepdim=True)
    # Paint that happens to have the photo's colour leaves pinholes.
    return eroded(dilated(area, 1), 1)


def paint_in(views: Views, anchors: Views) -> Views | None:
    """The anchors that have paint on them. None if the anchors are not paint."""
    painted, area, whole = [], 0.0, 0.0
    for index, anchor in views.places_of(anchors).items():
        view = views[index]
        own = painted_area(view.layers(), fitted(anchor, view)[0])
        if own.any():  # artists often paint on one image in a copy of the whole folder
            painted.append(anchor)
            area, whole = area + float(own.sum()), whole + float(wanted_in(view).sum())
    if area >= _MOST_PAINTED * whole:
        return None
    return replace(anchors, items=tuple(painted), unedited=None)


def with_paint_selected(edited: Views, photos: Views, anchors: Views, host: Host) -> Views:
    """The painted area of each view is its selection, and the anchors keep their own resolution."""
    scratch, given = Scratch(host.temporary_folder), photos.places_of(anchors)

    def selected(index: int) -> View:
        area = painted_area(photos[index].layers(), edited[index].image())
        view = edited[index].with_selection(area, scratch)
        if index in given and (sharpest := given[index].sharpest):
            return replace(view, sharpest=partial(_enlarged, photos[index], area, sharpest))
        return view

    assert edited.edit
    items = tuple(map(selected, host.progress.track("Selecting the paint", range(len(edited)))))
    record = replace(edited.edit, painted=tuple(photos[index].stem for index in given))
    return replace(edited, items=items, edit=record)


def _enlarged(photo: View, area: Tensor, sharpest: Callable[[], Layers]) -> Layers:  # [1, H, W]
    """The paint's outline is found again at its own resolution, near the painted area."""
    size = size_of(image := sharpest().image)
    large = resize((photo.original() if photo.original else photo).image(), *size)
    near = (resize(area, *size) > 0.1).float()
    return Layers(image, selection=painted_area(Layers(large, selection=near), image))
