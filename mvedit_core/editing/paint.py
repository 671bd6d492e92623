"""Telling paint, such as a logo or a retouch, from an edit of the whole scene."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..capture.layers import Layers
from ..capture.views import View, Views
from ..host import Host
from ..imaging.operations import box_blur, dilated, eroded, gaussian_blur, opponent_colours, resize
from ..imaging.placement import size_of
from .request import fitted, wanted_in

_SOLID = 0.98  # of alpha. A painting program changes the soft edge of a transparent image
_MOST_PAINTED = 0.3  # of the anchors' area. More is a restyling, which also changes unseen parts
# Of a colour. JPEG and resampling change single pixels, but hardly leave the range of the colours
# around them, and hardly change their mean. These hold at a noise of 1.
_NEW_COLOUR, _NEW_MEAN, _CHANGED = 0.1, 0.03, 0.04
_JPEG_GRAIN = 0.004  # the noise of 1: what a good JPEG does to a textured pixel
_NOISE_RANGE = (0.2, 1.8)  # an image that was saved without loss has the least
_TEXTURED = 0.005  # of a colour
_MEAN_WIDTH = 2.5  # pixels
_REACHES = (1, 2, 2)  # pixels, in brightness and in colour. JPEG stores colour at half the size


def painted_area(photo: Layers, edit: Tensor) -> Tensor:  # [3, H, W] -> [1, H, W]
    """The cleaner the rest of the edit is, the fainter is the paint that can be found."""
    allowed = photo.product(photo.alpha, photo.selection) > _SOLID
    before, after = (opponent_colours(x) for x in (photo.image, edit.where(allowed, photo.image)))
    change, noise = after - before, _noise(before, after, allowed)
    beyond = torch.cat(list(map(_beyond_range, before.split(1), after.split(1), _REACHES)))
    mean_change = gaussian_blur(change, _MEAN_WIDTH).abs()
    is_sure = (beyond > _NEW_COLOUR * noise) | (mean_change > _NEW_MEAN * noise)
    near = dilated(is_sure.any(0, keepdim=True).float(), 2)
    area = near * (change.abs() > _CHANGED * noise).any(0, keepdim=True)
    # Paint that happens to have the photo's colour leaves pinholes.
    return eroded(dilated(area, 1), 1)


def _noise(before: Tensor, after: Tensor, allowed: Tensor) -> float:  # [3, H, W] twice, [1, H, W]
    """Most of the image has no paint, so its typical fine change is from saving or resizing."""
    texture, grain = (
        (x - box_blur(x, 1)).abs().mean(0, keepdim=True) for x in (before, after - before)
    )
    typical = grain[allowed & (texture > _TEXTURED)].nanmedian().nan_to_num()
    return float((typical / _JPEG_GRAIN).clamp(*_NOISE_RANGE))


def _beyond_range(old: Tensor, new: Tensor, reach: int) -> Tensor:  # [1, H, W] thrice
    return torch.maximum(new - dilated(old, reach), eroded(old, reach) - new)


def only_paint(photo: Layers, edit: Tensor) -> Tensor:  # [3, H, W] twice
    """Without what saving or resizing did to the rest of the image."""
    return photo.image.lerp(edit, painted_area(photo, edit))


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
    scratch, given = host.scratch(), photos.places_of(anchors)

    def selected(index: int) -> View:
        area = painted_area(photos[index].layers(), edited[index].pixels())
        view = edited[index].with_selection(area, scratch)
        if index not in given or not (sharpest := given[index].sharpest):
            return view
        photo = photos[index].original or given[index].original or (lambda: photos[index])
        return replace(view, sharpest=partial(_enlarged, photo, view, sharpest))

    assert edited.edit
    items = tuple(map(selected, host.progress.track("Selecting the paint", range(len(edited)))))
    record = replace(edited.edit, painted=tuple(photos[index].stem for index in given))
    return replace(edited, items=items, edit=record)


def _enlarged(
    photo: Callable[[], View],
    view: View,  # its selection is the painted area
    sharpest: Callable[[], Layers],
) -> Layers:
    """The paint's outline is found again at its own resolution, near the painted area."""
    size = size_of(image := sharpest().image)
    large = resize(photo().pixels(), *size)
    layers = view.layers()
    near = (resize(layers.or_zeros(layers.selection), *size) > 0.1).float()
    return Layers(image, selection=painted_area(Layers(large, selection=near), image))
