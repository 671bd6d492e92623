"""Paths as users give them, and writes that leave a whole result or nothing."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import MVEditError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write as a file or folder. It becomes `path` on success.

    A folder that is already there may be a mount or a shell's directory, so it is filled in place.
    """
    in_place = path.is_dir()
    draft = (path if in_place else path.parent) / f".{uuid.uuid4().hex[:12]}.part"
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        if in_place and draft.is_dir():
            for entry in sorted(draft.iterdir()):
                entry.replace(path / entry.name)
        else:
            draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def require_unused(path: Path) -> None:
    """Check, before the work, that a result can go here without overwriting anything."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise MVEditError(f"{path} already exists. Choose a new name, or move it away first.")
    nearest = next((place for place in (path, *path.parents) if place.exists()), path)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise MVEditError(f"{path} cannot be written: {nearest} is not a writable folder.")


def unquoted(text: str) -> str:
    """A path without the quotes that "Copy as path" puts around it."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
