"""The pixels of a view: its image, and the maps that go with it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..imaging.operations import to_bytes
from ..runtime.cache import Tensors


@dataclass(frozen=True, eq=False)
class Layers:
    """Every value is a float from 0 to 1. A map is [1, H, W], or None where the view has none."""

    image: Tensor  # [3, H, W], on white where it is transparent
    alpha: Tensor | None = None  # 0 on empty space
    valid: Tensor | None = (
        None  # the capture's own mask: 0 on pixels to ignore, such as a passer-by
    )
    selection: Tensor | None = None  # 1 on what an edit may change
    unseen: Tensor | None = None  # 1 where no editor, anchor or photo supplied the image
    loss_weight: Tensor | None = None  # how much a pixel counts in any training
    edit_weight: Tensor | None = None  # in fine-tuning: less where no other view confirms the edit

    @classmethod
    def from_bytes(cls, stored: Tensors) -> "Layers":
        return cls(**{name: layer / 255 for name, layer in stored.items()})

    def to_bytes(self) -> Tensors:
        return {name: to_bytes(layer) for name, layer in vars(self).items() if layer is not None}

    def map(self, change: Callable[[Tensor], Tensor]) -> "Layers":
        return Layers(**{name: change(x) for name, x in vars(self).items() if x is not None})

    def product(self, *maps: Tensor | None) -> Tensor:  # [1, H, W]
        """Of those that are there; 1 everywhere if none is."""
        result = torch.ones_like(self.image[:1])
        for each in maps:
            result = result if each is None else result * each
        return result

    def or_zeros(self, layer: Tensor | None) -> Tensor:  # [1, H, W]
        return torch.zeros_like(self.image[:1]) if layer is None else layer

    @property
    def training_weight(self) -> Tensor | None:  # [1, H, W]; None if all pixels count alike
        if self.valid is None and self.loss_weight is None:
            return None
        return self.product(self.valid, self.loss_weight)

    def on_background(self, image: Tensor, alpha: Tensor) -> Tensor:  # [3, H, W], [1, H, W]
        """A render on black, put on this view's background, which is white if it has alpha."""
        return image if self.alpha is None else image + (1 - alpha)
