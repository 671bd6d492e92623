"""Optional descent on a finished latent, toward its target as LPIPS sees it."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..host import gradients
from ..perceptual import Perceptual
from ..progress import Progress

_RATE = 0.02  # of the latent's spread


def refined(
    latent: Tensor,  # [1, C, h, w]
    target: Tensor,  # [3, H, W]
    weight: Tensor,  # [1, H, W]
    decode: Callable[[Tensor], Tensor],
    perceptual: Perceptual,
    steps: int,
    progress: Progress,
) -> Tensor:  # [1, C, h, w]
    """The paper's loss, with one full-frame LPIPS in place of its patches."""
    with gradients():
        latent = latent.clone().requires_grad_()
        target, weight = (x.to(perceptual.device).clone() for x in (target, weight))
        distance = perceptual.to_target(target, weight)
        adam = torch.optim.Adam([latent], _RATE * float(latent.detach().std()))
        for _ in range(steps):
            progress.poll()
            image = decode(latent).to(target)
            loss = (weight * (image - target).abs()).sum(0).mean() + 2 * distance(image)
            # Scaling keeps half-precision backward passes from underflowing.
            (latent.grad,) = torch.autograd.grad(loss * latent[0, 0].numel(), latent)
            adam.step()
    return latent.detach()
