"""The library's sampler, on an InstructPix2Pix MODEL with its CLIP and VAE."""

from collections.abc import Callable
from typing import Any, Literal

import comfy.model_base
import comfy.samplers
import node_helpers
import torch
from comfy.k_diffusion.sampling import default_noise_sampler
from comfy_extras.nodes_custom_sampler import Guider_DualCFG
from torch import Tensor

from ...mvedit_core.editors.three_way import SamplerSettings, require_instruction
from ...mvedit_core.errors import MVEditError
from ...mvedit_core.guidance.sampling import Guide, first_step
from .guiding import install
from .naming import key_of, patcher_key
from .vae import ComfyVAE

Noise = Literal["ComfyUI", "command"]


class ComfySampler:
    """Equal to the stock graph of DualCFGGuider, euler_ancestral and the "normal" schedule."""

    def __init__(
        self,
        model: Any,
        clip: Any,
        vae: Any,
        prompt: str,
        settings: SamplerSettings,
        decodes_while_sampling: bool,
        noise: Noise = "ComfyUI",
    ) -> None:
        require_instruction(prompt)
        if not isinstance(model.model, comfy.model_base.IP2P):
            raise MVEditError(
                f"The model is {type(model.model).__name__}, and not InstructPix2Pix. "
                "Load instruct-pix2pix-00-22000.safetensors, or use Edit Views (Any Model)."
            )
        self.size = getattr(model.model, "trained_size", 512)
        self.model, self.settings, self.noise = model.clone(), settings, noise
        if decodes_while_sampling:
            self.model.set_additional_models("mvedit", [vae.patcher])
        self.vae, self.clip, self.prompt = ComfyVAE(vae, model), clip, prompt
        self.schedule = model.get_model_object("model_sampling")
        self.text, self.no_text = (
            clip.encode_from_tokens_scheduled(clip.tokenize(text)) for text in (prompt, "")
        )

    @property
    def model_key(self) -> str | None:
        keys = (
            patcher_key(self.model),
            patcher_key(getattr(self.clip, "patcher", None)),
            self.vae.key,
        )
        if None in keys:
            return None
        text = (self.prompt, self.clip.layer_idx, self.clip.tokenizer_options)
        return key_of(keys, text, repr(self.settings), self.noise)

    def sigma_at(self, timestep: int) -> float:
        return float(self.schedule.sigmas[timestep])

    def sample(
        self,
        images: Tensor,  # [B, 3, H, W]
        seeds: list[int],
        guide: Guide,
        start: Tensor | None = None,  # [B, C, h, w]
        fraction: float = 0.0,
        batched: bool = True,
    ) -> Tensor:  # [B, C, h, w]
        install(self.model, guide, batched)
        source = torch.cat([self.vae.raw_latent(image) for image in images])
        both, image_only = (
            node_helpers.conditioning_set_values(text, {"concat_latent_image": source})
            for text in (self.text, self.no_text)
        )
        guider: Any = Guider_DualCFG(self.model)
        guider.set_conds(both, image_only, self.no_text)
        guider.set_cfg(self.settings.text_scale, self.settings.image_scale)
        sigmas = comfy.samplers.calculate_sigmas(self.schedule, "normal", self.settings.steps)
        first, later = self._noise(source[:1].shape, seeds)
        if self.noise == "command" and start is None:
            first *= sigmas[0] / (1 + sigmas[0] ** 2).sqrt()  # diffusers starts at sigma itself
        options = {"noise_sampler": later}
        latent = guider.sample(
            first,
            torch.zeros_like(source) if start is None else self.vae.format.process_out(start),
            comfy.samplers.ksampler("euler_ancestral", options),
            sigmas[first_step(self.settings.steps, fraction) :],
            disable_pbar=True,
            seed=seeds[0],
        )
        return self.vae.format.process_in(latent)

    def _noise(self, shape: torch.Size, seeds: list[int]) -> tuple[Tensor, Callable[..., Tensor]]:
        """The starting noise [B, C, h, w], and what draws the noise of each later step."""
        generators, device = (
            [torch.Generator().manual_seed(s) for s in seeds],
            self.model.load_device,
        )

        def draw(*levels: object) -> Tensor:
            return torch.cat([torch.randn(shape, generator=each) for each in generators])

        if self.noise == "command":
            return draw(), lambda *levels: draw().to(device)
        stock = [default_noise_sampler(torch.empty(shape, device=device), seed) for seed in seeds]
        return draw(), lambda *levels: torch.cat([each(*levels) for each in stock])
