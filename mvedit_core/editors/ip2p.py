"""InstructPix2Pix (Brooks et al. 2023), from diffusers."""

import math
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import MVEditError, parsing
from ..host import Host, gradients
from ..weights import require_intact

DEFAULT_MODEL = "timbrooks/instruct-pix2pix"


def load_pipeline(model: str, host: Host) -> Any:
    """From a diffusers folder, a single checkpoint file or a Hugging Face id."""
    from diffusers import StableDiffusionInstructPix2PixPipeline as Pipeline

    options: dict[str, Any] = {
        "cache_dir": host.weight_folders[0],
        "safety_checker": None,
        "feature_extractor": None,
        "requires_safety_checker": False,
    }
    dtype = torch.float16 if host.device.type == "cuda" else torch.float32
    try:
        if Path(model).is_file():
            return Pipeline.from_single_file(model, **options).to(host.device, dtype)
        folder = model if Path(model).is_dir() else Pipeline.download(model, **options)
        require_intact(Path(folder), host)
        return Pipeline.from_pretrained(folder, **options).to(host.device, dtype)
    except (OSError, ValueError) as error:
        raise MVEditError(
            f"Could not load the model {model}: {str(error).splitlines()[0]} Download "
            f"https://huggingface.co/{DEFAULT_MODEL} into any folder and give that folder as the "
            'model, or try "practice", the tiny editor that is built in.'
        ) from error


class KLCodec:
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

        with gradients(), parsing(self.taesd_folder):
            tiny: Any = AutoencoderTiny.from_pretrained(str(self.taesd_folder))
            return tiny.requires_grad_(False).to(self.vae.device)


class InstructPix2Pix:
    size = 512

    def __init__(self, pipeline: Any, prompt: str, taesd_folder: Path | None = None) -> None:
        from diffusers import EulerAncestralDiscreteScheduler

        self.unet, self.codec = (
            pipeline.unet.requires_grad_(False),
            KLCodec(pipeline.vae, taesd_folder),
        )
        if self.unet.config.in_channels != 2 * pipeline.vae.config.latent_channels:
            raise MVEditError(f"This model takes no source image. Use one like {DEFAULT_MODEL}.")
        self.scheduler: Any = EulerAncestralDiscreteScheduler.from_config(pipeline.scheduler.config)
        tokens = pipeline.tokenizer(
            [prompt, "", ""], padding="max_length", truncation=True, return_tensors="pt"
        )
        with torch.no_grad():
            self.text = pipeline.text_encoder(tokens.input_ids.to(self.unet.device))[0]

    def condition(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, 4, h, w]
        return self.codec.encode(image) / self.codec.scale  # the model was trained on it unscaled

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
