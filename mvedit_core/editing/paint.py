"""Telling paint, such as a logo or a retouch, from an edit of the whole scene."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from ..capture.views import View, Views
from ..host import Host
from ..imaging.operations import box_blur, dilated
from ..runtime.cache import Scratch
from .request import fitted, wanted_in

_MOST_PAINTED = 0.3  # of the anchors' area. More is a restyling, which also changes unseen parts
# Of a colour. JPEG and resampling change single pixels, but hardly leave the range of the colours
# around them, and hardly change their mean.
_NEW_COLOUR, _NEW_MEAN, _CHANGED = 0.1, 0.03, 0.02


def painted_area(photo: Tensor, edit: Tensor) -> Tensor:  # [3, H, W] twice -> [1, H, W]
    beyond = (edit - dilated(photo, 1)).maximum(dilated(-photo, 1).neg() - edit)
    is_sure = (beyond > _NEW_COLOUR) | (box_blur(edit - photo, 3).abs() > _NEW_MEAN)
    near = dilated(is_sure.any(0, keepdim=True).float(), 2)
    area = near * ((edit - photo).abs() > _CHANGED).any(0, keepdim=True)
    # Paint that happens to have the photo's colour leaves pinholes.
    return -F.max_pool2d(-dilated(area, 1), 3, 1, 1)


def paint_in(views: Views, anchors: Views) -> Views | None:
    """The anchors that have paint on them. None if the anchors are not paint."""
    painted, area, whole = [], 0.0, 0.0
    for index, anchor in views.places_of(anchors).items():
        view = views[index]
        own = wanted_in(view) * painted_area(view.image(), fitted(anchor, view)[0])
        if own.any():  # artists often paint on one image in a copy of the whole folder
            painted.append(anchor)
            area, whole = area + float(own.sum()), whole + float(wanted_in(view).sum())
    return (
        replace(anchors, items=tuple(painted), unedited=None)
        if area < _MOST_PAINTED * whole
        else None
    )


def with_paint_selected(edited: Views, photos: Views, anchors: Views, host: Host) -> Views:
    """The painted area of each view is its selection, and the anchors keep their own resolution."""
    scratch, given = Scratch(host.temporary_folder), photos.places_of(anchors)

    def selected(index: int) -> View:
        area = wanted_in(photos[index]) * painted_area(photos[index].image(), edited[index].image())
        view = edited[index].with_selection(area, scratch)
        return replace(view, sharpest=given[index].sharpest) if index in given else view

    assert edited.edit
    items = tuple(map(selected, host.progress.track("Selecting the paint", range(len(edited)))))
    record = replace(edited.edit, painted=tuple(photos[index].name for index in given))
    return replace(edited, items=items, edit=record)
