"""Running the practice editor."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from ...errors import MVEditError
from ...host import Host, gradients
from ...runtime.digests import digest
from .networks import FACTOR, INSTRUCTIONS, Autoencoder, PracticeNetworks, betas

NAME = "practice"
WEIGHTS = Path(__file__).with_name("weights.safetensors")


def load_networks() -> PracticeNetworks:
    with gradients():
        with torch.device("meta"):
            networks = PracticeNetworks()
        networks.load_state_dict(load_file(WEIGHTS), assign=True)
        return networks.requires_grad_(False).eval()


def encode_instruction(prompt: str) -> Tensor:  # [4] one-hot; zeros for the empty prompt
    """Case, spacing and punctuation do not matter. The words do."""
    words = " ".join(re.findall(r"\w+", prompt.lower()))
    if words not in INSTRUCTIONS and prompt.strip():
        known = ", ".join(f'"{instruction}"' for instruction in INSTRUCTIONS)
        raise MVEditError(
            f'The practice editor does not know "{prompt}". It knows {known}. '
            "For your own instructions, use InstructPix2Pix."
        )
    return torch.tensor([float(words == instruction) for instruction in INSTRUCTIONS])


class PracticeVAE:
    multiple = FACTOR

    def __init__(self, autoencoder: Autoencoder, device: torch.device) -> None:
        self.autoencoder, self.device = autoencoder, device

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, 8, h, w]
        return self.autoencoder.encode(2 * image[None].to(self.device) - 1)

    def decode(self, latent: Tensor) -> Tensor:  # [1, 8, h, w] -> [3, H, W]
        return (self.autoencoder.decode(latent)[0] + 1) / 2

    def draft_decoder(self, latent: Tensor) -> Callable[[Tensor], Tensor]:  # [1, 8, h, w]
        return self.decode


class PracticeEditor:
    size = 256

    def __init__(self, prompt: str, host: Host) -> None:
        prompts = (prompt, "", "")
        self.text = torch.stack([encode_instruction(text) for text in prompts]).to(host.device)
        from diffusers import EulerAncestralDiscreteScheduler

        networks = load_networks().to(host.device)
        self.denoiser, self.vae = (
            networks.denoiser,
            PracticeVAE(networks.autoencoder, host.device),
        )
        self.scheduler = EulerAncestralDiscreteScheduler(trained_betas=betas().tolist())

    @property
    def key(self) -> str:
        return digest(self.text, *self.denoiser.parameters(), *self.vae.autoencoder.parameters())

    def condition(self, image: Tensor) -> Tensor:  # [3, H, W] -> [1, 8, h, w]
        return self.vae.encode(image)

    def predict(
        self,
        x: Tensor,  # [B, 8, h, w]
        sigma: float,
        timestep: Tensor,  # []
        sources: Tensor,  # [B, 8, h, w]
        rows: list[int],
    ) -> Tensor:  # [B, 8, h, w]
        return self.denoiser(x, x.new_full((len(x),), sigma), sources, self.text[rows])
