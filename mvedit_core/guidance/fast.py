"""Guidance in closed form."""

from torch import Tensor

from ..imaging.operations import area_resize
from .sampling import Denoiser, Guide


def pull_toward(latent: Tensor, confidence: Tensor) -> Guide:  # [B, ..., h, w], [B, 1, H, W]
    """Backward guidance for a loss that is a weighted squared distance to `latent`.

    The correction d that minimises (1 - w) |d|^2 + w |denoised + d - latent|^2 is
    w (latent - denoised), so it takes no gradient and no decoding.
    """
    weight = area_resize(confidence, latent.shape[-1], latent.shape[-2])
    weight = weight.view(len(weight), *[1] * (latent.ndim - 3), *latent.shape[-2:])

    def guide(denoiser: Denoiser) -> Denoiser:
        def guided(x: Tensor, sigma: float) -> Tensor:
            denoised = denoiser(x, sigma)
            return denoised.lerp(latent.to(denoised), weight.to(denoised))

        return guided

    return guide
