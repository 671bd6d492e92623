"""Dense matches, and what a matcher must do."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..capture.views import View
from ..runtime.cache import Tensors

MIN_CONFIDENCE = 0.05  # the paper's
_LEVELS = 32767


@dataclass(frozen=True)
class Match:
    """For every pixel of view a, the same point in view b."""

    warp_ab: Tensor  # [H, W, 2] normalised (x, y) in b
    confidence: Tensor  # [H, W] in [0, 1]; 0 where there is no match

    @property
    def overlap(self) -> float:
        """The share of a's pixels that have a match."""
        return float((self.confidence > 0).float().mean())

    def packed(self) -> Tensors:
        """Five bytes a pixel; positions in a 512-pixel view are kept to 0.004 pixels."""
        return {
            "warp_ab": (self.warp_ab.nan_to_num().clamp(-1, 1) * _LEVELS).round().to(torch.int16),
            "confidence": (self.confidence * 255).round().to(torch.uint8),
        }

    @classmethod
    def unpack(cls, tensors: Tensors) -> "Match":
        return cls(tensors["warp_ab"] / _LEVELS, tensors["confidence"] / 255)


def thresholded(warp_ab: Tensor, certainty: Tensor, threshold: float = MIN_CONFIDENCE) -> Match:
    """Keep the matches that are certain enough and land inside b. [H, W, 2] and [H, W]."""
    inside = (warp_ab.abs() <= 1).all(-1)
    return Match(warp_ab, torch.where(inside & (certainty > threshold), certainty, 0))


class Matcher(Protocol):
    @property
    def key(self) -> str:
        """A digest of everything, besides the two views, that a result depends on."""
        ...

    @property
    def sees_pictures(self) -> bool:
        """Whether it goes by the pixels, and so can match edits too."""
        ...

    def overlap(self, a: View, b: View) -> float:
        """`match(a, b).overlap`, estimated cheaply."""
        ...

    def match(self, a: View, b: View) -> Match: ...

    def release(self) -> None:
        """Give back the memory of models. They load again when they are next needed."""
