"""The library's sampling loop: diffusers' Euler ancestral, with three-way guidance."""

from typing import TYPE_CHECKING, Protocol

import torch
from torch import Tensor

from ..guidance.sampling import Codec, Guide, first_step
from .three_way import SamplerSettings

if TYPE_CHECKING:
    from diffusers import EulerAncestralDiscreteScheduler


class InstructionEditor(Protocol):
    """A model that is conditioned as InstructPix2Pix is, with its instruction already given."""

    @property
    def codec(self) -> Codec: ...

    @property
    def scheduler(self) -> "EulerAncestralDiscreteScheduler": ...

    def condition(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w]
        ...

    def predict(
        self,
        x: Tensor,  # [B, C, h, w]
        sigma: float,
        timestep: Tensor,  # []
        sources: Tensor,  # [B, C, h, w]
        rows: list[int],  # B of the three conditions; only 0 has the instruction
    ) -> Tensor:  # [B, C, h, w] denoised
        ...


class DiffusersSampler:
    def __init__(self, editor: InstructionEditor, settings: SamplerSettings) -> None:
        self.editor, self.settings, self.codec = editor, settings, editor.codec

    def sigma_at(self, timestep: int) -> float:
        kept = self.editor.scheduler.alphas_cumprod[timestep]
        return float((1 / kept - 1).sqrt())

    @torch.no_grad()
    def sample(
        self,
        image: Tensor,  # [3, H, W]
        seed: int,
        guide: Guide,
        start: Tensor | None = None,  # [1, C, h, w]
        fraction: float = 0.0,
        batched: bool = True,
    ) -> Tensor:  # [1, C, h, w]
        scheduler, source = self.editor.scheduler, self.editor.condition(image)
        first = first_step(self.settings.steps, fraction)
        scheduler.set_timesteps(self.settings.steps)
        scheduler.set_begin_index(first)
        scheduler.is_scale_input_called = True  # the editor scales its own input

        def denoiser(x: Tensor, sigma: float) -> Tensor:
            timestep = scheduler.timesteps[(scheduler.sigmas[:-1] - sigma).abs().argmin()]
            sources = torch.cat([source, source, torch.zeros_like(source)])
            predictions = [
                self.editor.predict(
                    x.repeat(len(rows), 1, 1, 1), sigma, timestep, sources[rows], rows
                )
                for rows in ([[0, 1, 2]] if batched else [[0], [1], [2]])
            ]
            return self.settings.combine(torch.cat(predictions))

        guided, generator = guide(denoiser), torch.Generator().manual_seed(seed)
        noise = torch.randn(source.shape, generator=generator).to(source.device)
        x = (
            noise * scheduler.init_noise_sigma
            if start is None
            else start + noise * scheduler.sigmas[first]
        )
        for timestep, sigma in zip(
            scheduler.timesteps[first:], scheduler.sigmas[first:-1].tolist(), strict=True
        ):
            epsilon = (x - guided(x, sigma)) / sigma
            x = scheduler.step(epsilon, timestep, x, generator, return_dict=False)[0]
        return x
