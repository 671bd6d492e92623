"""Drawing users' text, which can be in any script, with the fonts that are on the machine."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import ImageFont

# Pillow finds these by name in the system's font folders. Its own font has only Latin letters.
_SYSTEM_FONTS = (
    *("msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttc", "Nirmala.ttf", "LeelawUI.ttf"),
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc"),
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "DroidSansFallbackFull.ttf", "FreeSerif.ttf"),
)
_NO_LETTER = "\uffff"  # no font has it, so it draws the font's box for a missing letter


def _font_files() -> Iterator[str]:
    """First matplotlib's own, which has Greek, Cyrillic, Arabic and Hebrew."""
    if (package := find_spec("matplotlib")) and package.origin:
        yield str(Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")
    yield from _SYSTEM_FONTS


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont | None:
    with suppress(OSError):
        return ImageFont.truetype(file, size)
    return None


def _fonts(size: int) -> Iterator[Any]:
    for file in _font_files():
        if font := _font(file, size):
            yield font
    yield ImageFont.load_default(size)


def _missing(text: str, font: Any) -> set[str]:
    box = bytes(font.getmask(_NO_LETTER))
    return {letter for letter in set(text) - {" "} if bytes(font.getmask(letter)) == box}


def legible(text: str, size: int) -> tuple[str, Any]:
    """One line of text, and the font that has most of its letters.

    A letter that the font lacks is written as its code, so that two names never look the same.
    """
    text = unicodedata.normalize("NFC", text)  # macOS stores accents apart from their letters
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    tried = []
    for font in _fonts(size):
        if not (missing := _missing(text, font)):
            return text, font
        tried.append((missing, font))
    missing, font = min(tried, key=lambda entry: len(entry[0]))
    return "".join(f"[{ord(x):X}]" if x in missing else x for x in text), font


def shortened(text: str, font: Any, width: int) -> str:
    """Without its middle, if it is too wide. File names mostly differ at their ends."""
    short, kept = text, min(len(text) // 2, width)
    while font.getlength(short) > width and kept > 0:
        short = f"{text[:kept]}…{text[-kept:]}"
        kept -= 1
    return short
