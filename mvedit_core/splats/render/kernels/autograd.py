"""The kernels as differentiable torch functions, and the rasteriser made of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....capture.camera import Camera
from ...gaussians import Gaussians
from ...optim.ssim import RADIUS
from ..interface import Rendering
from . import photometric, projection
from .gaussians2d import SURFACE_BAND
from .projection import PackedCamera

Run = Callable[..., None]  # `KernelRasteriser.run`


def _zeros_like(tensors: list[Tensor]) -> list[Tensor]:
    """In one piece of memory, which takes one launch to clear."""
    sizes = [tensor.numel() for tensor in tensors]
    parts = tensors[0].new_zeros(sum(sizes)).split_with_sizes(sizes)
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


class Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        run: Run,
        camera: PackedCamera,
        shaded: bool,  # if not, `sh_dc` holds the colours themselves
        *parameters: Tensor,  # the fields of Gaussians
    ) -> tuple[Tensor, Tensor, Tensor]:  # gaussians2d [N, 9], depths [N], boxes [N, 4]
        ctx.run, ctx.camera, ctx.shaded = run, camera, shaded
        means, count = parameters[0], parameters[0].shape[0]
        gaussians2d, depths = means.new_empty(count, 9), means.new_empty(count)
        boxes = means.new_empty(count, 4, dtype=torch.int32)
        run(projection.project, *parameters, camera, shaded, gaussians2d, depths, boxes)
        # If only the given colours need a gradient, the rest may be a host's inference tensors,
        # which cannot be saved.
        ctx.only_colours = not shaded and not any(ctx.needs_input_grad[3:7])
        if not ctx.only_colours:
            ctx.save_for_backward(*parameters, gaussians2d)
        ctx.mark_non_differentiable(depths, boxes)
        ctx.set_materialize_grads(False)
        return gaussians2d, depths, boxes

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        v_gaussians2d = v_outputs[0]
        if ctx.only_colours:
            return *[None] * 7, v_gaussians2d[:, 6:].contiguous(), None
        *parameters, gaussians2d = ctx.saved_tensors
        means, log_scales, quats, _, _, sh_rest = parameters
        inputs = (means, log_scales, quats, sh_rest, gaussians2d, ctx.camera, ctx.shaded)
        v_parameters = _zeros_like(parameters)
        ctx.run(projection.project_backward, *inputs, v_gaussians2d, *v_parameters)
        return None, None, None, *v_parameters


class L1AndSsim(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        run: Run,
        render: Tensor,  # [C, H, W]
        target: Tensor,  # [C, H, W]; it gets no gradient
        ssim_weight: float,
    ) -> Tensor:  # []
        if render.shape != target.shape:  # a kernel would read past the smaller one's end
            raise ValueError(f"A render of {render.shape} has a target of {target.shape}.")
        channels, height, width = ctx.shape = render.shape
        rows, padded = ctx.grid = channels * height, width + 2 * RADIUS
        ctx.run, ctx.ssim_weight = run, ssim_weight
        images = render.reshape(rows, width), target.reshape(rows, width)
        moments = render.new_empty(rows, 4, padded)
        run(photometric.window_images, *images, height, moments, grid=ctx.grid)
        losses, partials = render.new_empty(rows, width), render.new_empty(rows, 3, width)
        arguments = (*images, moments, ssim_weight, losses, partials)
        run(photometric.pixel_losses, *arguments, grid=(rows, width))
        ctx.save_for_backward(*images, partials)
        return losses.mean()

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (render, target, partials), (rows, padded) = ctx.saved_tensors, ctx.grid
        windowed, v_render = render.new_empty(rows, 3, padded), render.new_empty(render.shape)
        ctx.run(photometric.window_partials, partials, ctx.shape[1], windowed, grid=ctx.grid)
        arguments = (render, target, windowed, ctx.ssim_weight, v_outputs[0].view(1), v_render)
        ctx.run(photometric.pixel_gradients, *arguments, grid=render.shape)
        return None, v_render.view(ctx.shape), None, None


class KernelRasteriser(ABC):
    name: str
    device: torch.device

    @abstractmethod
    def run(
        self, kernel: Callable[..., None], *arguments: Any, grid: tuple[int, int] | None = None
    ) -> None:
        """`grid` is the length of its `prange` loop and of its longest `across` loop.

        A kernel that only loops over the rows of its first argument needs none.
        """

    @abstractmethod
    def composite(
        self,
        gaussians2d: Tensor,  # [N, 9]
        depths: Tensor,  # [N], 0 for those out of view
        boxes: Tensor,  # [N, 4]
        camera: Camera,
        banded: bool,  # count only the light absorbed within SURFACE_BAND; has no gradient
    ) -> tuple[Tensor, Tensor]:  # premultiplied colour [3, H, W] and alpha [1, H, W]
        ...

    def __call__(
        self,
        gaussians: Gaussians,
        camera: Camera,
        colours: Tensor | None = None,  # [N, 3]
    ) -> Rendering:
        return self._draw(gaussians, camera, colours, banded=False)

    @torch.no_grad()
    def depth(self, gaussians: Gaussians, camera: Camera) -> Tensor:  # [H, W], 0 where none is seen
        """A trimmed mean of each pixel's depths, near their median.

        The plain mean, which is all that gsplat gives, is pulled far off by faint haze in front of
        a surface and by whatever shows through it.
        """
        depths = camera.project(gaussians.means)[1]
        rendering = self._draw(gaussians, camera, depths[:, None].expand(-1, 3), banded=True)
        absorbed, (low, high) = rendering.alpha[0], SURFACE_BAND
        return torch.where(absorbed > float(high - low) / 2, rendering.image[0] / absorbed, 0)

    def _draw(self, g: Gaussians, camera: Camera, colours: Any, banded: bool) -> Rendering:
        sh_dc = g.sh_dc if colours is None else colours
        parameters = (g.means, g.log_scales, g.quats, g.opacity_logits, sh_dc, g.sh_rest)
        view = projection.packed(camera)
        projected: Any = Project.apply(self.run, view, colours is None, *parameters)
        gaussians2d, depths, boxes = projected
        image, alpha = self.composite(gaussians2d, depths, boxes, camera, banded)
        return Rendering(image, alpha, gaussians2d, depths > 0)
