"""The rasteriser on an NVIDIA GPU. It needs the card's driver, and nothing else."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....capture.camera import Camera
from .autograd import KernelRasteriser
from .driver import launch
from .gaussians2d import BATCH, TILE_HEIGHT, TILE_WIDTH, WARP

_THREADS = 128


def _for_each(kernel: str, rows: int, columns: int, *arguments: Any) -> None:
    """With a thread for each row and column. Neighbouring threads get neighbouring columns."""
    if rows and columns:
        wide = min(columns, _THREADS)
        high = _THREADS // wide
        launch(kernel, (-(-rows // high), -(-columns // wide)), (wide, high), *arguments)


def _bins(
    gaussians2d: Tensor,  # [N, 9]
    depths: Tensor,  # [N]
    boxes: Tensor,  # [N, 4]
    columns: int,
    rows: int,
) -> tuple[Tensor, Tensor]:  # [tiles + 1], [pairs]
    """Tile t holds the 2D Gaussians `members[starts[t]:starts[t + 1]]`, nearest first.

    One sort by depth and one by tile move fewer bytes than a sort of the pairs by both.
    """
    count, tile_count = depths.shape[0], columns * rows
    sorted_depths, order = depths.sort(stable=True)
    counts = torch.empty_like(order)
    _for_each("count_tiles", count, 1, order, sorted_depths, boxes, counts)
    ends = counts.cumsum(0)
    pairs = int(ends[-1]) if count else 0  # the one wait for the card
    tiles, members = boxes.new_empty(pairs), boxes.new_empty(pairs)
    arguments = (gaussians2d, boxes, order, ends, columns, tile_count, tiles, members)
    _for_each("list_pairs", pairs, 1, *arguments)
    if tile_count < 2**15 - 1:  # a radix sort takes a pass for each byte
        tiles = tiles.short()
    tiles, by_tile = tiles.sort(stable=True)
    numbers = torch.arange(tile_count + 1, dtype=tiles.dtype, device=tiles.device)
    return torch.searchsorted(tiles, numbers), members.index_select(0, by_tile)


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        gaussians2d: Tensor,  # [N, 9]
        depths: Tensor,  # [N]
        boxes: Tensor,  # [N, 4]
        camera: Camera,
        banded: bool,
    ) -> tuple[Tensor, Tensor]:  # [3, H, W], [1, H, W]
        columns, rows = -(-camera.width // TILE_WIDTH), -(-camera.height // TILE_HEIGHT)
        starts, members = _bins(gaussians2d, depths, boxes, columns, rows)
        slots = members.shape[0] // BATCH + columns * rows
        batches, states = boxes.new_zeros(slots, 4), gaussians2d.new_empty(slots, 5, BATCH)
        image, alpha = (gaussians2d.new_empty(c, camera.height, camera.width) for c in (3, 1))
        outputs = (batches, states, image, alpha)
        arguments = (gaussians2d, starts, members, banded, *outputs)
        launch("composite", (columns, rows), (BATCH, 1), *arguments)
        ctx.save_for_backward(gaussians2d, members, *outputs)
        return image, alpha

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        gaussians2d, members, batches, *outputs = ctx.saved_tensors
        v_gaussians2d = torch.zeros_like(gaussians2d)
        arguments = (gaussians2d, members, batches, *outputs, *v_outputs, v_gaussians2d)
        launch("composite_backward", (batches.shape[0], 1), (WARP, 1), *arguments)
        return v_gaussians2d, None, None, None, None


class GpuRasteriser(KernelRasteriser):
    name = "Numba on the GPU"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def run(
        self, kernel: Callable[..., None], *arguments: Any, grid: tuple[int, int] | None = None
    ) -> None:
        _for_each(kernel.__name__, *(grid or (arguments[0].shape[0], 1)), *arguments)

    def composite(self, *arguments: Any, **named: Any) -> Any:
        return _Composite.apply(*arguments, **named)
