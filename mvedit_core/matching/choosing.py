"""From a matcher's name to the matcher."""

from typing import Literal

from ..host import Host
from .flow import FlowMatcher
from .match import Matcher
from .roma import RoMaMatcher, Scene

MatcherName = Literal["roma", "depth", "flow"]


def picture_matcher(name: MatcherName, host: Host, scene: Scene = "outdoor") -> Matcher:
    """One that needs no splat."""
    return RoMaMatcher(host, scene) if name == "roma" else FlowMatcher(host)
