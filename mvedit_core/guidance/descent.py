"""Gradient descent on a latent: the finished one, or the seed of a one-step model (section 3.3)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..host import gradients
from ..runtime.progress import Progress
from .loss import Loss
from .sampling import VAE, Denoiser, Guide

_FIRST_LEARNING_RATE = 0.04  # of the latent's spread
_FASTER, _SLOWER = 1.4, 0.4


def descend(
    start: Tensor,  # [1, C, h, w]
    picture_of: Callable[[Tensor], Tensor],  # -> [3, H, W], with gradients
    loss: Loss,
    steps: int,
    progress: Progress,
) -> Tensor:  # [1, C, h, w]
    """Adam, whose rate grows while the loss falls. So no model needs a rate of its own.

    The result is the best latent that was tried, and never worse than the start.
    """
    with gradients():
        best, lowest = start.detach().clone(), math.inf
        latent = best.clone().requires_grad_()
        adam = torch.optim.Adam(
            [latent], _FIRST_LEARNING_RATE * float(best.std()), betas=(0.7, 0.99)
        )
        for left in range(steps, -1, -1):  # the last only judges the step before it
            progress.poll()
            value, v_picture = loss(picture := picture_of(latent))
            adam.param_groups[0]["lr"] *= _FASTER if value < lowest else _SLOWER
            if value < lowest:
                best, lowest = latent.detach().clone(), value
                if left:  # scaling keeps half-precision backward passes from underflowing
                    (latent.grad,) = torch.autograd.grad(
                        picture, latent, v_picture * best[0, 0].numel()
                    )
            else:
                latent.data.copy_(best)
                adam.state.clear()
            adam.step()
    return best


def optimised_seed(loss: Loss, vae: VAE, steps: int, progress: Progress) -> Guide:
    def guide(denoiser: Denoiser) -> Denoiser:
        def guided(x: Tensor, sigma: float) -> Tensor:
            seed = descend(x, lambda x: vae.decode(denoiser(x, sigma)), loss, steps, progress)
            return denoiser(seed, sigma)

        return guided

    return guide
