"""The kernels as three differentiable torch functions, and the rasteriser made of them."""

from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from ...capture.camera import Camera
from ..gaussians import SH_C0, Gaussians
from ..rendering import Rendering
from . import compositing, projection, shading
from .compositing import TILE


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _zeros_like(*tensors: Tensor) -> list[Tensor]:
    return [torch.zeros(tensor.shape) for tensor in tensors]


class Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,  # [N, 3]
        quats: Tensor,  # [N, 4]
        scales: Tensor,  # [N, 3]
        opacities: Tensor,  # [N]; they only size the boxes
        camera: Camera,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # means2d [N, 2], conics [N, 3], [N], [N, 4]
        view = (camera.width, camera.height, camera.fx, camera.fy, camera.cx, camera.cy)
        ctx.camera = np.ascontiguousarray(camera.world_to_camera, float), tuple(map(float, view))
        n = len(means)
        means2d, conics, depths = torch.zeros(n, 2), torch.zeros(n, 3), torch.zeros(n)
        boxes = torch.zeros(n, 4, dtype=torch.int32)
        inputs, outputs = (means, quats, scales, opacities), (means2d, conics, depths, boxes)
        projection.project(*_arrays(*inputs), *ctx.camera, *_arrays(*outputs))
        ctx.save_for_backward(means, quats, scales, conics, depths)
        ctx.mark_non_differentiable(depths, boxes)
        return outputs

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        v_inputs = _zeros_like(*ctx.saved_tensors[:3])
        gradients = _arrays(*v_outputs[:2], *v_inputs)
        projection.project_backward(*_arrays(*ctx.saved_tensors), *ctx.camera, *gradients)
        return *v_inputs, None, None


class Shade(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,  # [N, 3]
        sh_dc: Tensor,  # [N, 3]
        sh_rest: Tensor,  # [N, K - 1, 3]
        depths: Tensor,  # [N]
        camera: Camera,
    ) -> Tensor:  # [N, 3]
        ctx.eye = tuple(camera.centre.tolist())
        colours, sh_rest = torch.zeros(len(means), 3), sh_rest.contiguous()
        shading.shade(*_arrays(means, sh_dc, sh_rest, depths), ctx.eye, colours.numpy())
        ctx.save_for_backward(means, sh_rest, depths, colours)
        return colours

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        means, sh_rest, depths, colours = ctx.saved_tensors
        v_colours = v_outputs[0] * (colours > 0)
        v_means, v_sh_rest = _zeros_like(means, sh_rest)
        gradients = _arrays(v_colours, v_means, v_sh_rest)
        shading.shade_backward(*_arrays(means, sh_rest, depths), ctx.eye, *gradients)
        return v_means, SH_C0 * v_colours, v_sh_rest, None, None


class Composite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        ellipses: Tensor,  # [N, 9]
        depths: Tensor,  # [N]
        boxes: Tensor,  # [N, 4]
        camera: Camera,
        banded: bool,  # has no gradient
    ) -> Tensor:  # [4, H, W]
        columns, rows = -(-camera.width // TILE), -(-camera.height // TILE)
        # Positive floats sort as their bits do, and sorting keys is faster than an argsort.
        visible = np.flatnonzero(depths.numpy())
        keys = depths.numpy().view(np.int32)[visible].astype(np.int64) << 32 | visible
        order = np.sort(keys).astype(np.int32)
        starts, members = compositing.bin_ellipses(boxes.numpy(), order, columns, rows)
        ctx.bins = boxes.numpy(), starts, members, columns, numba.get_num_threads()
        canvas = torch.zeros(rows * columns, 4, TILE, TILE)
        compositing.composite(*_arrays(ellipses), *ctx.bins, banded, canvas.numpy())
        ctx.save_for_backward(ellipses, canvas)
        image = rearrange(canvas, "(rows columns) c h w -> c (rows h) (columns w)", rows=rows)
        return image[:, : camera.height, : camera.width].clone()

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (ellipses, canvas), (v_image,), members = ctx.saved_tensors, v_outputs, ctx.bins[2]
        v_image = F.pad(v_image, (0, -v_image.shape[2] % TILE, 0, -v_image.shape[1] % TILE))
        v_canvas = rearrange(
            v_image, "c (rows h) (columns w) -> (rows columns) c h w", h=TILE, w=TILE
        )
        v_pairs, v_ellipses = torch.zeros(len(members), 9), torch.zeros(ellipses.shape)
        gradients = _arrays(v_canvas, (canvas * v_canvas).sum(1), v_pairs)
        compositing.composite_backward(*_arrays(ellipses), *ctx.bins, *gradients)
        compositing.sum_pairs(members, *_arrays(v_pairs, v_ellipses))
        return v_ellipses, None, None, None, None


class CpuRasteriser:
    name = "Numba"
    device = torch.device("cpu")

    def __call__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        colours: Tensor | None = None,  # [N, 3]
    ) -> Rendering:
        return _draw(gaussians, camera, colours, banded=False)


@torch.no_grad()
def surface_depth(gaussians: Gaussians, camera: Camera) -> Tensor:  # [H, W], 0 where none is seen
    """A trimmed mean of each pixel's depths, near their median.

    The plain mean, which is all that gsplat gives, is pulled far off by faint haze in front of a
    surface and by whatever shows through it.
    """
    depths = camera.project(gaussians.means)[1]
    rendering = _draw(gaussians, camera, depths[:, None].expand(-1, 3), banded=True)
    absorbed, (low, high) = rendering.alpha[0], compositing.SURFACE_BAND
    return torch.where(absorbed > (high - low) / 2, rendering.image[0] / absorbed, 0)


def _draw(g: Gaussians, camera: Camera, colours: Any, banded: bool) -> Rendering:
    opacities = g.opacity_logits.sigmoid()
    projected: Any = Project.apply(g.means, g.quats, g.log_scales.exp(), opacities, camera)
    means2d, conics, depths, boxes = projected
    if colours is None:
        colours = Shade.apply(g.means, g.sh_dc, g.sh_rest, depths, camera)
    ellipses = torch.cat([means2d, conics, opacities[:, None], colours], dim=1)
    canvas: Any = Composite.apply(ellipses, depths, boxes, camera, banded)
    return Rendering(canvas[:3], canvas[3:], means2d, depths > 0)
