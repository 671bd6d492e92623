"""Trains the practice editor: `python -m tools.train_practice_editor OUT.safetensors`."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
import typer
from safetensors.torch import save_file
from torch import Tensor, nn
from tqdm import trange

from mvedit_core.editors.practice.networks import (
    FACTOR,
    INSTRUCTIONS,
    LATENT_CHANNELS,
    SIGMA_CHANGE,
    SIGMA_MAX,
    SIGMA_MIN,
    Autoencoder,
    Denoiser,
    PracticeNetworks,
)
from mvedit_core.editors.three_way import SamplerSettings
from tools.practice_examples import SIDE, Examples


def fit(module: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimiser = torch.optim.Adam(module.parameters(), rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 100, 1.5 * (1 - step / steps), 1)
    )
    average = 0.0
    for step in (bar := trange(steps, desc=type(module).__name__, mininterval=10)):
        value = loss()
        optimiser.zero_grad()
        value.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        average += (value.item() - average) / min(step + 1, 200)
        bar.set_postfix(loss=average, refresh=False)


def train_autoencoder(autoencoder: Autoencoder, examples: Examples, steps: int) -> None:
    """Starts from the principal components of 4x4 cells, which also pin the latents' scale."""
    pictures = examples.pictures(1024)
    edits = [
        examples.edit(part, k) for k, part in enumerate(pictures[:512].chunk(len(INSTRUCTIONS)))
    ]
    pool = torch.cat([*edits, pictures[512:]]) * 2 - 1
    cells = F.pixel_unshuffle(pool, FACTOR).movedim(1, -1).flatten(0, 2)
    basis = torch.linalg.eigh(cells.T @ cells).eigenvectors[:, -LATENT_CHANNELS:, None, None]
    to_latent = basis.transpose(0, 1) / 3
    for coder, weight in ((autoencoder.encoder, to_latent), (autoencoder.decoder, basis * 3)):
        coder.linear.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight))})

    def loss() -> Tensor:
        images = pool[torch.randint(len(pool), (4,))]
        latents = autoencoder.encode(images)
        decoded = autoencoder.decode(latents + 0.01 * torch.randn_like(latents))
        drift = F.mse_loss(latents, F.conv2d(F.pixel_unshuffle(images, FACTOR), to_latent))
        return F.l1_loss(decoded, images) + 0.2 * drift

    fit(autoencoder, loss, steps, 3e-3)


@torch.no_grad()
def encode_pairs(
    autoencoder: Autoencoder, examples: Examples, count: int
) -> tuple[Tensor, Tensor, Tensor]:  # sources and edits [N, 8, h, w], instructions [N, 4]
    sources, edits, instructions = [], [], []
    for batch in range(math.ceil(count / 16)):
        pictures, instruction = examples.pictures(16), batch % len(INSTRUCTIONS)
        sources.append(autoencoder.encode(pictures * 2 - 1))
        edits.append(autoencoder.encode(examples.edit(pictures, instruction) * 2 - 1))
        instructions.append(torch.eye(len(INSTRUCTIONS))[instruction].expand(16, -1))
    return torch.cat(sources), torch.cat(edits), torch.cat(instructions)


def denoising_loss(denoiser: Denoiser, pairs: tuple[Tensor, Tensor, Tensor], mixed: bool) -> Tensor:
    """EDM's loss, with conditions dropped at random or, if `mixed`, on the three-way mix.

    A net this small errs too much to be amplified 7.5 times, so it ends its training on the mix.
    """
    count = 8 if mixed else 16
    chosen = torch.randint(len(pairs[0]), (count,))
    source, edit, instruction = (part[chosen] for part in pairs)
    strata = 2 * (torch.arange(count) + torch.rand(count)) / count - 1
    levels = 0.5 + 0.25 * (strata + strata**3)  # densest mid-schedule, where the pattern forms
    sigma = SIGMA_MIN * (SIGMA_MAX / SIGMA_MIN) ** levels
    # A crop stands for a larger picture, whose mean holds less noise than the crop's own.
    enlargement = 8 ** torch.rand(count)
    cells = (enlargement * SIDE / FACTOR) ** 2
    noise = torch.randn_like(edit)
    noise -= noise.mean((2, 3), keepdim=True) * (1 - 1 / enlargement)[:, None, None, None]
    x = edit + sigma[:, None, None, None] * noise
    weight = 1 / sigma**2 + 1 / SIGMA_CHANGE**2

    def error(denoised: Tensor) -> Tensor:  # [B, 8, h, w] -> []
        return (weight * (denoised - edit).square().mean((1, 2, 3))).mean()

    if not mixed:
        drop = torch.rand(count)
        source = source * (drop > 0.1)[:, None, None, None]
        return error(denoiser(x, sigma, source, instruction * (drop > 0.3)[:, None], cells))
    predictions = denoiser(
        x.repeat(3, 1, 1, 1),
        sigma.repeat(3),
        torch.cat([source, source, 0 * source]),
        torch.cat([instruction, 0 * instruction, 0 * instruction]),
        cells.repeat(3),
    )
    _, image, neither = predictions.chunk(3)
    return error(SamplerSettings().combine(predictions)) + 0.2 * error(image) + 0.1 * error(neither)


def main(out: Path, effort: float = 1.0) -> None:
    """Write the weights to OUT. EFFORT scales the length of every stage."""
    torch.manual_seed(0)
    examples = Examples(torch.Generator().manual_seed(0))
    networks = PracticeNetworks()
    train_autoencoder(networks.autoencoder, examples, math.ceil(4000 * effort))
    pairs = encode_pairs(networks.autoencoder, examples, math.ceil(16000 * effort))
    denoiser = networks.denoiser
    fit(denoiser, lambda: denoising_loss(denoiser, pairs, False), math.ceil(8000 * effort), 3e-3)
    fit(denoiser, lambda: denoising_loss(denoiser, pairs, True), math.ceil(6000 * effort), 1.5e-3)
    save_file(networks.state_dict(), out)


if __name__ == "__main__":
    typer.run(main)
