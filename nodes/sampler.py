"""The library's sampler and codec, on ComfyUI's MODEL, CLIP and VAE."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import comfy.model_base
import comfy.samplers
import folder_paths
import node_helpers
import torch
from comfy.k_diffusion.sampling import default_noise_sampler
from comfy.patcher_extension import WrappersMP
from comfy.taesd.taesd import TAESD
from comfy_extras.nodes_custom_sampler import Guider_DualCFG
from torch import Tensor

from ..mvedit_core.editors.three_way import SamplerSettings, require_instruction
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.guidance.sampling import Guide, first_step
from .autograd import OwnCopies, with_plain_attention


class ComfyCodec:
    def __init__(self, vae: Any, latent_format: Any) -> None:
        self.vae, self.format = vae, latent_format
        self.multiple = vae.spacial_compression_encode()

    def raw_latent(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w], as in a LATENT
        return self.vae.encode(image[None].movedim(1, -1))

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w]
        return self.format.process_in(self.raw_latent(image).float())

    def decode(self, latent: Tensor) -> Tensor:  # [1, C, h, w] -> [3, H, W]
        raw = self.format.process_out(latent)
        if not latent.requires_grad:
            return self.vae.decode(raw)[0].movedim(-1, 0).float()
        # VAE.decode would clamp, and would load models in the middle of sampling.
        with OwnCopies():
            image = self.vae.first_stage_model.decode(raw.to(self.vae.device, self.vae.vae_dtype))
        return (image[0].float() + 1) / 2

    def draft_decoder(self, latent: Tensor) -> Callable[[Tensor], Tensor]:  # [1, C, h, w]
        if self._taesd is None:
            self.decode(latent)  # which has ComfyUI load the VAE
            return self.decode

        def decode(latent: Tensor) -> Tensor:
            with OwnCopies():
                return (self._taesd.decode(latent.to(self.vae.device))[0].float() + 1) / 2

        return decode

    @cached_property
    def _taesd(self) -> Any:
        """The one in models/vae_approx that ComfyUI would take for this model's previews."""
        prefix = f"{self.format.taesd_decoder_name}."
        for name in folder_paths.get_filename_list("vae_approx"):
            if name.startswith(prefix):
                path = folder_paths.get_full_path("vae_approx", name)
                return TAESD(None, path, self.format.latent_channels).to(self.vae.device)
        return None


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
    ) -> None:
        require_instruction(prompt)
        latent_format = model.get_model_object("latent_format")
        if not isinstance(model.model, comfy.model_base.IP2P):
            raise MVEditError(
                f"The model is {type(model.model).__name__}, and not InstructPix2Pix. "
                "Load instruct-pix2pix-00-22000.safetensors, or use the practice editor."
            )
        if vae.latent_channels != latent_format.latent_channels:
            raise MVEditError("The VAE is not this model's. Take both from the same loader.")
        self.model, self.settings = model.clone(), settings
        if decodes_while_sampling:
            self.model.set_additional_models("mvedit", [vae.patcher])
        self.codec = ComfyCodec(vae, latent_format)
        self.schedule = model.get_model_object("model_sampling")
        self.text, self.no_text = (
            clip.encode_from_tokens_scheduled(clip.tokenize(text)) for text in (prompt, "")
        )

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
        def wrapper(executor: Any, x: Tensor, sigmas: Tensor, options: Any, *more: Any) -> Tensor:
            def denoiser(x: Tensor, sigma: float) -> Tensor:
                levels = x.new_full((len(x),), sigma)
                if not x.requires_grad:
                    return executor(x, levels, options, *more)
                with OwnCopies():
                    return executor(x, levels, with_plain_attention(options), *more)

            return guide(denoiser)(x, float(sigmas[0]))

        def split(executor: Any, model: Any, conds: list[Any], *more: Any) -> list[Tensor]:
            batches = [conds] if batched else [[cond] for cond in conds]
            return [result for batch in batches for result in executor(model, batch, *more)]

        for kind, ours in (
            (WrappersMP.PREDICT_NOISE, wrapper),
            (WrappersMP.CALC_COND_BATCH, split),
        ):
            self.model.remove_wrappers_with_key(kind, "mvedit")
            self.model.add_wrapper_with_key(kind, "mvedit", ours)
        source = torch.cat([self.codec.raw_latent(image) for image in images])
        both, image_only = (
            node_helpers.conditioning_set_values(text, {"concat_latent_image": source})
            for text in (self.text, self.no_text)
        )
        guider: Any = Guider_DualCFG(self.model)
        guider.set_conds(both, image_only, self.no_text)
        guider.set_cfg(self.settings.text_scale, self.settings.image_scale)
        sigmas = comfy.samplers.calculate_sigmas(self.schedule, "normal", self.settings.steps)
        one = torch.empty(source[:1].shape, device=self.model.load_device)
        noises = [default_noise_sampler(one, seed) for seed in seeds]
        options = {"noise_sampler": lambda *levels: torch.cat([noise(*levels) for noise in noises])}
        latent = guider.sample(
            torch.cat(
                [
                    torch.randn(one.shape, generator=torch.Generator().manual_seed(seed))
                    for seed in seeds
                ]
            ),
            torch.zeros_like(source) if start is None else self.codec.format.process_out(start),
            comfy.samplers.ksampler("euler_ancestral", options),
            sigmas[first_step(self.settings.steps, fraction) :],
            disable_pbar=True,
            seed=seeds[0],
        )
        return self.codec.format.process_in(latent)
