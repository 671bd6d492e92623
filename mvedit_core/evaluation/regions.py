"""The few places in a result that an artist should look at first."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera
from .error_maps import Comparison, ErrorMap

REGIONS = 3
_RADIUS = 3  # in cells. A region is then a fifth of the view wide, which shows a face
_REACH = 2  # in cells, of what is scored. A small fault is not diluted by its surroundings
_VISIBLE = 0.01  # an error this small is not seen even on a flat colour
_LEAST_WEIGHT = 0.5  # of a region, for it to tell what error is usual
# Finding a view's earlier error takes a render. After so many, a view needs this score to get one.
# Most sound views of a real capture have some region that scores above 2.
_EXAMINED, _SUSPECT = 16, 3


@dataclass(frozen=True)
class Region:
    view: int
    box: tuple[int, int, int, int]  # left, top, right and bottom, in the view's pixels
    score: float  # its error, as a multiple of the usual error in regions that are as difficult


def worst_regions(comparison: Comparison, cameras: list[Camera]) -> list[Region]:
    """The worst first, each in another view and another place. Fewer, if there are no more."""
    windows = [_window_means(m) for m in comparison.maps]
    usual = _usual_ratio(windows)
    remaining = [each.error / (usual * each.difficulty + _VISIBLE) for each in windows]
    peaks = torch.stack([each.max() for each in remaining])
    scores: dict[int, Tensor] = {}  # of the views whose earlier error has been allowed for
    regions: list[Region] = []
    places: list[tuple[int, Tensor]] = []
    while len(regions) < REGIONS and peaks.max() > 0:
        view = int(peaks.argmax())
        if view not in scores and len(scores) >= _EXAMINED and peaks[view] < _SUSPECT:
            remaining[view].zero_()
        elif view not in scores:  # this can only lower its scores, so the worst go first
            earlier = _smoothed(comparison.earlier_error(view))
            expected = earlier.maximum(usual * windows[view].difficulty)
            scores[view] = windows[view].error / (expected + _VISIBLE)
            remaining[view] = scores[view].clone()
        else:
            row, column = divmod(int(remaining[view].argmax()), remaining[view].shape[1])
            window = _window(scores[view].shape, row, column)
            cells = torch.zeros_like(scores[view], dtype=torch.bool)
            cells[window] = True
            if any(comparison.is_same_place(*place, view, cells) for place in places):
                remaining[view][window] = 0
            else:
                box = _in_pixels(window, cells.shape, cameras[view])
                regions.append(Region(view, box, float(peaks[view])))
                places.append((view, _extent(scores[view], row, column)))
                remaining[view].zero_()
        peaks[view] = remaining[view].max()
    return regions


def _usual_ratio(windows: list[ErrorMap]) -> float:
    """Of error to difficulty. In all views together, so that one that is all wrong stands out."""
    fullest = max(float(each.weight.max()) for each in windows)
    ratios = torch.cat(
        [(w.error / (w.difficulty + _VISIBLE))[w.weight > _LEAST_WEIGHT * fullest] for w in windows]
    )
    return float(ratios.median()) if len(ratios) else 0.0


def _window_means(cells: ErrorMap) -> ErrorMap:
    return ErrorMap(_smoothed(cells.error), _smoothed(cells.difficulty), _smoothed(cells.weight))


def _smoothed(cells: Tensor) -> Tensor:  # [h, w]
    """Weighted toward the centre, so that a small fault is in the middle of its region."""
    for _ in range(_REACH):
        cells = F.avg_pool2d(cells[None], 3, 1, 1)[0]
    return cells


def _extent(scores: Tensor, row: int, column: int) -> Tensor:  # [h, w] -> [h, w] bool
    """The connected cells around a peak whose scores are nearer to it than to the usual 1."""
    from scipy.ndimage import label

    peak = float(scores[row, column])
    parts, _ = label((scores >= min(peak, (peak + 1) / 2)).numpy())  # type: ignore
    return torch.from_numpy(parts == parts[row, column])


def _window(shape: torch.Size, row: int, column: int) -> tuple[slice, slice]:
    """The rows and columns of the region around a cell, moved to lie inside the map."""

    def span(centre: int, length: int) -> slice:
        side = min(2 * _RADIUS + 1, length)
        start = min(max(0, centre - _RADIUS), length - side)
        return slice(start, start + side)

    return span(row, shape[0]), span(column, shape[1])


def _in_pixels(
    window: tuple[slice, slice], shape: torch.Size, camera: Camera
) -> tuple[int, int, int, int]:
    rows, columns = window
    x, y = camera.width / shape[1], camera.height / shape[0]
    left, right = round(columns.start * x), round(columns.stop * x)
    return left, round(rows.start * y), right, round(rows.stop * y)
