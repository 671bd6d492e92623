"""The library's sampling loop: diffusers' Euler ancestral, with three-way guidance."""

from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from ..guidance.sampling import VAE, Guide, first_step
from ..runtime.digests import digest
from .three_way import SamplerSettings

if TYPE_CHECKING:
    from diffusers import EulerAncestralDiscreteScheduler

_ONE_STEP = {"timestep_spacing": "trailing", "_use_default_values": []}


class InstructionEditor(Protocol):
    """A model that is conditioned as InstructPix2Pix is, with its instruction already given."""

    @property
    def vae(self) -> VAE: ...

    @property
    def size(self) -> int: ...

    @property
    def scheduler(self) -> "EulerAncestralDiscreteScheduler": ...

    @property
    def key(self) -> str:
        """A digest of the weights and the instruction."""
        ...

    def condition(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w]
        ...

    def predict(
        self,
        x: Tensor,  # [B, C, h, w]
        sigma: float,
        timestep: Tensor,  # []
        sources: Tensor,  # [B, C, h, w]
        rows: list[int],  # for each, which of the three conditions; only 0 has the instruction
    ) -> Tensor:  # [B, C, h, w] denoised
        ...


class DiffusersSampler:
    def __init__(self, editor: InstructionEditor, settings: SamplerSettings) -> None:
        self.editor, self.settings = editor, settings
        self.vae, self.size = editor.vae, editor.size

    @property
    def model_key(self) -> str:
        config = dict(self.editor.scheduler.config)
        config.pop("_use_default_values", None)  # a list in no fixed order
        return digest(self.editor.key, sorted(config.items()), self.settings)

    def sigma_at(self, timestep: int) -> float:
        kept = self.editor.scheduler.alphas_cumprod[timestep]
        return float((1 / kept - 1).sqrt())

    @torch.no_grad()
    def sample(
        self,
        images: Tensor,  # [B, 3, H, W]
        seeds: list[int],
        guide: Guide,
        start: Tensor | None = None,  # [B, C, h, w]
        fraction: float = 0.0,
        batched: bool = True,
    ) -> Tensor:  # [B, C, h, w]
        scheduler: Any = self.editor.scheduler
        if self.settings.steps == 1:  # any other spacing would put that step at no noise
            scheduler = scheduler.from_config(dict(scheduler.config) | _ONE_STEP)
        source = torch.cat([self.editor.condition(image) for image in images])
        first = first_step(self.settings.steps, fraction)
        scheduler.set_timesteps(self.settings.steps)
        scheduler.set_begin_index(first)
        scheduler.is_scale_input_called = True  # the editor scales its own input

        def denoiser(x: Tensor, sigma: float) -> Tensor:
            timestep = scheduler.timesteps[(scheduler.sigmas[:-1] - sigma).abs().argmin()]
            sources, predictions = torch.stack([source, source, torch.zeros_like(source)]), []
            for part in [[0, 1, 2]] if batched else [[0], [1], [2]]:
                rows, noisy = [row for row in part for _ in x], x.repeat(len(part), 1, 1, 1)
                given = sources[part].flatten(0, 1)
                predictions.append(self.editor.predict(noisy, sigma, timestep, given, rows))
            return self.settings.combine(torch.cat(predictions))

        guided = guide(denoiser)
        generator: Any = [torch.Generator().manual_seed(seed) for seed in seeds]
        noise = torch.stack([torch.randn(source.shape[1:], generator=g) for g in generator]).to(
            source.device
        )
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
