"""The kernels as differentiable torch functions, and the rasteriser made of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....capture.camera import Camera
from ...gaussians import SH_C0, Gaussians
from ..interface import Rendering
from . import projection, shading
from .gaussians2d import SURFACE_BAND

Run = Callable[..., None]


def _zeros_like(*tensors: Tensor) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in tensors]


class Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,  # [N, 3]
        quats: Tensor,  # [N, 4]
        scales: Tensor,  # [N, 3]
        opacities: Tensor,  # [N]; they only size the boxes
        camera: Tensor,  # [6, 4]
        run: Run,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # means2d [N, 2], conics [N, 3], [N], [N, 4]
        ctx.run, n = run, len(means)
        means2d, conics, depths = means.new_zeros(n, 2), means.new_zeros(n, 3), means.new_zeros(n)
        boxes = means.new_zeros(n, 4, dtype=torch.int32)
        outputs = (means2d, conics, depths, boxes)
        run(projection.project, means, quats, scales, opacities, camera, *outputs)
        ctx.save_for_backward(means, quats, scales, conics, depths, camera)
        ctx.mark_non_differentiable(depths, boxes)
        return outputs

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        v_inputs = _zeros_like(*ctx.saved_tensors[:3])
        ctx.run(projection.project_backward, *ctx.saved_tensors, *v_outputs[:2], *v_inputs)
        return *v_inputs, None, None, None


class Shade(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,  # [N, 3]
        sh_dc: Tensor,  # [N, 3]
        sh_rest: Tensor,  # [N, K - 1, 3]
        depths: Tensor,  # [N]
        camera: Tensor,  # [6, 4]
        run: Run,
    ) -> Tensor:  # [N, 3]
        ctx.run, colours, sh_rest = run, means.new_zeros(means.shape), sh_rest.contiguous()
        run(shading.shade, means, sh_dc, sh_rest, depths, camera, colours)
        ctx.save_for_backward(means, sh_rest, depths, camera, colours)
        return colours

    @staticmethod
    def backward(ctx: Any, *v_outputs: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, colours = ctx.saved_tensors
        v_colours, v_means, v_sh_rest = v_outputs[0] * (colours > 0), None, None
        if ctx.needs_input_grad[0] or ctx.needs_input_grad[2]:
            v_means, v_sh_rest = _zeros_like(*inputs[:2])
            ctx.run(shading.shade_backward, *inputs, v_colours, v_means, v_sh_rest)
        return v_means, SH_C0 * v_colours, v_sh_rest, None, None, None


class KernelRasteriser(ABC):
    name: str
    device: torch.device

    @abstractmethod
    def run(self, function: Callable[..., None], *tensors: Tensor) -> None:
        """Run a kernel whose `prange` loop is over the rows of the first tensor."""

    @abstractmethod
    def composite(
        self,
        gaussians2d: Tensor,  # [N, 9]
        depths: Tensor,  # [N], 0 for those out of view
        boxes: Tensor,  # [N, 4]
        camera: Camera,
        banded: bool,  # count only the light absorbed within SURFACE_BAND; has no gradient
    ) -> Tensor:  # [4, H, W]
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
        view = torch.from_numpy(projection.packed(camera)).to(self.device)
        scales, opacities = g.log_scales.exp(), g.opacity_logits.sigmoid()
        projected: Any = Project.apply(g.means, g.quats, scales, opacities.detach(), view, self.run)
        means2d, conics, depths, boxes = projected
        if colours is None:
            colours = Shade.apply(g.means, g.sh_dc, g.sh_rest, depths, view, self.run)
        gaussians2d = torch.cat([means2d, conics, opacities[:, None], colours], dim=1)
        canvas = self.composite(gaussians2d, depths, boxes, camera, banded)
        return Rendering(canvas[:3], canvas[3:], means2d, depths > 0)
