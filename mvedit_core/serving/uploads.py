"""Uploads that are whole or absent. Files arrive in a hidden folder, and are checked there."""

import time
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

from ..capture.folder import content_digest
from ..capture.loading import read_capture
from ..errors import MVEditError
from ..host import Host
from ..runtime.files import remove, rename
from ..splats.files import FORMATS, read_splat

FOLDER = "mvedit"  # in ComfyUI's input folder
STAGING = f"{FOLDER}/.uploads"
_ABANDONED = 24 * 3600  # seconds, after which an unfinished upload is deleted


def require_capture(path: Path, host: Host) -> None:
    files = [path] if path.is_file() else [file for file in path.iterdir() if file.is_file()]
    if len(files) == 1 and files[0].suffix.lower()[1:] in FORMATS and not any(path.glob("*/*")):
        raise MVEditError(f"{files[0].name} is a splat. Drop it on the Load Splat node.")
    capture = read_capture(path, host)
    if len(capture.photos) == 1 and not capture.has_cameras:
        raise MVEditError("One photo is not a capture. Give all the photos of the scene together.")


def require_splat(path: Path, host: Host) -> None:
    if path.is_dir():
        raise MVEditError(f"Give one splat file: .{', .'.join(FORMATS)}.")
    read_splat(path, host)


def finish_upload(
    staged: Path,  # a folder in STAGING
    entry: str,  # what a node is to load, below that folder; "" for the folder itself
    sizes: Mapping[str, int],  # of every file that was sent
    check: Callable[[Path], object],
) -> str:
    """Move a checked upload into place, and return its name in the input folder."""
    try:
        arrived = {
            path.relative_to(staged).as_posix(): path.stat().st_size
            for path in staged.rglob("*")
            if path.is_file()
        }
        if not arrived or sorted(arrived.values()) != sorted(sizes.values()):
            raise MVEditError("Some files did not arrive whole. Please upload them again.")
        if entry and entry not in {path.name for path in staged.iterdir()}:
            raise MVEditError(f"{entry} is not among the uploaded files.")
        check(staged / entry)
        return Path(FOLDER, _move_into_place(staged).name, entry).as_posix()
    except MVEditError as error:  # the user knows the files by their own names
        message = str(error).replace(str(staged / "_")[:-1], "").replace(str(staged), "The upload")
        raise MVEditError(message) from error
    finally:
        discard_upload(staged)


def _move_into_place(staged: Path) -> Path:
    """Named by its content, so that the same files are kept once, and none is overwritten."""
    digest = content_digest(staged)
    names = (f"{digest[:12]}-{n}" if n > 1 else digest[:12] for n in count(1))
    places = (staged.parents[1] / name for name in names)
    place = next(each for each in places if not each.exists() or content_digest(each) == digest)
    if not place.exists():
        rename(staged, place)
    return place


def discard_upload(staged: Path) -> None:
    """And any that a closed browser left behind."""
    remove(staged)
    for other in staged.parent.glob("*"):
        if time.time() - other.stat().st_mtime > _ABANDONED:
            remove(other)
