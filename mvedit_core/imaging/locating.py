"""How an edit was resized, cropped or shifted, by the edges that it shares with its photo."""

from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from ..errors import MVEditError
from .operations import box_blur, normalised, pixel_centres, resize
from .placement import Placement, size_of

_SIDES = (32, 64, 128, 256)  # of the comparison, from coarse to fine
_ALIKE = 0.12  # the correlation of edges below which two images say nothing of each other
_GAIN = 1.04  # what a move must gain in that correlation
_LEAST_MOVE = 0.4  # pixels; a smaller one is not worth resampling for


def _edges(image: Tensor) -> Tensor:  # [3, H, W] -> [2, H, W]
    """Twice each edge's angle, as a vector. It survives any change of colour, even an inversion."""
    down, right = torch.gradient(image, dim=(1, 2))
    parts = torch.stack([right**2 - down**2, 2 * right * down, right**2 + down**2]).sum(1)
    parts = box_blur(parts, 1)
    edges = parts[:2] / (parts[2] + 0.3 * parts[2].mean() + 1e-9)
    return edges - box_blur(edges, 5)


class _Level:
    """Both images at one resolution, in the frame of a placement's canvas."""

    def __init__(self, canvas: Tensor, picture: Tensor, weight: Tensor, side: int) -> None:
        scale = min(1, side / max(canvas.shape[1:]))
        width, height = (max(4, round(scale * length)) for length in size_of(canvas))
        self.size, self.both = (width, height), torch.cat([picture, weight])
        self.edges = _edges(resize(canvas, width, height))

    def _seen(self, box: Placement) -> tuple[Tensor, Tensor]:
        both = replace(box, canvas=self.size).take(self.both)
        return _edges(both[:3]), both[3:].clamp(0, 1)

    def likeness(self, placement: Placement) -> float:
        theirs, weight = self._seen(placement)
        return float(
            torch.cosine_similarity(*(weight * torch.stack([self.edges, theirs])).flatten(1), dim=0)
        )

    def stepped(self, placement: Placement) -> Placement:
        """One step of Gauss-Newton on the box's shift and growth, of at most a pixel each."""
        theirs, weight = self._seen(placement)
        x, y = normalised(pixel_centres(*self.size, weight.device), *self.size).movedim(-1, 0)

        def slopes(edges: Tensor) -> Tensor:  # -> [4, 2 h w]
            down, right = torch.gradient(edges, dim=(1, 2))
            return (weight * torch.stack([right, down, x * right, y * down])).flatten(1)

        ours, slope = slopes(self.edges), slopes(theirs)
        # The edit holds only a part of the photo's edges, which would shorten every step as much.
        share = ((ours * slope).sum() / (slope.square().sum() + 1e-9)).clamp(0.25, 1)
        error = (weight * (self.edges / share - theirs)).flatten()
        normal = (slope @ slope.T).cpu() + 1e-3 * torch.eye(4)
        step = torch.linalg.solve(normal, (slope @ error).cpu()).clamp(-1, 1)
        corner, extent = torch.tensor(placement.box).float().view(2, 2)
        shift, growth = step.view(2, 2) * extent / torch.tensor(self.size)
        left, top, width, height = torch.cat(
            [corner + shift - growth, extent + 2 * growth]
        ).tolist()
        return replace(placement, box=(left, top, width, height))


def locate(
    canvas: Tensor,  # [3, h, w]
    picture: Tensor,  # [3, H, W]
    guesses: list[Placement],
    weight: Tensor | None = None,  # [1, H, W]
) -> tuple[Placement, float]:
    """The best of the guesses, moved if that is clearly better, and how alike the two then are.

    Where the images say nothing, it is the first guess.
    """
    weight = torch.ones_like(picture[:1]) if weight is None else weight
    levels = [_Level(canvas, picture, weight, side) for side in _SIDES]
    best = moved = max(guesses, key=levels[2].likeness)
    for level in levels:
        for _ in range(3):
            moved = level.stepped(moved)
    before, after = (fmean(level.likeness(p) for level in levels[-2:]) for p in (best, moved))
    if max(before, after) < _ALIKE:
        return guesses[0], 0.0
    distance = max(abs(a - b) for a, b in zip(best.box, moved.box, strict=True))
    return (moved, after) if after > _GAIN * before and distance > _LEAST_MOVE else (best, before)


def aligned_edit(
    edit: Tensor,  # [3, h, w]
    photo: Tensor,  # [3, H, W]
    name: object,
    turns: int = 0,  # anticlockwise quarter turns that the edit may have been given
) -> tuple[Tensor, Tensor]:  # [3, H, W], and [1, H, W] where the edit reaches
    whole = Placement.padded(size_of(photo), 1)
    canvases = [edit.rot90(-quarters, (1, 2)) for quarters in {0: None, turns: None}]
    found = [(c, *locate(c, photo, whole.refits(size_of(c)))) for c in canvases]
    canvas, placement, likeness = max(found, key=lambda entry: entry[2])
    covered = placement.coverage(photo.device)
    if not likeness and covered.mean() < 0.9:
        raise MVEditError(
            f"{name} has another aspect ratio than its photo, and no part of it lines up. "
            "Is it the edit of another photo?"
        )
    return placement.laid_over(canvas, photo).clamp(0, 1), covered
