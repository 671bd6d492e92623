"""Paths as users give them, and writes that leave a whole result or nothing."""

import os
import shutil
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import MVEditError

DRAFTS = ".mvedit-*.part"
# On Windows an antivirus opens each new file, and nothing can rename it until the scan has ended.
_LOCK_WAITS = (0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)  # seconds


@contextmanager
def staged(path: Path, replace: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write as a file or folder. It becomes `path` on success.

    A folder that is already there may be a mount or a shell's directory, so it is filled in place.
    """
    in_place = path.is_dir()
    place = path if in_place else path.parent
    family = DRAFTS.replace("*", f"{zlib.crc32(os.fsencode(path.name)):08x}-*")
    draft = place / family.replace("*", uuid.uuid4().hex[:8])
    try:
        place.mkdir(parents=True, exist_ok=True)
        yield draft
        if not replace:
            require_unused(path)  # it may have been taken during the work
        if in_place and draft.is_dir():
            for entry in sorted(draft.iterdir()):
                rename(entry, path / entry.name)
        else:
            rename(draft, path)
        for abandoned in [] if replace else list(place.glob(family)):  # by a killed run
            remove(abandoned)
    except OSError as error:
        raise MVEditError(
            f"Could not write {path}: {error.strerror or error}. Fix that and run the job "
            "again. It resumes where it stopped."
        ) from error
    finally:
        remove(draft)


def rename(source: Path, target: Path) -> None:
    """Replace `target`, waiting while another program has either of them open."""
    for seconds in _LOCK_WAITS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def remove(path: Path) -> None:
    """A file or folder of ours, as far as it can be removed."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def require_unused(path: Path) -> None:
    """Check that a result can go here without overwriting anything."""
    is_empty = path.is_dir() and all(entry.match(DRAFTS) for entry in path.iterdir())
    if os.path.lexists(path) and not is_empty:
        raise MVEditError(f"{path} already exists. Choose a new name, or move it away first.")
    nearest = next((place for place in (path, *path.parents) if place.exists()), path)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise MVEditError(f"{path} cannot be written: {nearest} is not a writable folder.")


def stamp(path: Path) -> tuple[str, int, int, int]:
    """Changes when the file does, without reading it."""
    status = path.stat()
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def unquoted(text: str) -> str:
    """A path without the quotes that "Copy as path" puts around it."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
