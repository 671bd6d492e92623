"""The seam between guidance and whatever runs the diffusion model."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

# (x [B, C, h, w], sigma) -> denoised, where x = latent + sigma * noise. It is differentiable
# when x requires a gradient.
Denoiser = Callable[[Tensor, float], Tensor]
# Guidance is this, and nothing else.
Guide = Callable[[Denoiser], Denoiser]


class Codec(Protocol):
    """Between pictures and the latents that the sampler works on."""

    @property
    def multiple(self) -> int:
        """What a picture's sides must divide by."""
        ...

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w]
        ...

    def decode(self, latent: Tensor) -> Tensor:  # [1, C, h, w] -> [3, H, W]
        """Differentiable and unclamped when `latent` requires a gradient."""
        ...

    def draft_decoder(self, latent: Tensor) -> Callable[[Tensor], Tensor]:  # [1, C, h, w]
        """The cheapest differentiable decoder that is installed, ready for latents like this."""
        ...


class Sampler(Protocol):
    """An edit model with its instruction and its sampling loop."""

    @property
    def codec(self) -> Codec: ...

    def sigma_at(self, timestep: int) -> float:
        """The noise level at one of the model's 1,000 training timesteps; 0 is nearly clean."""
        ...

    def sample(
        self,
        images: Tensor,  # [B, 3, H, W], the views to edit
        seeds: list[int],  # a view's noise depends on its own alone
        guide: Guide,
        start: Tensor | None = None,  # [B, C, h, w] clean latent to noise; None for pure noise
        fraction: float = 0.0,  # share of the steps to skip
        batched: bool = True,  # False runs the model's conditions one by one, in less memory
    ) -> Tensor:  # [B, C, h, w]
        ...


def first_step(steps: int, fraction: float) -> int:
    return min(int(steps * fraction), steps - 1)
