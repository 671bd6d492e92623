"""The folders that a workflow may read, and those where weights are kept."""

import os
from collections.abc import Callable
from pathlib import Path

import folder_paths

from ...mvedit_core.capture.folder import files_in
from ...mvedit_core.capture.loading import CAMERA_FILES, whole_of
from ...mvedit_core.errors import MVEditError
from ...mvedit_core.imaging.files import SUFFIXES
from ...mvedit_core.runtime.digests import digest
from ...mvedit_core.runtime.files import stamp, unquoted
from ..adapters.host import MODELS
from .checks import refusal

CAPTURES = "mvedit_captures"  # a key of extra_model_paths.yaml
WHERE = f"in ComfyUI's input or output folder, or under {CAPTURES} in extra_model_paths.yaml"
_LISTED_DEPTH = 3
_OUTPUT = " [output]"


def register_folders() -> None:
    folder_paths.add_model_folder_path(MODELS, os.path.join(folder_paths.models_dir, MODELS))


def _roots() -> list[tuple[Path, str]]:
    """Each folder, and the ending that ComfyUI gives to the names in it."""
    configured = folder_paths.folder_names_and_paths.get(CAPTURES, ([], set()))[0]
    roots = [(root, "") for root in (folder_paths.get_input_directory(), *configured)]
    roots.append((folder_paths.get_output_directory(), _OUTPUT))
    return [(Path(os.path.abspath(root)), ending) for root, ending in roots]


def resolve(name: str) -> Path:
    """The one path check. Links that the owner put in these folders are followed; `..` is not."""
    relative = unquoted(name).replace("\\", "/").removesuffix(" [input]")
    for root, ending in _roots():
        path = Path(os.path.abspath(root / relative.removesuffix(ending)))
        if relative and path.is_relative_to(root) and os.path.exists(path):
            return path
    raise MVEditError(f'"{name}" was not found. It must be {WHERE}.')


def check(name: str | None) -> bool | str:
    """For `validate_inputs`. A linked value arrives as None, and is checked when the node runs."""
    try:
        return name is None or bool(resolve(str(name)))
    except MVEditError as error:
        return refusal(str(error))


def fingerprint(name: str | None) -> str | float:
    """Changes when a file at or under `name` does."""
    if name is None:
        return float("nan")  # linked, so unknown: never equal to the last run's
    path = whole_of(resolve(name))
    return digest(*map(stamp, files_in(path)))


def listing(wanted: Callable[[Path], bool]) -> list[str]:
    """The names for a drop-down. Deeper ones still load through the API."""
    names = set()
    for root, ending in _roots():
        level = [root]
        for _ in range(_LISTED_DEPTH):
            level = [child for folder in level for child in folder.glob("[!.]*")]
            names |= {path.relative_to(root).as_posix() + ending for path in filter(wanted, level)}
            level = [path for path in level if os.path.isdir(path) and not has_cameras(path)]
    return sorted(names)


def has_cameras(folder: Path) -> bool:
    signs = (*CAMERA_FILES, "sparse", "colmap/sparse", "cameras.bin", "cameras.txt")
    return any(os.path.exists(folder / sign) for sign in signs)


def has_pictures(path: Path) -> bool:
    if not os.path.isdir(path):
        return False
    return any(
        entry.name == "images" or entry.suffix.lower() in SUFFIXES for entry in path.glob("*")
    )
