"""The settings of guidance. The nodes and the command read their defaults from here."""

from dataclasses import dataclass
from typing import Literal

from ..matching.graph import NEIGHBOURS

Mode = Literal["fast", "paper", "off"]
SEED_STEPS = {"fast": 20, "paper": 30}  # ours, for a model that can be guided in no other way


@dataclass(frozen=True, kw_only=True)
class PaperSettings:
    # The paper's.
    matches: int = 50_000
    patches: int = 1500
    patch_size: int = 64
    lpips_weight: float = 2.0
    guided_below: int = 700  # timestep
    backward_steps: int = 3
    # Ours; the paper gives neither. Both multiply the loss's gradient, times the latent's cells.
    forward_weight: float = 0.2
    backward_rate: float = 0.05


@dataclass(frozen=True, kw_only=True)
class GuidanceSettings:
    mode: Mode = "fast"
    neighbours: int = NEIGHBOURS
    consistency: float = 1.0  # of `fast`: from 0, which is `off`, to 1, locked to the neighbours
    refine: int = 0  # of `fast`: steps of descent on a full-frame LPIPS
    paper: PaperSettings = PaperSettings()
    # Above 0, so many steps of descent on a one-step model's starting latent are the guidance.
    seed_steps: int = 0
    reshape: bool = False  # take the matches from the edited pair, for edits that change shapes

    @property
    def is_off(self) -> bool:
        return self.mode == "off" or (self.mode == "fast" and self.consistency == 0)

    @property
    def needs_lpips(self) -> bool:
        return not self.is_off and bool(self.mode == "paper" or self.refine or self.seed_steps)
