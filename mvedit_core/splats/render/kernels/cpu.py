"""The rasteriser on the CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from ....capture.camera import Camera
from . import cpu_compositing as compositing
from .autograd import KernelRasteriser
from .cpu_compositing import TILE
from .jit import cpu_kernel

compiled = cache(cpu_kernel)


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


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
        columns, rows = -(-camera.width // TILE), -(-camera.height // TILE)
        # Positive floats sort as their bits do, and sorting keys is faster than an argsort.
        visible = np.flatnonzero(depths.numpy())
        keys = depths.numpy().view(np.int32)[visible].astype(np.int64) << 32 | visible
        order = np.sort(keys).astype(np.int32)
        starts, members = compositing.bin_gaussians(boxes.numpy(), order, columns, rows)
        ctx.bins = boxes.numpy(), starts, members, columns, numba.get_num_threads()
        canvas = torch.zeros(rows * columns, 4, TILE, TILE)
        compositing.composite(*_arrays(gaussians2d), *ctx.bins, banded, canvas.numpy())
        ctx.save_for_backward(gaussians2d, canvas)
        image = rearrange(canvas, "(rows columns) c h w -> c (rows h) (columns w)", rows=rows)
        return image[:, : camera.height, : camera.width].clone()

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (gaussians2d, canvas), (v_image,), members = ctx.saved_tensors, v_outputs, ctx.bins[2]
        v_image = F.pad(v_image, (0, -v_image.shape[2] % TILE, 0, -v_image.shape[1] % TILE))
        v_canvas = rearrange(
            v_image, "c (rows h) (columns w) -> (rows columns) c h w", h=TILE, w=TILE
        )
        v_pairs, v_gaussians2d = torch.zeros(len(members), 9), torch.zeros(gaussians2d.shape)
        gradients = _arrays(v_canvas, (canvas * v_canvas).sum(1), v_pairs)
        compositing.composite_backward(*_arrays(gaussians2d), *ctx.bins, *gradients)
        compositing.sum_pairs(members, *_arrays(v_pairs, v_gaussians2d))
        return v_gaussians2d, None, None, None, None


class CpuRasteriser(KernelRasteriser):
    name = "Numba on the CPU"
    device = torch.device("cpu")

    def run(self, function: Callable[..., None], *tensors: Tensor) -> None:
        compiled(function)(*_arrays(*tensors))

    def composite(self, *arguments: Any, **named: Any) -> Any:
        return _Composite.apply(*arguments, **named)
