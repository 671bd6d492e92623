"""What the artist marked on one view."""

import json
import re
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..capture.views import View, Views
from ..errors import MVEditError, parsing
from ..imaging.files import same_shape
from ..imaging.placement import size_of


@dataclass(frozen=True)
class Hints:
    """In that view's pixels."""

    points: Tensor = field(default_factory=lambda: torch.zeros(0, 2))  # [P, 2] on the thing
    negative: Tensor = field(default_factory=lambda: torch.zeros(0, 2))  # [Q, 2] not on it
    box: Tensor | None = None  # [2, 2], two opposite corners
    mask: Tensor | None = None  # [1, H, W]

    @classmethod
    def parse(
        cls, points: str, negative: str, box: str, view: View, mask: Tensor | None = None
    ) -> "Hints":
        size = (view.camera.width, view.camera.height)
        if mask is not None and not mask.any():  # as Load Image gives where none was painted
            mask = None
        if mask is not None and not same_shape(size_of(mask), size):
            raise MVEditError(f"The mask has another aspect ratio than {view.name}.")
        corners = _places(box, size)
        if len(corners) not in {0, 2}:
            raise MVEditError(f'The box "{box}" needs four numbers: left, top, right, bottom.')
        hints = cls(
            _places(points, size),
            _places(negative, size),
            corners.sort(0).values if len(corners) else None,
            mask,
        )
        if not (len(hints.points) or len(corners) or mask is not None):
            raise MVEditError("Nothing is marked. Give a point, a box, or a mask with white in it.")
        return hints


def masks_as_hints(views: Views) -> dict[str, Hints]:
    """By name, for the views that have a selection already."""
    selections = ((view.name, view.layers().selection) for view in views)
    return {name: Hints(mask=mask) for name, mask in selections if mask is not None}


def _places(text: str, size: tuple[int, int]) -> Tensor:  # [P, 2]
    """Pairs of pixels or percentages, such as "120,80; 50%,40%", or a point editor's JSON."""
    with parsing(f'"{text}"'):
        if "{" in text:
            text = " ".join(f"{point['x']} {point['y']}" for point in json.loads(text))
        words = re.findall(r"[^\s,;()\[\]]+", re.sub(r"\s+%", "%", text))
        if len(words) % 2:
            raise ValueError("each point needs an x and a y, such as 120,80 or 50%,40%")
        scales = [size[at % 2] / 100 if word.endswith("%") else 1 for at, word in enumerate(words)]
        numbers = [float(word.removesuffix("%")) for word in words]
    places = (torch.tensor(numbers) * torch.tensor(scales)).view(-1, 2).float()
    if not ((places >= 0) & (places <= torch.tensor(size) + 1e-3)).all():
        raise MVEditError(
            f'"{text}" lies outside the view, which is {size[0]}x{size[1]} as it is loaded. '
            "Percentages, such as 50%,40%, work at any size."
        )
    return places
