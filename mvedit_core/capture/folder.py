"""Finding a capture's files. A name from a camera file can only ever resolve to one of these."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath, PureWindowsPath

from ..errors import MVEditError
from ..imaging.files import SUFFIXES
from ..runtime import limits
from ..runtime.digests import digest, remembered_sha256
from ..runtime.scratch import TemporaryFolder
from .picking import stem_of

_IMAGE_FOLDER = re.compile(r"images(_\d+)?")


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in {"__macosx", "thumbs.db", "desktop.ini"}


def walk(root: Path) -> list[Path]:
    """Every file under `root`, without hidden files and litter. Follows links that lead on."""
    found, entries = [], 0
    for folder, folders, names in os.walk(root, followlinks=True):
        limits.FILES.check(entries := entries + len(folders) + len(names), root)
        here = Path(folder).resolve()
        onward = (n for n in folders if not here.is_relative_to(os.path.realpath(here / n)))
        folders[:] = sorted(name for name in onward if not is_litter(name))
        found += [os.path.join(folder, name) for name in sorted(names) if not is_litter(name)]
    return [Path(path) for path in found if os.path.isfile(path)]


def files_in(path: Path) -> list[Path]:
    """The files of a folder, or else the file itself."""
    return walk(path) if path.is_dir() else [path]


def content_digest(path: Path) -> str:
    """Of a file, or of the names and contents of all the files in a folder."""
    parts = (
        (file.relative_to(path).as_posix(), remembered_sha256(file)) for file in files_in(path)
    )
    return digest(*(part for pair in parts for part in pair))


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


class Folder:
    def __init__(self, root: Path, scratch: TemporaryFolder | None = None) -> None:
        self.root, self.scratch = root, scratch  # a zip's files last as long as `scratch`
        self.files = {path.relative_to(root).as_posix(): path for path in walk(root)}
        self.photos = [n for n, p in self.files.items() if p.suffix.lower() in SUFFIXES]
        self._loosely: dict[str, list[str]] = defaultdict(list)
        for name in self.files:
            self._loosely[_folded(name)].append(name)
        for name in self.photos:
            self._loosely[_folded(stem_of(name))].append(name)
        tops = {name.split("/")[0] for name in self.photos}
        # Full size first, then images_2, images_4 and so on.
        self.image_folders = sorted(
            filter(_IMAGE_FOLDER.fullmatch, tops), key=lambda n: (len(n), n)
        )

    def find(self, written: str, folders: tuple[str, ...] = ("",)) -> str | None:
        """The file that a camera file means: the exact name, else one that differs only in case."""
        windows = PureWindowsPath(written)
        parts = PurePosixPath(windows.as_posix()).parts
        # Only the end of a path from another machine, or from outside the capture, can be here.
        starts = range(len(parts)) if windows.anchor or ".." in parts else [0]
        for start in starts:
            for folder in folders:
                name = PurePosixPath(folder, *parts[start:]).as_posix()
                if name in self.files:
                    return name
                similar = self._loosely.get(_folded(name), [])
                if len(similar) > 1:
                    raise MVEditError(f"{written} could be {' or '.join(similar)}. Remove one.")
                if similar:
                    return similar[0]
        return None

    def find_photo(self, written: str) -> str | None:
        folders, written = (*self.image_folders, ""), written.strip()
        bare = short_name(PureWindowsPath(written).as_posix())
        as_written = self.find(written) if bare != PureWindowsPath(written).as_posix() else None
        return as_written or self.find(bare, folders)

    def in_first_image_folder(self) -> list[str]:
        """The photos of the largest size that is there, by name."""
        return sorted(n for n in self.photos if [n.rpartition("/")[0]] == self.image_folders[:1])

    def inner(self) -> "Folder | None":
        """The one folder that this holds, as when a capture was zipped with its own folder."""
        tops = {name.split("/")[0] for name in self.files if "/" in name}
        return Folder(self.root / tops.pop(), self.scratch) if len(tops) == 1 else None

    def find_companion(self, name: str, folder: str) -> str | None:
        """A photo's mask or edit: `<name>.png`, as COLMAP has it, or an image with its stem."""
        return self.find(f"{name}.png", (folder,)) or self.find(stem_of(name), (folder,))


def short_name(name: str) -> str:
    """A photo's path without the image folder that it starts with."""
    top, _, rest = name.partition("/")
    return rest if rest and _IMAGE_FOLDER.fullmatch(top) else name
