"""Dense matches."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..imaging.operations import is_inside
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

    def to(self, device: torch.device | str) -> "Match":
        return Match(self.warp_ab.to(device), self.confidence.to(device))

    def packed(self) -> Tensors:
        """Five bytes a pixel; positions in a 512-pixel view are kept to 0.004 pixels."""
        planes = self.warp_ab.movedim(-1, 0).nan_to_num().clamp_(-1, 1)
        return {
            "warp_ab": planes.mul_(_LEVELS).round_().to(torch.int16),
            "confidence": (self.confidence * 255).round().to(torch.uint8),
        }

    @classmethod
    def unpack(cls, tensors: Tensors) -> "Match":
        return cls((tensors["warp_ab"] / _LEVELS).movedim(0, -1), tensors["confidence"] / 255)


def thresholded(warp_ab: Tensor, certainty: Tensor, threshold: float = MIN_CONFIDENCE) -> Match:
    """Keep the matches that are certain enough and land inside b. [H, W, 2] and [H, W]."""
    return Match(warp_ab, torch.where(is_inside(warp_ab) & (certainty > threshold), certainty, 0))
