"""One view that is to be edited, and the bounds that its edit keeps to."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..capture.views import View
from ..guidance.target import Neighbour
from ..images import box_blur, resize, spread_out
from ..store import Tensors


@dataclass(frozen=True)
class Order:
    view: View
    neighbours: list[Neighbour]
    is_key: bool
    draft: Tensor | None = None  # [3, H, W], an edit of it that was made without its neighbours


def fitted(given: View, view: View) -> Tensors:
    """An edit that was made elsewhere, at its view's size: its "image" and its "detail"."""
    layers = given.layers()
    both = torch.cat([layers["image"], 1 - layers.get("unseen", 0 * layers["image"][:1])])
    both = resize(both, view.camera.width, view.camera.height)
    return {"image": both[:3], "detail": both[3:]}


def wanted_in(view: View) -> Tensor:  # [1, H, W]
    """1 on what is to be edited."""
    layers = view.layers()
    return (
        torch.ones_like(layers["image"][:1]) * layers.get("alpha", 1) * layers.get("selection", 1)
    )


def unseen_in(view: View, trust: Tensor) -> Tensor:  # [1, H, W] twice
    """The parts that are to be edited and that no neighbour sees. Thin seams do not count."""
    wanted = wanted_in(view)
    return wanted * (box_blur(wanted * trust, 4) / box_blur(wanted, 4).clamp(min=1e-6) < 0.3)


def within_bounds(view: View, image: Tensor) -> Tensor:  # [3, H, W]
    """Take back what the editor painted on empty space, and outside the selection."""
    layers = view.layers()
    change = image - layers["image"]
    if (alpha := layers.get("alpha")) is not None:
        solid = alpha**8  # the pixels at an edge hold some of the painted background
        change = alpha * spread_out(solid * change, solid)
    if (selection := layers.get("selection")) is not None:
        change = change * (2 * box_blur(selection, 2)).clamp(max=1)
    return layers["image"] + change if layers.keys() & {"alpha", "selection"} else image
