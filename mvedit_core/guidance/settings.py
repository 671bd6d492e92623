"""The settings of guidance. The nodes and the command read their defaults from here."""

from dataclasses import dataclass
from typing import Literal

from ..matching.graph import NEIGHBOURS

Mode = Literal["fast", "paper", "off"]


@dataclass(frozen=True)
class PaperSettings:
    # The paper's.
    matches: int = 50_000
    patches: int = 1500
    patch_size: int = 64
    lpips_weight: float = 2.0
    guided_below: int = 700  # timestep
    backward_steps: int = 3
    # Ours; the paper gives neither. Both multiply the loss's gradient, times the latent's cells.
    forward_weight: float = 0.05
    backward_rate: float = 0.05


@dataclass(frozen=True)
class GuidanceSettings:
    mode: Mode = "fast"
    neighbours: int = NEIGHBOURS
    consistency: float = 1.0  # of `fast`: from 0, which is `off`, to 1, locked to the neighbours
    refine: int = 0  # of `fast`: steps of descent on a full-frame LPIPS
    paper: PaperSettings = PaperSettings()

    @property
    def is_off(self) -> bool:
        return self.mode == "off" or (self.mode == "fast" and self.consistency == 0)
