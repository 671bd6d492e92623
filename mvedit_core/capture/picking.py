"""Lists of views, as users type them."""

import re
from pathlib import PurePosixPath

from ..errors import MVEditError
from ..runtime.files import unquoted


def stem_of(name: str) -> str:
    """A photo's name without its extension. Sub-folders stay."""
    return str(PurePosixPath(name).with_suffix(""))


def pick(names: list[str], text: str) -> list[int]:
    """The places of the views named, or numbered from 1, in `text`: "frame_07.jpg, 3, 10-12"."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        for spelling in {name, stem_of(name)}:
            places.setdefault(spelling.casefold(), []).append(place)

    def meant(word: str) -> list[int]:
        named = places.get(word.replace("\\", "/").casefold(), [])
        numbers = re.fullmatch(r"([1-9]\d{0,5})(?:\s*[-\N{EN DASH}]\s*([1-9]\d{0,5}))?", word)
        if numbers and int(numbers[1]) <= int(numbers[2] or numbers[1]) <= len(names):
            counted = list(range(int(numbers[1]) - 1, int(numbers[2] or numbers[1])))
            if named and named != counted:
                raise MVEditError(
                    f'"{word}" could be {names[named[0]]}, or a place in the list, which holds '
                    f"{names[counted[0]]}. Give the whole name."
                )
            return counted
        if named:
            return named
        if len(parts := re.split(r"\s*[,;]\s*" if re.search("[,;]", word) else r"\s+", word)) > 1:
            return [place for part in parts if part for place in meant(unquoted(part))]
        raise MVEditError(
            f'There is no view "{word}". Give names, such as {names[0]}, or numbers from 1 to '
            f"{len(names)}, with commas between them."
        )

    lines = filter(None, map(str.strip, text.splitlines()))
    return list(
        dict.fromkeys(
            place
            for line in lines
            for place in meant(unquoted(line) if line.count(line[0]) == 2 else line)
        )
    )
