"""The paper's universal guidance (section 3.3), restated for x = latent + sigma * noise."""

import math

import torch
from torch import Tensor

from ..host import gradients
from .loss import Loss
from .sampling import VAE, Denoiser, Guide
from .settings import PaperSettings


def universal_guidance(
    loss: Loss,
    vae: VAE,
    settings: PaperSettings,
    below_sigma: float,
) -> Guide:
    def gradient(latent: Tensor, variable: Tensor) -> Tensor:  # [1, C, h, w] each
        """The loss's gradient by `variable`, times the cells, so that rates suit any size."""
        image = vae.decode(latent)
        # Scaling first keeps half-precision backward passes from underflowing.
        v_image = loss(image)[1] * latent[0, 0].numel()
        return torch.autograd.grad(image, variable, v_image)[0]

    def guide(denoiser: Denoiser) -> Denoiser:
        def guided(x: Tensor, sigma: float) -> Tensor:
            if sigma >= below_sigma:
                return denoiser(x, sigma)
            if settings.forward_weight:
                with gradients():
                    noisy = x.clone().requires_grad_()
                    denoised = denoiser(noisy, sigma)
                    # Equation 2: epsilon = (x - denoised) / sigma, and z_t = x / sqrt(1 + sigma^2).
                    scale = settings.forward_weight * sigma * math.sqrt(1 + sigma**2)
                    forward = -scale * gradient(denoised, noisy)
            else:
                denoised, forward = denoiser(x, sigma), 0.0
            with gradients():
                prediction = denoised.detach().clone()
                delta = torch.zeros_like(prediction, requires_grad=True)
                for _ in range(settings.backward_steps):
                    step = settings.backward_rate * gradient(prediction + delta, delta)
                    delta = (delta.detach() - step).requires_grad_()
            return prediction + forward + delta.detach()

        return guided

    return guide
