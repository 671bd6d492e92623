"""InstructPix2Pix (Brooks et al. 2023), from diffusers."""

import math
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import MVEditError
from ..host import Host
from ..weights import has_hash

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
        _require_intact(Path(folder), host)
        return Pipeline.from_pretrained(folder, **options).to(host.device, dtype)
    except (OSError, ValueError) as error:
        raise MVEditError(
            f"Could not load the model {model}: {str(error).splitlines()[0]} Download "
            f"https://huggingface.co/{DEFAULT_MODEL} into any folder and give that folder as the "
            'model, or try "practice", the tiny editor that is built in.'
        ) from error


def _require_intact(folder: Path, host: Host) -> None:
    """A download from Hugging Face links each weights file to one named by its published hash."""
    for path in folder.glob("*/*"):
        blob = path.resolve()
        if re.fullmatch("[0-9a-f]{64}", blob.name) and not has_hash(blob, blob.name, host):
            raise MVEditError(f"{path} is damaged. Delete {blob}, and it is downloaded again.")


class KLCodec:
    def __init__(self, vae: Any) -> None:
        self.vae, self.scale = vae.requires_grad_(False), vae.config.scaling_factor
        self.multiple = 2 ** (len(vae.config.block_out_channels) - 1)

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, 4, h, w]
        pixels = (2 * image[None] - 1).to(self.vae.device, self.vae.dtype)
        return self.vae.encode(pixels).latent_dist.mode().float() * self.scale

    def decode(self, latent: Tensor) -> Tensor:  # [1, 4, h, w] -> [3, H, W]
        return (self.vae.decode((latent / self.scale).to(self.vae.dtype)).sample[0].float() + 1) / 2


class InstructPix2Pix:
    def __init__(self, pipeline: Any, prompt: str) -> None:
        from diffusers import EulerAncestralDiscreteScheduler

        self.unet, self.codec = pipeline.unet.requires_grad_(False), KLCodec(pipeline.vae)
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
