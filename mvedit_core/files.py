"""Paths as users give them, and writes that leave a whole result or nothing."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import MVEditError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write as a file or folder. It becomes `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        draft.unlink(missing_ok=True)


def require_unused(path: Path) -> None:
    """Refuse to overwrite an input or an earlier result. An empty folder counts as unused."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise MVEditError(f"{path} already exists. Choose a new name, or move it away first.")


def unquoted(text: str) -> str:
    """A path without the quotes that "Copy as path" puts around it."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
