"""A tiny scene, on which a rasteriser must give what the CPU kernels do."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from ...capture.camera import Camera, look_at
from ...host import gradients
from ...runtime.cache import Tensors
from ...runtime.memory import is_out_of_memory
from ..gaussians import Gaussians
from .interface import Rasteriser

if TYPE_CHECKING:
    from .kernels.autograd import KernelRasteriser

# The CPU kernels' results, so that a machine with a GPU need not compile those kernels.
EXPECTED = Path(__file__).with_name("probe.safetensors")


def probe_rendering(rasteriser: Rasteriser) -> Tensors:
    """The scene's image, and the gradient of each parameter.

    Most of its Gaussians are faint, so that a tile has more than one batch of them to show.
    """
    random = np.random.RandomState(0)  # whose numbers are the same in every version

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(random.randn(*shape)).float()

    parts = [normal(160, *shape) / 2 for shape in ((3,), (3,), (4,), (), (3,), (15, 3))]
    parts[1] -= 1
    parts[3][8:] -= 3
    scene = Gaussians(*(part.to(rasteriser.device).requires_grad_() for part in parts))
    pose = look_at(np.array([1.0, -1, -3]), np.zeros(3), np.array([0, -1.0, 0]))
    rendering = rasteriser(scene, Camera(19, 11, 14, 12, 9, 6, pose))
    canvas, parameters = torch.cat([rendering.image, rendering.alpha]), scene.tensors()
    v_scene = torch.autograd.grad(canvas, [*parameters.values()], normal(*canvas.shape).to(canvas))
    return {"canvas": canvas, **dict(zip(parameters, v_scene, strict=True))}


def probe_all(rasteriser: "KernelRasteriser") -> Tensors:
    """With the results of the kernels that only training uses: the loss and Adam."""
    from .kernels.adam import adam
    from .kernels.autograd import L1AndSsim

    noise = torch.from_numpy(np.random.RandomState(0).rand(2, 3, 7, 9)).float()
    image, target = (each.to(rasteriser.device, copy=True) for each in noise)
    loss: Any = L1AndSsim.apply(rasteriser.run, image.requires_grad_(), target, 0.5)
    (v_image,) = torch.autograd.grad(loss, image)
    values, moments, active = torch.zeros_like(target[0]), target[:2], target[2, :, 0] > 0.5
    rasteriser.run(adam, values, target[2], moments, active, 1.0, 0.6, 0.8, 0.1, grid=(7, 9))
    training = {"loss": loss, "v_image": v_image, "values": values, "moments": moments}
    return probe_rendering(rasteriser) | training


def why_not(make: Callable[[], Any], probe: Callable[[Any], Tensors] = probe_all) -> str | None:
    """None if it passes. gsplat imports without complaint where it cannot run."""
    try:
        with gradients():
            found = {name: value.detach().cpu() for name, value in probe(make()).items()}
    except Exception as error:  # a missing compiler or library shows up as anything at all
        if is_out_of_memory(error):  # which says nothing about the rasteriser
            raise
        return f"{type(error).__name__}: {str(error)[:200]}"
    expected = load_file(EXPECTED)
    agree = all((x - expected[n]).norm() <= 0.02 * expected[n].norm() for n, x in found.items())
    return None if agree else "its test image or gradients differ from the CPU's"
