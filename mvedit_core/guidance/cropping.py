"""What a model is shown of a view."""

from ..capture.views import View
from ..imaging.placement import Placement

_CONTEXT = 1.4  # a crop's side, in sides of the selection
_SMALL = 0.6  # of the view's long side: the largest crop that is worth making
_MOST_ENLARGED = 8


def placement_for(view: View, size: int, multiple: int = 1) -> Placement:
    """The whole view; or, for a small selection, a square around that, at `size` pixels."""
    whole = Placement.padded((view.camera.width, view.camera.height), multiple)
    selection = view.layers().selection
    if selection is None or not selection.any():
        return whole
    low, high = selection[0].nonzero().flip(1).aminmax(dim=0)
    side = max(round(_CONTEXT * int((high - low).max())) + 16, size // _MOST_ENLARGED)
    if side > min(_SMALL * max(whole.picture), *whole.picture):
        return whole
    left, top = (
        min(max(0, (int(middle) - side) // 2), limit - side)
        for middle, limit in zip(low + high + 1, whole.picture, strict=True)
    )
    return Placement(
        (left, top, side, side), Placement.padded((size, size), multiple).canvas, whole.picture
    )
