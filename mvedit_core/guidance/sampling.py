"""The seam between guidance and whatever runs the diffusion model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Tensor

from ..capture.views import View
from ..imaging.placement import Placement

# (x [B, C, h, w], sigma) -> denoised, where x = latent + sigma * noise. It is differentiable
# when x requires a gradient.
Denoiser = Callable[[Tensor, float], Tensor]
# Guidance is this, and nothing else.
Guide = Callable[[Denoiser], Denoiser]


class VAE(Protocol):
    """Between images and the latents that the sampler works on."""

    @property
    def multiple(self) -> int:
        """What an image's sides must divide by."""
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
    def vae(self) -> VAE: ...

    @property
    def size(self) -> int:
        """The side of the images that the model was trained on."""
        ...

    @property
    def model_key(self) -> str | None:
        """A digest of the weights, the instruction and the settings. None if any is not known."""
        ...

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


@dataclass(frozen=True)
class Setup:
    """How one view meets the model."""

    sampler: Sampler
    placement: Placement  # of the model's canvas, on the view
    may_shift: bool = False  # the result must be aligned with the photo again
    seed_only: bool = False  # the VAE cannot encode a target, so only the seed can be guided


@runtime_checkable
class PerView(Protocol):
    """A model whose conditioning, or whose VAE, is made for each view."""

    def key(self, view: View) -> str | None:
        """A digest of what was made for the view. None if it is left to follow the others."""
        ...

    def setup(self, view: View) -> Setup: ...


Editor = Sampler | PerView


def first_step(steps: int, fraction: float) -> int:
    return min(int(steps * fraction), steps - 1)
