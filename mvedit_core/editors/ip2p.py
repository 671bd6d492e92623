"""InstructPix2Pix (Brooks et al. 2023), from diffusers."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import MVEditError
from ..host import Host, gradients
from ..runtime.digests import digest
from ..runtime.hub import HubModel, loading, stable_diffusion, variant_of
from ..runtime.libraries import import_library
from ..runtime.models import INSTRUCT_PIX2PIX, WITHOUT_AN_EDITOR

DEFAULT_MODEL = INSTRUCT_PIX2PIX.repository
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_CHECKPOINTS = (".safetensors", ".ckpt", ".pt", ".pth", ".bin")


def published_part(model: str) -> HubModel | None:
    """What must come from Hugging Face for a diffusers folder, a checkpoint file or an id."""
    if Path(model).is_dir():
        return None
    if Path(model).is_file():  # it holds the weights, but no settings and no tokenizer
        return replace(INSTRUCT_PIX2PIX, networks=())
    if model == DEFAULT_MODEL:
        return INSTRUCT_PIX2PIX
    if _HUB_ID.fullmatch(model) and not model.lower().endswith(_CHECKPOINTS):
        return stable_diffusion(model, model.replace("/", "--"), WITHOUT_AN_EDITOR)
    raise MVEditError(
        f'The model "{model}" was not found. Give "practice", "pix2pix-turbo", a diffusers folder, '
        f"a checkpoint file, or a Hugging Face id such as {DEFAULT_MODEL}."
    )


def load_pipeline(model: str, host: Host) -> Any:
    published = published_part(model)
    folder = published.fetch(host) if published else Path(model)
    pipeline = import_library("diffusers", host).StableDiffusionInstructPix2PixPipeline
    options = {"safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    advice = f"It must be a model like {INSTRUCT_PIX2PIX.url}."

    def load() -> Any:
        if Path(model).is_file():
            with loading(Path(model), advice):
                return pipeline.from_single_file(model, config=str(folder), **options)
        with loading(folder, advice):
            return pipeline.from_pretrained(folder, variant=variant_of(folder), **options)

    dtype = torch.float16 if host.device.type == "cuda" else torch.float32
    return host.progress.wait_for(load).to(host.device, dtype)


class DiffusersVAE:
    def __init__(self, vae: Any, taesd_folder: Path | None = None) -> None:
        self.taesd_folder = taesd_folder
        self.vae, self.scale = vae.requires_grad_(False), vae.config.scaling_factor
        self.multiple = 2 ** (len(vae.config.block_out_channels) - 1)

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, 4, h, w]
        pixels = (2 * image[None] - 1).to(self.vae.device, self.vae.dtype)
        return self.vae.encode(pixels).latent_dist.mode().float() * self.scale

    def decode(self, latent: Tensor) -> Tensor:  # [1, 4, h, w] -> [3, H, W]
        return (self.vae.decode((latent / self.scale).to(self.vae.dtype)).sample[0].float() + 1) / 2

    def draft_decoder(self, latent: Tensor) -> Callable[[Tensor], Tensor]:  # [1, 4, h, w]
        if self.taesd_folder is None:
            return self.decode
        return lambda latent: (self._taesd.decode(latent).sample[0] + 1) / 2

    @cached_property
    def _taesd(self) -> Any:
        from diffusers import AutoencoderTiny

        with gradients(), loading(Path(str(self.taesd_folder))):
            tiny: Any = AutoencoderTiny.from_pretrained(str(self.taesd_folder))
            return tiny.requires_grad_(False).to(self.vae.device)


class InstructPix2Pix:
    size = 512

    def __init__(self, pipeline: Any, prompt: str, taesd_folder: Path | None = None) -> None:
        from diffusers import EulerAncestralDiscreteScheduler

        self.unet, self.vae = (
            pipeline.unet.requires_grad_(False),
            DiffusersVAE(pipeline.vae, taesd_folder),
        )
        if self.unet.config.in_channels != 2 * pipeline.vae.config.latent_channels:
            raise MVEditError(
                f"This model cannot edit an input image. Use one like {DEFAULT_MODEL}."
            )
        self.scheduler: Any = EulerAncestralDiscreteScheduler.from_config(pipeline.scheduler.config)
        tokens = pipeline.tokenizer(
            [prompt, "", ""], padding="max_length", truncation=True, return_tensors="pt"
        )
        self._text_key = digest(tokens.input_ids, *pipeline.text_encoder.parameters())
        with torch.no_grad():
            self.text = pipeline.text_encoder(tokens.input_ids.to(self.unet.device))[0]

    @property
    def key(self) -> str:
        return digest(self._text_key, *self.unet.parameters(), *self.vae.vae.parameters())

    def condition(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, 4, h, w]
        return self.vae.encode(image) / self.vae.scale  # the model was trained on it unscaled

    def predict(
        self,
        x: Tensor,  # [B, 4, h, w]
        sigma: float,
        timestep: Tensor,  # []
        sources: Tensor,  # [B, 4, h, w]
        rows: list[int],
    ) -> Tensor:  # [B, 4, h, w]
        inputs = torch.cat([x / math.sqrt(1 + sigma**2), sources], dim=1).to(self.unet.dtype)
        return x - sigma * self.unet(inputs, timestep.to(x.device), self.text[rows]).sample.float()
