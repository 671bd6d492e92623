"""The library's VAE, on ComfyUI's VAE."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import folder_paths
from comfy.taesd.taesd import TAESD
from torch import Tensor

from ...mvedit_core.errors import MVEditError
from .autograd import OwnCopies
from .host import load_model
from .naming import key_of


class ComfyVAE:
    def __init__(self, vae: Any, model: Any) -> None:
        self.vae, self.format = vae, model.get_model_object("latent_format")
        if vae.latent_channels != self.format.latent_channels:
            raise MVEditError("This VAE does not fit the model. Load the model's own VAE.")
        self.multiple = vae.spacial_compression_encode()

    @property
    def key(self) -> str | None:
        """Of the biases, which are few, and differ between any two VAEs."""
        return key_of([x for x in self.vae.first_stage_model.parameters() if x.ndim == 1])

    def raw_latent(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w], as in a LATENT
        return self.vae.encode(image[None].movedim(1, -1))

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, C, h, w]
        return self.format.process_in(self.raw_latent(image).float())

    def picture(self, raw: Tensor) -> Tensor:  # [1, C, ..., h, w], as in a LATENT -> [3, H, W]
        return self.vae.decode(raw).flatten(0, -4)[0, ..., :3].movedim(-1, 0).float()

    def decode(self, latent: Tensor) -> Tensor:  # [1, C, h, w] -> [3, H, W]
        raw = self.format.process_out(latent)
        if not latent.requires_grad:
            return self.picture(raw)
        # VAE.decode would clamp, and would load models in the middle of sampling.
        with OwnCopies():
            image = self.vae.first_stage_model.decode(raw.to(self.vae.device, self.vae.vae_dtype))
        return (image[0].float() + 1) / 2

    def draft_decoder(self, latent: Tensor) -> Callable[[Tensor], Tensor]:  # [1, C, h, w]
        if self._taesd is None:
            return self._load_and_decode

        def decode(latent: Tensor) -> Tensor:
            with OwnCopies():
                return (self._taesd.decode(latent.to(self.vae.device))[0].float() + 1) / 2

        return decode

    def _load_and_decode(self, latent: Tensor) -> Tensor:  # [1, C, h, w] -> [3, H, W]
        """ComfyUI may have offloaded the VAE since its last use, to make room for LPIPS."""
        vae = self.vae
        working_bytes = vae.memory_used_decode(latent.shape, vae.vae_dtype)
        load_model(vae.patcher, working_bytes, vae.disable_offload)
        return self.decode(latent)

    @cached_property
    def _taesd(self) -> Any:
        """The one in models/vae_approx that ComfyUI would take for this model's previews."""
        prefix = f"{self.format.taesd_decoder_name}."
        for name in folder_paths.get_filename_list("vae_approx"):
            if name.startswith(prefix):
                path = folder_paths.get_full_path("vae_approx", name)
                return TAESD(None, path, self.format.latent_channels).to(self.vae.device)
        return None
