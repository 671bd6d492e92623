"""The matchers' names, and what each needs."""

from typing import Literal

from ..runtime.needs import Needs
from .flow import FLOW_NEEDS
from .roma import Scene, roma_needs

MatcherName = Literal["roma", "depth", "flow"]


def matcher_needs(name: MatcherName, scene: Scene = "outdoor") -> Needs:
    return {"roma": roma_needs(scene), "flow": FLOW_NEEDS, "depth": Needs()}[name]
