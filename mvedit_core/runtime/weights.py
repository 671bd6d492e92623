"""Published weights: finding them on the disk, and fetching all that a job lacks at once."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from ..errors import MVEditError
from ..host import Host
from . import download
from .cache import Tensors
from .digests import digest, sha256_of
from .download import Download, DownloadError
from .files import stamp
from .memory import is_out_of_memory
from .progress import in_background

T = TypeVar("T")


class Weights(ABC):
    """One file or folder in a model folder."""

    name: str
    url: str
    alternative: str  # what a user can do who cannot get it

    @abstractmethod
    def find(self, host: Host) -> Path | None:
        """Where it is, if it is all there. This uses no network."""

    @abstractmethod
    def verify(self, path: Path, host: Host) -> None:
        """Check it against the published hashes, where there are any."""

    @abstractmethod
    def plan(self, host: Host) -> list[Download]:
        """Ask the publisher what there is to download."""

    def begin(self, downloads: list[Download], host: Host) -> None:  # noqa: B027
        """Called just before the download starts."""

    def fetch(self, host: Host) -> Path:
        return fetch_all([self], host)[0]


@dataclass(frozen=True)
class WeightsFile(Weights):
    name: str
    url: str
    sha256: str | None = None  # where the publisher gives one
    alternative: str = ""

    def find(self, host: Host) -> Path | None:
        return find_installed(self.name, host)

    def verify(self, path: Path, host: Host) -> None:
        if self.sha256:
            require_hash(path, self.sha256, host)

    def plan(self, host: Host) -> list[Download]:
        return [download.plan_download(self.url, host.weight_folders[0] / self.name, self.sha256)]

    def read(self, reader: Callable[[Path], T], host: Host) -> T:
        """`reader` is a library's, and nothing else runs here, so a failure is the file's fault."""
        path = self.fetch(host)

        def attempt() -> T:
            try:
                return reader(path)
            except PermissionError as error:
                raise MVEditError(f"{path} cannot be opened: {error.strerror}.") from error
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                raise _damaged(path) from error

        return host.progress.wait_for(attempt)


def read_checkpoint(path: Path) -> Tensors:
    """A file of torch's, without running any code that it holds."""
    return torch.load(path, "cpu", weights_only=True)


def find_installed(name: str, host: Host) -> Path | None:
    return next((f / name for f in host.weight_folders if (f / name).exists()), None)


def _damaged(path: Path) -> MVEditError:
    return MVEditError(f"{path} is damaged. Delete it, and the next run downloads it again.")


def require_hash(path: Path, sha256: str, host: Host) -> None:
    """The file is read only the first time, and whenever it has changed."""

    def build() -> Tensors:
        return {"equal": torch.tensor(host.progress.wait_for(lambda: sha256_of(path)) == sha256)}

    if not host.store.get(digest("hash", stamp(path), sha256), build)["equal"]:
        raise _damaged(path)


def ask_publishers(
    wanted: Iterable[Weights], host: Host
) -> tuple[dict[Weights, list[Download]], dict[Weights, str]]:
    """Of the weights that are missing: what to download, and why the others cannot be had.

    All are asked at once, so a network that hangs is waited for only once.
    """
    missing = [weights for weights in dict.fromkeys(wanted) if weights.find(host) is None]
    asked = {weights: in_background(weights.plan, host) for weights in missing}
    deadline = time.monotonic() + download.PATIENCE
    while wait(asked.values(), 0.1).not_done and time.monotonic() < deadline:
        host.progress.poll()
    plans, reasons = {}, {}
    for weights, answer in asked.items():
        try:
            if not answer.done():
                raise download.no_answer(weights.url)
            plans[weights] = answer.result()
        except DownloadError as error:
            reasons[weights] = str(error)
    return plans, reasons


def describe_missing(reasons: Mapping[Weights, str], host: Host) -> str:
    lines = ["These models are missing, and could not be downloaded:"]
    for weights, reason in reasons.items():
        place = host.weight_folders[0] / weights.name
        lines.append(
            f"- {weights.name} ({reason}). Get it from {weights.url} and save it as {place}"
        )
    lines += filter(None, dict.fromkeys(weights.alternative for weights in reasons))
    return "\n".join(lines)


def fetch_all(wanted: Iterable[Weights], host: Host) -> list[Path]:
    """The place of each. Nothing is downloaded unless all that is missing can be had."""
    wanted = list(wanted)
    plans, reasons = ask_publishers(wanted, host)
    if plans and not reasons:
        reasons = _download(plans, host)
    if reasons:
        raise MVEditError(describe_missing(reasons, host))
    paths = [weights.find(host) or host.weight_folders[0] / weights.name for weights in wanted]
    for weights, path in zip(wanted, paths, strict=True):
        weights.verify(path, host)
    return paths


def _download(plans: dict[Weights, list[Download]], host: Host) -> dict[Weights, str]:
    """If one fails, the reason for each that is still missing."""
    owners = {each: weights for weights, plan in plans.items() for each in plan}
    downloads = [each for each in owners if not each.path.exists()]
    download.require_room(downloads, host.weight_folders[0])
    for weights, plan in plans.items():
        weights.begin(plan, host)
    names = ", ".join(weights.name for weights in plans)
    host.progress.say(f"Downloading {names} into {host.weight_folders[0]}.")
    if not (failed := download.download_all(downloads, "Downloading models (MB)", host)):
        return {}
    unfinished = {weights: "not finished" for weights in plans if weights.find(host) is None}
    return unfinished | {owners[each]: str(error) for each, error in failed.items()}
