"""Published weights: where they come from, and fetching them on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from safetensors import SafetensorError

from .errors import MVEditError
from .host import Host
from .progress import Progress


@dataclass(frozen=True)
class Weights:
    filename: str
    url: str
    sha256: str | None = None  # where the publisher gives one

    def fetch(self, host: Host) -> Path:
        """The file in one of the host's model folders, downloaded if it is in none."""
        for folder in host.weight_folders:
            if (folder / self.filename).is_file():
                return folder / self.filename
        import pooch

        folder = host.weight_folders[0]
        bar: Any = _DownloadBar(f"Downloading {self.filename}", host.progress)
        downloader: Any = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**20, timeout=120)
        try:
            pooch.retrieve(self.url, self.sha256, self.filename, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            raise MVEditError(
                f"Could not download {self.filename} ({error}). "
                f"Get it from {self.url} and save it as {folder / self.filename}."
            ) from error
        return folder / self.filename

    @contextmanager
    def reading(self, host: Host) -> Iterator[Path]:
        """Fetch the file, and name it if what is done with it fails."""
        path = self.fetch(host)
        try:
            yield path
        except (RuntimeError, EOFError, OSError, UnpicklingError, SafetensorError) as error:
            raise MVEditError(f"{path} is damaged. Get it again from {self.url}.") from error


class _DownloadBar:
    """The progress bar interface that pooch drives, reporting in megabytes."""

    def __init__(self, stage: str, progress: Progress) -> None:
        self.stage, self.progress = stage, progress
        self.done = self.total = 0

    def update(self, size: int) -> None:
        self.done += size
        self.progress.update(self.stage, min(self.done, self.total) >> 20, (self.total >> 20) + 1)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        self.progress.update(self.stage, (self.total >> 20) + 1, (self.total >> 20) + 1)


_ROMA = "https://github.com/Parskatt/storage/releases/download/roma"
ROMA = {
    scene: Weights(f"roma_{scene}.pth", f"{_ROMA}/roma_{scene}.pth")
    for scene in ("outdoor", "indoor")
}
DINOV2 = Weights(
    "dinov2_vitl14_pretrain.pth",
    "https://dl.fbaipublicfiles.com/dinov2/dinov2_vitl14/dinov2_vitl14_pretrain.pth",
)
VGG16 = Weights(
    "vgg16.tv_in1k.safetensors",
    "https://huggingface.co/timm/vgg16.tv_in1k/resolve/main/model.safetensors",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
