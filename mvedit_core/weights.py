"""Published weights: where they come from, and fetching them on first use."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError

from .errors import MVEditError, parsing
from .files import staged, stamp
from .host import Host
from .memory import is_out_of_memory
from .store import Tensors, digest, sha256_of

_MEGABYTE = 2**20


def has_hash(path: Path, sha256: str, host: Host) -> bool:
    """The file is read only the first time, and whenever it has changed."""

    def build() -> Tensors:
        return {"equal": torch.tensor(host.progress.wait_for(lambda: sha256_of(path)) == sha256)}

    return bool(host.store.get(digest("hash", stamp(path), sha256), build)["equal"])


def require_intact(folder: Path, host: Host) -> None:
    """A download from Hugging Face links each weights file to one named by its published hash."""
    for path in folder.rglob("*"):
        blob = path.resolve()
        if re.fullmatch("[0-9a-f]{64}", blob.name) and not has_hash(blob, blob.name, host):
            raise MVEditError(f"{path} is damaged. Delete {blob}, and it is downloaded again.")


def hub_folder(model: str, patterns: list[str], host: Host) -> Path:
    """A Hugging Face model: under its own name in a model folder, or downloaded to the first."""
    from huggingface_hub import snapshot_download

    if folder := find_installed(name := model.rpartition("/")[2], host):
        return folder
    cache = host.weight_folders[0]
    try:
        found = host.progress.wait_for(
            lambda: snapshot_download(model, cache_dir=cache, allow_patterns=patterns)
        )
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise MVEditError(
            f"Could not download {model} ({str(error).strip().splitlines()[0]}). Get it from "
            f"https://huggingface.co/{model} and save it in {cache / name}."
        ) from error
    require_intact(Path(str(found)), host)
    return Path(str(found))


def load_pretrained(name: str, weights: str, kinds: tuple[str, ...], host: Host) -> list[Any]:
    """A model of transformers', on the device, and whatever else of that library is named."""
    folder = hub_folder(name, ["*.json", "*.txt", weights], host)

    def load() -> list[Any]:
        transformers = import_module("transformers")
        with parsing(folder):
            return [getattr(transformers, kind).from_pretrained(folder) for kind in kinds]

    model, *others = host.progress.wait_for(load)
    host.reserve(2**30)
    return [model.to(host.device), *others]


def find_installed(name: str, host: Host) -> Path | None:
    return next((f / name for f in host.weight_folders if (f / name).exists()), None)


@dataclass(frozen=True)
class Weights:
    filename: str
    url: str
    sha256: str | None = None  # where the publisher gives one

    def fetch(self, host: Host) -> Path:
        """The file in one of the host's model folders, downloaded if it is in none."""
        if (path := find_installed(self.filename, host)) is None:
            self._download(path := host.weight_folders[0] / self.filename, host)
        elif self.sha256 and not has_hash(path, self.sha256, host):
            raise self._damaged(path)
        return path

    @contextmanager
    def reading(self, host: Host) -> Iterator[Path]:
        """Fetch the file, and name it if what is done with it fails."""
        path = self.fetch(host)
        try:
            yield path
        except (
            RuntimeError,
            EOFError,
            OSError,
            KeyError,
            UnpicklingError,
            SafetensorError,
        ) as error:
            if is_out_of_memory(error):
                raise
            raise self._damaged(path) from error

    def _damaged(self, path: Path) -> MVEditError:
        return MVEditError(f"{path} is damaged. Delete it, or get it again from {self.url}.")

    def _download(self, path: Path, host: Host) -> None:
        import requests

        stage, progress = f"Downloading {self.filename}", host.progress
        with staged(path) as draft, draft.open("wb") as file:
            try:
                response = progress.wait_for(
                    lambda: requests.get(self.url, stream=True, timeout=120)
                )
                response.raise_for_status()
                total = int(response.headers.get("content-length", 0)) // _MEGABYTE + 1
                blocks = response.iter_content(_MEGABYTE)
                while block := progress.wait_for(lambda: next(blocks, b"")):
                    file.write(block)
                    progress.update(stage, min(file.tell() // _MEGABYTE, total - 1), total)
                file.flush()
                if self.sha256 not in {None, sha256_of(draft)}:
                    raise ValueError("it does not have the published hash")
                if "html" in response.headers.get("content-type", ""):
                    raise ValueError("a web page came in its place")
            except (requests.RequestException, ValueError) as error:
                raise MVEditError(
                    f"Could not download {self.filename} ({error}). "
                    f"Get it from {self.url} and save it as {path}."
                ) from error
            progress.update(stage, total, total)


_ROMA = "https://github.com/Parskatt/storage/releases/download/roma"
ROMA = {
    scene: Weights(f"roma_{scene}.pth", f"{_ROMA}/roma_{scene}.pth")
    for scene in ("outdoor", "indoor")
}
DINOV2 = Weights(
    "dinov2_vitl14_pretrain.pth",
    "https://dl.fbaipublicfiles.com/dinov2/dinov2_vitl14/dinov2_vitl14_pretrain.pth",
)
EDGE_TO_IMAGE = Weights(
    "edge_to_image_loras.pkl",
    "https://www.cs.cmu.edu/~img2img-turbo/models/edge_to_image_loras.pkl",
)
VGG16 = Weights(
    "vgg16.tv_in1k.safetensors",
    "https://huggingface.co/timm/vgg16.tv_in1k/resolve/main/model.safetensors",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
)
