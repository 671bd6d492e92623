"""The libraries and weights that a stage needs, so that a job can check them before it starts."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import MVEditError
from ..host import Host
from . import libraries, weights
from .weights import Weights


@dataclass(frozen=True)
class Needs:
    libraries: tuple[str, ...] = ()  # as they are imported
    weights: tuple[Weights, ...] = ()

    def __add__(self, other: "Needs") -> "Needs":
        return Needs(self.libraries + other.libraries, self.weights + other.weights)

    def problems(self, unavailable: Mapping[Weights, str], host: Host) -> str:
        """One message for all that is lacking; empty if nothing is."""
        parts = []
        if modules := libraries.missing_libraries(self.libraries):
            parts.append(libraries.describe_missing(modules))
        if reasons := {each: unavailable[each] for each in self.weights if each in unavailable}:
            parts.append(weights.describe_missing(reasons, host))
        return "\n".join(parts)

    def require(self, host: Host) -> None:
        """Refuse unless all is installed or can be downloaded. Nothing is downloaded yet."""
        if message := self.problems(weights.ask_publishers(self.weights, host)[1], host):
            raise MVEditError(message)

    def fetch(self, host: Host) -> None:
        if libraries.missing_libraries(self.libraries):
            self.require(host)
        if "cv2" in self.libraries:
            libraries.opencv(host)  # it can be installed and still fail to start
        weights.fetch_all(self.weights, host)
