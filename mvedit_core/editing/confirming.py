"""How much each pixel of an edit counts in the splat. What only one view shows would float."""

from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from ..capture.views import View, Views
from ..imaging.operations import box_blur, resize
from ..matching.sky import CELL, reached
from ..matching.warp import Match
from ..runtime.scratch import Scratch
from .request import fitted

_UNCONFIRMED = 0.25  # the weight of what only one view shows
_MOVED = 0.03  # of a colour: where registering changed an anchor by more, no view confirms it


class Confirmations:
    def __init__(self, views: Views, scratch: Scratch) -> None:
        self.views, self.scratch = views, scratch
        self.cells: dict[int, Tensor] = {}  # by a view's place, [1, h, w] coarse, bool

    def add(self, a: int, b: int, match: Match) -> None:
        """The match confirms what it links, in both views."""
        found = (match.confidence > 0).float()
        here = F.max_pool2d(found[None], CELL, ceil_mode=True)
        for index, cells in ((a, here), (b, reached(match, found, self.views[b].camera))):
            self.cells[index] = (cells > 0) | self.cells.get(index, False)

    def weighted(self, index: int, edited: View, anchor: View | None) -> View:
        """An anchor stays as it was given, also where it was moved onto its photo."""
        layers = edited.layers()
        if anchor:
            given = fitted(anchor, edited)[0]
            confirmed = (box_blur((given - layers.image).abs(), 2).amax(0, True) < _MOVED).float()
            layers = replace(layers, image=given)
        elif index in self.cells:
            confirmed = resize(self.cells[index].float(), edited.camera.width, edited.camera.height)
        else:
            return edited
        confirmed = confirmed * (1 - layers.or_zeros(layers.unseen))
        weight = _UNCONFIRMED + (1 - _UNCONFIRMED) * confirmed
        return edited.with_layers(replace(layers, edit_weight=weight), self.scratch)
