"""The practice editor as ComfyUI's MODEL, CLIP and VAE."""

from typing import Any

import comfy.model_management as memory
import torch
from comfy import latent_formats, model_base, supported_models_base
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn

from ...mvedit_core.editors.practice.editor import PracticeEditor, encode_instruction, load_networks
from ...mvedit_core.editors.practice.networks import FACTOR, LATENT_CHANNELS, betas
from .host import managed


class _LatentFormat(latent_formats.LatentFormat):
    latent_channels = LATENT_CHANNELS
    spacial_downscale_ratio = FACTOR


class _Config(supported_models_base.BASE):
    latent_format = _LatentFormat
    memory_usage_factor = 0.02


class PracticeModel(model_base.SD15_instructpix2pix):
    trained_size = PracticeEditor.size

    def __init__(self, denoiser: nn.Module) -> None:
        super().__init__(_Config({"disable_unet_model_creation": True}))
        self.diffusion_model = denoiser
        schedule: Any = self.model_sampling
        schedule._register_schedule(given_betas=betas())

    def get_dtype(self) -> torch.dtype:
        return torch.float32

    def _apply_model(
        self,
        x: Tensor,  # [B, 8, h, w]
        t: Tensor,  # [B] sigma
        c_concat: Any = None,  # [B, 8, h, w]
        c_crossattn: Any = None,  # [B, 1, 4]
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:  # [B, 8, h, w]
        return self.diffusion_model(x, t, c_concat.to(x), c_crossattn[:, 0].to(x))


class PracticeClip:
    def tokenize(self, text: str, **options: Any) -> Tensor:  # [4]
        return encode_instruction(text)

    def encode_from_tokens_scheduled(self, tokens: Tensor, **options: Any) -> list[list[Any]]:
        return [[tokens[None, None], {}]]


class PracticeVAE:
    latent_channels = LATENT_CHANNELS
    vae_dtype = torch.float32
    disable_offload = True  # its layers cannot be loaded one at a time

    def __init__(self, autoencoder: nn.Module) -> None:
        self.first_stage_model: Any = autoencoder
        self.patcher = managed(autoencoder)
        self.device = self.patcher.load_device

    def spacial_compression_encode(self) -> int:
        return FACTOR

    spacial_compression_decode = spacial_compression_encode

    def memory_used_decode(self, shape: torch.Size, dtype: torch.dtype) -> int:
        return 0  # too little to reserve

    def encode(self, pixels: Tensor) -> Tensor:  # [B, H, W, 3] -> [B, 8, H/4, W/4]
        height, width = (side - side % FACTOR for side in pixels.shape[1:3])
        images = 2 * pixels[:, :height, :width, :3].movedim(-1, 1) - 1
        return self._run(self.first_stage_model.encode, images)

    def decode(self, latents: Tensor) -> Tensor:  # [B, 8, h, w] -> [B, 4h, 4w, 3]
        images = self._run(self.first_stage_model.decode, latents)
        return ((images + 1) / 2).clamp(0, 1).movedim(1, -1)

    def _run(self, coder: Any, batch: Tensor) -> Tensor:  # [B, C, H, W]
        memory.load_models_gpu([self.patcher], force_full_load=True)
        return coder(batch.to(self.device, self.vae_dtype)).to(memory.intermediate_device())


def load_practice_editor() -> tuple[ModelPatcher, PracticeClip, PracticeVAE]:
    networks = load_networks()
    model = managed(PracticeModel(networks.denoiser))
    return model, PracticeClip(), PracticeVAE(networks.autoencoder)
