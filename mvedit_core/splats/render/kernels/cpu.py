"""The rasteriser on the CPU."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from ....capture.camera import Camera
from . import cpu_compositing as compositing
from .autograd import KernelRasteriser
from .cpu_compositing import TILE
from .jit import cpu_kernel

compiled = cache(cpu_kernel)


def _for_numba(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return argument.detach().contiguous().numpy()
    if isinstance(argument, tuple):
        return tuple(np.array(argument, np.float32))
    return np.float32(argument) if isinstance(argument, float) else argument


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [_for_numba(tensor) for tensor in tensors]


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
        columns, rows = -(-camera.width // TILE), -(-camera.height // TILE)
        # Positive floats sort as their bits do, and sorting keys is faster than an argsort.
        visible = np.flatnonzero(depths.numpy())
        keys = depths.numpy().view(np.int32)[visible].astype(np.int64) << 32 | visible
        order = np.sort(keys).astype(np.int32)
        starts, members = compositing.bin_gaussians(boxes.numpy(), order, columns, rows)
        ctx.bins = boxes.numpy(), starts, members, columns, numba.get_num_threads()
        image, alpha = (torch.empty(c, camera.height, camera.width) for c in (3, 1))
        compositing.composite(*_arrays(gaussians2d), *ctx.bins, banded, *_arrays(image, alpha))
        ctx.save_for_backward(gaussians2d, image, alpha)
        return image, alpha

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (gaussians2d, *outputs), members = ctx.saved_tensors, ctx.bins[2]
        v_pairs, v_gaussians2d = torch.zeros(len(members), 9), torch.zeros(gaussians2d.shape)
        arrays = _arrays(*outputs, *v_outputs, v_pairs)
        compositing.composite_backward(*_arrays(gaussians2d), *ctx.bins, *arrays)
        compositing.sum_pairs(members, *_arrays(v_pairs, v_gaussians2d))
        return v_gaussians2d, None, None, None, None


class CpuRasteriser(KernelRasteriser):
    name = "Numba on the CPU"
    device = torch.device("cpu")

    def run(
        self, kernel: Callable[..., None], *arguments: Any, grid: tuple[int, int] | None = None
    ) -> None:
        compiled(kernel)(*map(_for_numba, arguments))

    def composite(self, *arguments: Any, **named: Any) -> Any:
        return _Composite.apply(*arguments, **named)
