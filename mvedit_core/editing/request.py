"""One view that is to be edited, what comes of it, and the bounds that its edit keeps to."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..capture.views import View
from ..guidance.target import Neighbour, Target, warped_target
from ..imaging.operations import box_blur, resize, spread_out

LEAST_SEEN = 0.3  # of a pixel's surroundings. With less, it is a hole and not a thin seam
_EDGE_POWER = 8  # on alpha: the pixels at an edge hold some of the painted background


@dataclass(frozen=True)
class EditRequest:
    view: View
    neighbours: list[Neighbour]
    is_key: bool
    draft: Tensor | None = None  # [3, H, W], an edit of it that was made without its neighbours
    start: Tensor | None = None  # [3, H, W], an edit of it that the model is only to clean

    @cached_property
    def target(self) -> Target:
        return warped_target(self.view.pixels(), self.neighbours, self.draft)

    @cached_property
    def unseen_share(self) -> float:
        """Of what is to be edited."""
        return float(
            unseen_in(self.view, self.target.confidence).sum() / wanted_in(self.view).sum()
        )


@dataclass(frozen=True)
class EditResult:
    image: Tensor  # [3, H, W]
    detail: Tensor | None = None  # [1, H, W], as a Target has it; None if nothing was edited
    unseen: Tensor | None = None  # [1, H, W], 1 where the edit is only a guess


def fitted(given: View, view: View) -> tuple[Tensor, Tensor]:  # [3, H, W], [1, H, W]
    """An edit that was made elsewhere, at its view's size, and its detail."""
    layers = given.layers()
    both = torch.cat([layers.image, 1 - layers.or_zeros(layers.unseen)])
    both = resize(both, view.camera.width, view.camera.height)
    return both[:3], both[3:]


def wanted_in(view: View) -> Tensor:  # [1, H, W]
    """1 on what is to be edited."""
    layers = view.layers()
    return layers.product(layers.alpha, layers.selection)


def has_anything_wanted(view: View) -> bool:
    return not _is_bounded(view) or bool(wanted_in(view).any())


def _is_bounded(view: View) -> bool:
    return view.has_layer("alpha") or view.has_layer("selection")


def unseen_in(view: View, confidence: Tensor) -> Tensor:  # [1, H, W] twice
    """The parts that are to be edited and that no neighbour sees. Thin seams do not count."""
    wanted = wanted_in(view)
    seen = box_blur(wanted * confidence, 4) / box_blur(wanted, 4).clamp(min=1e-6)
    return wanted * (seen < LEAST_SEEN)


def within_bounds(view: View, image: Tensor) -> Tensor:  # [3, H, W]
    """Take back what the editor painted on empty space, and outside the selection."""
    if not _is_bounded(view):
        return image
    layers = view.layers()
    change = image - layers.image
    if layers.alpha is not None:
        solid = layers.alpha**_EDGE_POWER
        change = layers.alpha * spread_out(solid * change, solid)
    if layers.selection is not None:
        change = change * (2 * box_blur(layers.selection, 2)).clamp(max=1)
    return layers.image + change
