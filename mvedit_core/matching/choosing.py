"""From a matcher's name to the matcher."""

from typing import Literal

from ..host import Host
from ..runtime.needs import Needs
from .flow import FLOW_NEEDS, FlowMatcher
from .match import Matcher
from .roma import RoMaMatcher, Scene, roma_needs

MatcherName = Literal["roma", "depth", "flow"]


def picture_matcher(name: MatcherName, host: Host, scene: Scene = "outdoor") -> Matcher:
    """One that needs no splat."""
    return RoMaMatcher(host, scene) if name == "roma" else FlowMatcher(host)


def matcher_needs(name: MatcherName, scene: Scene = "outdoor") -> Needs:
    return {"roma": roma_needs(scene), "flow": FLOW_NEEDS, "depth": Needs()}[name]
