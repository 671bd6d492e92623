"""The practice editor's two networks: an autoencoder and an instruction-conditioned denoiser."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

INSTRUCTIONS = ("make it snowy", "cover it in moss", "make it autumn", "splash it with paint")
LATENT_CHANNELS = 8
FACTOR = 4
SIGMA_MIN, SIGMA_MAX = 0.02, 60.0
SIGMA_CHANGE = 0.4  # spread of edited latent minus source latent: EDM's sigma_data


def betas() -> Tensor:  # [1000]
    """A DDPM schedule whose noise levels are log-uniform, in the form that hosts take."""
    sigmas = torch.logspace(math.log10(SIGMA_MIN), math.log10(SIGMA_MAX), 1000, dtype=torch.float64)
    kept = 1 / (1 + sigmas**2)
    return 1 - kept / F.pad(kept[:-1], (1, 0), value=1.0)


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def _zeroed(layer: nn.Conv2d) -> nn.Conv2d:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class _Coder(nn.Module):
    """A linear map of each cell, plus a convolutional correction."""

    def __init__(self, inputs: int, outputs: int, depth: int, width: int = 48) -> None:
        super().__init__()
        self.linear = nn.Conv2d(inputs, outputs, 1)
        self.first = nn.Conv2d(inputs, width, 1)
        self.layers = nn.ModuleList(_conv(width, width) for _ in range(depth))
        self.last = _zeroed(nn.Conv2d(width, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:  # [B, inputs, h, w] -> [B, outputs, h, w]
        x = x.contiguous(memory_format=torch.channels_last)
        hidden = self.first(x)
        for layer in self.layers:
            hidden = hidden + layer(F.silu(hidden))
        return self.linear(x) + self.last(F.silu(hidden))


class Autoencoder(nn.Module):
    """Images in [-1, 1] to latents a quarter of their size, and back."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = _Coder(3 * FACTOR**2, LATENT_CHANNELS, depth=2)
        self.decoder = _Coder(LATENT_CHANNELS, 3 * FACTOR**2, depth=3)

    def encode(self, images: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, 8, H/4, W/4]
        return self.encoder(F.pixel_unshuffle(images, FACTOR)).contiguous()

    def decode(self, latents: Tensor) -> Tensor:  # [B, 8, h, w] -> [B, 3, 4h, 4w]
        return F.pixel_shuffle(self.decoder(latents), FACTOR).contiguous()


class _Block(nn.Module):
    def __init__(self, width: int, context: int, kernel: int = 3) -> None:
        super().__init__()
        self.modulation = nn.Linear(context, 2 * width)
        self.first = _conv(width, width)
        self.second = _zeroed(nn.Conv2d(width, width, kernel, padding=kernel // 2))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:  # [B, C, h, w], [B, context]
        scale, shift = self.modulation(context)[..., None, None].chunk(2, dim=1)
        return x + self.second(F.silu(torch.addcmul(shift, self.first(F.silu(x)), 1 + scale)))


class Denoiser(nn.Module):
    """A small U-Net that predicts the change from the source latent, with EDM preconditioning."""

    def __init__(self, widths: tuple[int, int, int] = (32, 48, 80), context: int = 128) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.context = nn.Sequential(
            nn.Linear(len(INSTRUCTIONS) + LATENT_CHANNELS + 14, context),
            nn.SiLU(),
            nn.Linear(context, context),
            nn.SiLU(),
        )
        self.first = nn.Conv2d(2 * LATENT_CHANNELS, fine, 1)
        self.fine_in, self.fine_out = _Block(fine, context, 1), _Block(fine, context, 1)
        self.middle_in, self.middle_out = _Block(middle, context, 1), _Block(middle, context, 1)
        self.coarse = nn.ModuleList(_Block(coarse, context) for _ in range(2))
        self.to_middle, self.to_coarse = _conv(fine, middle, 2), _conv(middle, coarse, 2)
        self.from_coarse, self.from_middle = (
            nn.Conv2d(coarse, middle, 1),
            nn.Conv2d(middle, fine, 1),
        )
        self.last = _zeroed(nn.Conv2d(fine, LATENT_CHANNELS, 1))
        self.passthrough = nn.Linear(context, LATENT_CHANNELS)

    def forward(
        self,
        x: Tensor,  # [B, 8, h, w] noisy latent
        sigma: Tensor,  # [B]
        source: Tensor,  # [B, 8, h, w], zeros for "no image"
        instruction: Tensor,  # [B, 4] one-hot, zeros for "no text"
        cells: Tensor | None = None,  # [B] size of the image that a training crop stands for
    ) -> Tensor:  # [B, 8, h, w] denoised
        change = x - source
        # The image's mean change settles its palette. Its noise shrinks with the image's size.
        mean_sigma = sigma / (x[0, 0].numel() if cells is None else cells) ** 0.5
        mean = change.mean((2, 3)) / (mean_sigma[:, None] ** 2 + 0.3**2).sqrt()
        levels = torch.stack([sigma.log() / 4, (mean_sigma.log() + 3) / 4], dim=1)
        waves = torch.cat([levels * k for k in (2, 4, 8)], dim=1)
        context = self.context(torch.cat([instruction, mean, levels, waves.sin(), waves.cos()], 1))

        sigma = sigma[:, None, None, None]
        c_in = (sigma**2 + SIGMA_CHANGE**2).rsqrt()
        inputs = torch.cat([change * c_in, source], 1).contiguous(memory_format=torch.channels_last)
        fine = self.fine_in(self.first(inputs), context)
        middle = self.middle_in(self.to_middle(fine), context)
        coarse = self.to_coarse(middle)
        for block in self.coarse:
            coarse = block(coarse, context)
        middle = self.middle_out(_add_enlarged(middle, self.from_coarse(coarse)), context)
        fine = self.fine_out(_add_enlarged(fine, self.from_middle(middle)), context)
        output = self.last(fine) + self.passthrough(context)[..., None, None] * change * c_in
        return source + SIGMA_CHANGE * c_in * (SIGMA_CHANGE * c_in * change + sigma * output)


def _add_enlarged(fine: Tensor, coarse: Tensor) -> Tensor:  # [B, C, h, w], [B, C, h/2, w/2]
    enlarged = F.interpolate(coarse, scale_factor=2, mode="bilinear")
    return fine + enlarged[..., : fine.shape[2], : fine.shape[3]]


class PracticeNetworks(nn.Module):
    """Everything that the weights file holds."""

    def __init__(self) -> None:
        super().__init__()
        self.autoencoder = Autoencoder()
        self.denoiser = Denoiser()
