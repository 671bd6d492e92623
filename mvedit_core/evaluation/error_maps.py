"""Coarse maps of where a result is wrong: against its splat, or between its matched views."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import View, Views
from ..host import Host
from ..imaging.operations import box_blur, normalised, sample
from ..matching.match_set import Matches
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import own_rasteriser, render
from .pixels import MATCHED

CELLS = 32  # on a map's long side
_COMPARED_SIDE = 128  # finer differences, as between blades of grass, average out at this size
_COVERED = 0.5  # the alpha below which the splat does not show a pixel
_PARTNERS = 2
_SAME_SURFACE = 0.1  # of the depth; generous, since a cell spans a range of depths


@dataclass(frozen=True)
class ErrorMap:
    """Means over each cell. `error` and `difficulty` are already multiplied by `weight`."""

    error: Tensor  # [h, w] absolute difference of colour
    difficulty: Tensor  # [h, w] from the photos alone; a sound result errs in proportion to it
    weight: Tensor  # [h, w] 0 where nothing can be compared


class Comparison(Protocol):
    maps: list[ErrorMap]  # one for each view

    def earlier_error(self, index: int) -> Tensor:  # [h, w]
        """The error that a view had before the edit. It can be slow, so few views are asked."""
        ...

    def is_same_place(self, a: int, cells_a: Tensor, b: int, cells_b: Tensor) -> bool:
        """Whether cells [h, w] bool of view b show any point that those of view a show."""
        ...


def _shrunk(image: Tensor, camera: Camera, side: int) -> Tensor:  # [C, H, W] -> [C, h, w]
    small = camera.capped(side)
    return F.adaptive_avg_pool2d(image, (small.height, small.width))


def _cells_at(grid: Tensor, shape: torch.Size) -> Tensor:  # [..., 2] normalised -> [...]
    """Indices into a flattened map of that shape."""
    rows, columns = shape
    x = ((grid[..., 0] + 1) / 2 * columns).long().clamp(0, columns - 1)
    y = ((grid[..., 1] + 1) / 2 * rows).long().clamp(0, rows - 1)
    return y * columns + x


def _against_render(canvas: Tensor, view: View, photo: View) -> ErrorMap:  # [4, H, W]
    layers, (colour, alpha) = view.layers(), canvas.split([3, 1])
    weight = layers.product(layers.training_weight) * (alpha > _COVERED)
    # Where the splat is not opaque, a background of any colour may show through.
    residual = layers.image - colour
    residual = residual - residual.clamp(min=0).minimum(1 - alpha)
    stack = torch.cat([weight * residual, photo.pixels(), weight])
    residual, image, weight = _shrunk(stack, view.camera, _COMPARED_SIDE).split([3, 3, 1])
    texture = (image - box_blur(image, 1)).abs().mean(0)
    maps = torch.stack([residual.abs().mean(0), weight[0] * texture, weight[0]])
    return ErrorMap(*_shrunk(maps, view.camera, CELLS).cpu())


class SplatComparison:
    """The splat's renders against the edited views. Texture in the photo is the difficulty."""

    def __init__(
        self,
        splat: Gaussians,
        cameras: list[Camera],  # in the splat's frame
        photos: Views,
        edited: Views,
        host: Host,
        original: Gaussians | None = None,  # the splat before the edit, in the same frame
    ) -> None:
        self.host, self.rasteriser = host, own_rasteriser(host)
        self.splat = splat = splat.to(self.rasteriser.device)
        self.original = None if original is None else original.to(self.rasteriser.device)
        self.cameras, self.photos = cameras, photos
        self.depths: dict[int, Tensor] = {}
        canvases = render(splat, host.progress.track("Comparing with the splat", cameras), host)
        self.maps = [_against_render(*each) for each in zip(canvases, edited, photos, strict=True)]

    def earlier_error(self, index: int) -> Tensor:  # [h, w]
        """The original splat's, against the photo: at the rim of a crop, or on a passer-by."""
        if self.original is None:
            return torch.zeros_like(self.maps[index].error)
        (canvas,) = render(self.original, [self.cameras[index]], self.host)
        return _against_render(canvas, self.photos[index], self.photos[index]).error

    def is_same_place(self, a: int, cells_a: Tensor, b: int, cells_b: Tensor) -> bool:
        here, there = (self.cameras[index].capped(CELLS) for index in (a, b))
        depth = self._depth(a)
        pixels, depths = there.project(here.unproject(depth)[cells_a & (depth > 0)])
        grid = normalised(pixels, there.width, there.height)
        cells = _cells_at(grid, cells_b.shape)
        lands = (grid.abs() <= 1).all(-1) & (depths > 0) & cells_b.flatten()[cells]
        if not lands.any():  # which spares a render
            return False
        is_hidden = self._depth(b).flatten()[cells] < (1 - _SAME_SURFACE) * depths
        return bool((lands & ~is_hidden).any())

    def _depth(self, index: int) -> Tensor:  # [h, w] at the centre of each cell
        if index not in self.depths:
            depth = self.rasteriser.depth(self.splat, self.cameras[index])[None, None]
            shape = self.maps[index].error.shape
            self.depths[index] = F.interpolate(depth, shape, mode="nearest-exact")[0, 0].cpu()
        return self.depths[index]


def compared_pairs(matches: Matches) -> list[tuple[int, int]]:
    """Those of the plan. Where matching is cheap, also each view with those that see most of it.

    A fault that lies in only one pair could be in either of its views.
    """
    pairs = {(step.view, other) for step in matches.plan() for other in step.neighbours}
    if not matches.matcher.sees_pictures:
        for view, shares in enumerate(matches.overlap):
            for other in np.argsort(-shares, kind="stable")[:_PARTNERS].tolist():
                if shares[other] and (other, view) not in pairs:
                    pairs.add((view, other))
    return sorted(pairs)


class MatchComparison:
    """Edited views against each other. How much their photos differ is the difficulty.

    A pair's error counts for both views. A view takes the mean of its pairs' square roots, so the
    one that differs from all its partners has most.
    """

    def __init__(
        self, matches: Matches, pairs: list[tuple[int, int]], edited: Views, host: Host
    ) -> None:
        cameras = edited.cameras
        shapes = [(small.height, small.width) for small in (c.capped(CELLS) for c in cameras)]
        sums = [torch.zeros(3, *shape) for shape in shapes]
        # For each view: a partner, cells [K] of its own, and the partner's cells [K] for those.
        self.links: dict[int, list[tuple[int, Tensor, Tensor]]] = defaultdict(list)
        self.followed: dict[tuple[int, bytes], dict[int, Tensor]] = {}

        def pixels_of(index: int) -> Tensor:  # [7, H, W] edit, photo and weight
            layers = edited[index].layers()
            weight = layers.product(layers.training_weight, layers.alpha)
            return torch.cat([layers.image, matches.views[index].pixels(), weight])

        for a, b in host.progress.track("Comparing views", pairs):
            match = matches.between(a, b)
            ours, theirs = pixels_of(a), sample(pixels_of(b), match.warp_ab)
            weight = ours[6:] * theirs[6:] * (match.confidence > MATCHED)
            stack = torch.cat([weight * (ours[:6] - theirs[:6]), weight])
            edit, photo, weight = _shrunk(stack, cameras[a], _COMPARED_SIDE).split([3, 3, 1])
            maps = torch.stack([edit.abs().mean(0), photo.abs().mean(0), weight[0]])
            maps = _shrunk(maps, cameras[a], CELLS).cpu()
            maps[:2] = (maps[:2] * maps[2]).sqrt()  # the root, times the weight
            here, there = _linked_cells(match.warp_ab, match.confidence, maps[0], sums[b][0])
            sums[a] += maps
            sums[b].flatten(1).index_add_(1, there, maps.flatten(1)[:, here])
            self.links[a].append((b, here, there))
            self.links[b].append((a, there, here))
        self.maps = []
        for *roots, weight in sums:
            means = ((each / weight.clamp(min=1e-6)) ** 2 for each in roots)
            error, difficulty = (each * weight.clamp(max=1) for each in means)
            self.maps.append(ErrorMap(error, difficulty, weight.clamp(max=1)))

    def earlier_error(self, index: int) -> Tensor:  # [h, w]
        return self.maps[index].difficulty

    def is_same_place(self, a: int, cells_a: Tensor, b: int, cells_b: Tensor) -> bool:
        if (key := (a, cells_a.numpy().tobytes())) not in self.followed:
            self.followed[key] = self._follow(a, cells_a)
        reached = self.followed[key].get(b)
        return reached is not None and bool((reached & cells_b.flatten()).any())

    def _follow(self, start: int, cells: Tensor) -> dict[int, Tensor]:  # [h, w] -> [h * w] bool
        """Where other views show those cells, by the shortest chain of matches."""
        reached, queue = {start: cells.flatten()}, [start]
        for view in queue:
            for other, here, there in self.links[view]:
                if other not in reached and len(found := there[reached[view][here]]):
                    reached[other] = torch.zeros(self.maps[other].error.numel(), dtype=torch.bool)
                    reached[other][found] = True
                    queue.append(other)
        return reached


def _linked_cells(
    warp_ab: Tensor,  # [H, W, 2]
    confidence: Tensor,  # [H, W]
    map_a: Tensor,  # [h, w]
    map_b: Tensor,  # [h, w]
) -> tuple[Tensor, Tensor]:  # [K] twice
    """The cells of a whose centres are matched, and the cells of b that they land in."""
    both = torch.cat([warp_ab.movedim(-1, 0), confidence[None]])
    centres = F.interpolate(both[None], map_a.shape, mode="nearest-exact")[0].flatten(1).cpu()
    (here,) = torch.nonzero(centres[2] > MATCHED, as_tuple=True)
    return here, _cells_at(centres[:2, here].T, map_b.shape)
