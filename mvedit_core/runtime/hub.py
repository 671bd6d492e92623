"""Models on Hugging Face: which of their files we need, and whether a folder has them."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path, PurePosixPath
from pickle import UnpicklingError
from typing import Any

from safetensors import SafetensorError

from ..errors import MVEditError
from ..host import Host
from .download import HUB, Download, DownloadError, no_answer
from .files import staged
from .weights import Weights, require_hash

# Lists a download's files and their hashes. It is written first, so it also shows what is missing.
_MANIFEST = ".mvedit-files.json"
_STEMS = ("diffusion_pytorch_model", "model", "pytorch_model")
# In order of preference. Half precision is half the download, and is what a GPU runs anyway.
_FORMATS = (("fp16", "safetensors"), (None, "safetensors"), ("fp16", "bin"), (None, "bin"))


@dataclass(frozen=True)
class HubModel(Weights):
    repository: str
    name: str  # of its folder among the models
    settings: tuple[str, ...] = ("config.json",)  # patterns of the small files that it needs
    networks: tuple[str, ...] = ("",)  # sub-folders that hold weights; "" is the top
    alternative: str = ""
    url: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", f"{HUB}/{self.repository}")

    def find(self, host: Host) -> Path | None:
        return next(filter(self._is_complete, self._places(host)), None)

    def verify(self, path: Path, host: Host) -> None:
        for name, sha256 in _manifest_of(path).items():
            if sha256:
                require_hash(path / name, sha256, host)

    def plan(self, host: Host) -> list[Download]:
        files, folder = self._list_files(), host.weight_folders[0] / self.name
        if not self._has_all(files):
            raise DownloadError("the repository does not hold this kind of model")
        folders = {PurePosixPath(name).parent for name in self.settings}
        chosen = [name for network in self.networks for name in _weights_in(network, files)]
        chosen += [
            name
            for name in files
            if name.endswith((".json", ".txt"))
            and PurePosixPath(name).parent in folders
            and ".index" not in name
        ]
        downloads = []
        for name in chosen:
            file, url = files[name], f"{self.url}/resolve/main/{name}"
            sha256 = file.lfs.sha256 if file.lfs else None
            downloads.append(Download(url, folder / name, file.size, file.blob_id, sha256))
        return downloads

    def begin(self, downloads: list[Download], host: Host) -> None:
        folder = host.weight_folders[0] / self.name
        hashes = {each.path.relative_to(folder).as_posix(): each.sha256 for each in downloads}
        with staged(folder / _MANIFEST, replace=True) as draft:
            draft.write_text(json.dumps(hashes, indent=1))

    def _list_files(self) -> dict[str, Any]:
        import huggingface_hub as hub

        if hub.constants.HF_HUB_OFFLINE:
            raise DownloadError("HF_HUB_OFFLINE is set")
        try:
            entries = list(hub.list_repo_tree(self.repository, recursive=True))
        except hub.errors.HfHubHTTPError as error:
            status = getattr(error.response, "status_code", "with an error")
            raise DownloadError(f"the server answered {status}") from error
        except Exception as error:  # each version of the client has another HTTP library
            raise no_answer(hub.constants.ENDPOINT) from error
        return {entry.path: entry for entry in entries if hasattr(entry, "size")}

    def _places(self, host: Host) -> Iterator[Path]:
        """Our own folders, then the caches that the hub's client has filled."""
        yield from (folder / self.name for folder in host.weight_folders)
        from huggingface_hub import try_to_load_from_cache

        for cache in (*host.weight_folders, None):
            if isinstance(
                found := try_to_load_from_cache(self.repository, self.settings[0], cache), str
            ):
                yield Path(found).parent

    def _is_complete(self, folder: Path) -> bool:
        files = _files_in(folder)
        return self._has_all(files) and _manifest_of(folder).keys() <= files

    def _has_all(self, files: Collection[str]) -> bool:
        has_settings = all(
            any(fnmatchcase(name, pattern) for name in files) for pattern in self.settings
        )
        return has_settings and all(_weights_in(network, files) for network in self.networks)


def stable_diffusion(repository: str, name: str, alternative: str = "") -> HubModel:
    """A pipeline in diffusers' layout, without its safety checker."""
    networks = ("unet", "vae", "text_encoder")
    settings = (
        "model_index.json",
        "scheduler/scheduler_config.json",
        "tokenizer/tokenizer_config.json",
        *(f"{network}/config.json" for network in networks),
    )
    return HubModel(repository, name, settings, networks, alternative)


def _files_in(folder: Path) -> set[str]:
    paths = (*folder.glob("*"), *folder.glob("*/*"))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def _manifest_of(folder: Path) -> dict[str, str | None]:
    path = folder / _MANIFEST
    return json.loads(path.read_bytes()) if path.exists() else {}


def _weights_in(network: str, files: Collection[str]) -> list[str]:
    """One network's files in the best format: a single file, or shards and their index."""
    for variant, suffix in _FORMATS:
        tag = f".{variant}" if variant else ""
        for stem in (PurePosixPath(network, stem).as_posix() for stem in _STEMS):
            if (whole := f"{stem}{tag}.{suffix}") in files:
                return [whole]
            if (index := f"{stem}.{suffix}.index{tag}.json") in files:
                return [index, *(n for n in files if fnmatchcase(n, f"{stem}{tag}-*.{suffix}"))]
    return []


@contextmanager
def loading(path: Path, advice: str = "") -> Iterator[None]:
    """Name the model if a library refuses its files."""
    try:
        yield
    except (OSError, ValueError, SafetensorError, UnpicklingError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise MVEditError(f"Could not load the model {path}: {reason} {advice}".strip()) from error


def variant_of(folder: Path) -> str | None:
    """What `from_pretrained` must be told, if the folder has half-precision files."""
    return "fp16" if any(".fp16" in name for name in _files_in(folder)) else None


def load_pretrained(model: HubModel, kinds: tuple[str, ...], host: Host) -> list[Any]:
    """A model of transformers', on the device, and whatever else of that library is named."""
    folder = model.fetch(host)

    def load() -> list[Any]:
        network, *others = (getattr(import_module("transformers"), kind) for kind in kinds)
        with loading(folder):
            loaded = network.from_pretrained(folder, variant=variant_of(folder)).float()
            return [loaded, *(other.from_pretrained(folder) for other in others)]

    network, *others = host.progress.wait_for(load)
    host.reserve(2**30)
    return [network.to(host.device), *others]
