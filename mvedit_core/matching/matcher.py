"""What a matcher must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from ..capture.views import View
from .geometry import Geometry
from .warp import Match


class Matcher(ABC):
    key: str  # a digest of everything, besides the two views, that a result depends on
    sees_pictures: bool  # whether it goes by the pixels, and so can match edits too
    geometry: Geometry | None = None  # if there is one, it says which pairs are worth matching

    @abstractmethod
    def match(self, a: View, b: View) -> Match:
        """On the host's pixel device."""

    def match_all(self, a: View, others: list[View]) -> Iterator[Match]:
        return (self.match(a, b) for b in others)

    def overlap(self, a: View, b: View) -> float:
        """`match(a, b).overlap`, or a cheap estimate of it."""
        return self.match(a, b).overlap

    def release(self) -> None:
        """Give back the device's memory. Models load again when they are next needed."""
        if self.geometry:
            self.geometry.release()
