"""The rasteriser on an NVIDIA GPU. It needs the card's driver, and nothing else."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ....capture.camera import Camera
from .autograd import KernelRasteriser
from .driver import launch
from .gaussians2d import TILE_HEIGHT, TILE_WIDTH, WARP

_THREADS = 128


def _for_each_row(kernel: str, *arguments: Any) -> None:
    if count := len(arguments[0]):
        launch(kernel, (-(-count // _THREADS), 1), _THREADS, *arguments)


def _bins(depths: Tensor, boxes: Tensor, columns: int, rows: int) -> tuple[Tensor, Tensor]:
    """Tile t holds the 2D Gaussians `members[starts[t]:starts[t + 1]]`, nearest first."""
    visible = depths.nonzero()[:, 0]
    order = visible[depths[visible].argsort(stable=True)]
    boxes, tile = boxes[order], boxes.new_tensor([TILE_WIDTH, TILE_HEIGHT])
    first = boxes[:, :2] // tile
    spans = torch.cat([first, (boxes[:, 2:] - 1) // tile + 1 - first], dim=1)
    ends = (spans[:, 2] * spans[:, 3]).cumsum(0)
    tiles, members = boxes.new_empty(2, int(ends[-1]) if len(ends) else 0)
    _for_each_row("list_pairs", order, spans, ends, columns, tiles, members)
    tiles, by_tile = tiles.sort(stable=True)
    numbers = torch.arange(columns * rows + 1, dtype=tiles.dtype, device=tiles.device)
    return torch.searchsorted(tiles, numbers), members[by_tile]


class _Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        gaussians2d: Tensor,  # [N, 9]
        depths: Tensor,  # [N]
        boxes: Tensor,  # [N, 4]
        camera: Camera,
        banded: bool,
    ) -> Tensor:  # [4, H, W]
        columns, rows = ctx.tiles = -(-camera.width // TILE_WIDTH), -(-camera.height // TILE_HEIGHT)
        bins = _bins(depths, boxes, columns, rows)
        canvas = gaussians2d.new_empty(4, rows * TILE_HEIGHT, columns * TILE_WIDTH)
        launch("composite", ctx.tiles, WARP, gaussians2d, *bins, banded, canvas)
        ctx.save_for_backward(gaussians2d, *bins, canvas)
        return canvas[:, : camera.height, : camera.width].clone()

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (v_image,), v_gaussians2d = v_outputs, torch.zeros_like(ctx.saved_tensors[0])
        padding = (0, -v_image.shape[2] % TILE_WIDTH, 0, -v_image.shape[1] % TILE_HEIGHT)
        arguments = (*ctx.saved_tensors, F.pad(v_image, padding), v_gaussians2d)
        launch("composite_backward", ctx.tiles, WARP, *arguments)
        return v_gaussians2d, None, None, None, None


class GpuRasteriser(KernelRasteriser):
    name = "Numba on the GPU"

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def run(self, function: Callable[..., None], *tensors: Tensor) -> None:
        _for_each_row(function.__name__, *tensors)

    def composite(self, *arguments: Any, **named: Any) -> Any:
        return _Composite.apply(*arguments, **named)
