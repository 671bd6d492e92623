"""pix2pix-turbo's edge-to-image model (Parmar et al. 2024): SD-Turbo with LoRAs and VAE skips."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..capture.views import View
from ..errors import MVEditError, parsing
from ..guidance.cropping import placement_for
from ..guidance.sampling import Guide, Setup
from ..host import Host, gradients
from ..images import to_pil
from ..opencv import opencv
from ..progress import Polling
from ..store import Tensors
from ..weights import EDGE_TO_IMAGE, hub_folder

NAME, BASE = "pix2pix-turbo", "stabilityai/sd-turbo"
CANNY = (100, 200)  # the thresholds that it was published with
_FILES = ["*.json", "*.txt", "*/*.fp16.safetensors"]
_ALPHA = 8  # PEFT's default, which the checkpoint does not store
_TIMESTEP, _SIZE = 999, 512
_WORKING_BYTES = 8 * 2**30


def merge(model: nn.Module, state: Tensors, rank: int) -> None:
    """Replace the layers that were retrained, and add each LoRA. Any other key is an error."""
    state, weights = dict(state), model.state_dict()
    for key in [key for key in state if ".lora_" not in key]:
        weights[key.replace(".base_layer", "")].copy_(state.pop(key))
    for key in [key for key in state if ".lora_A." in key]:
        down, up = state.pop(key).float(), state.pop(key.replace(".lora_A.", ".lora_B.")).float()
        weight = weights[key.partition(".lora_A.")[0] + ".weight"]
        weight += _ALPHA / rank * (up.flatten(1) @ down.flatten(1)).view_as(weight)
    if state:
        raise KeyError(f"partner for {next(iter(state))}")


class TurboNetworks(nn.Module):
    """A plain container, whose `device` a memory manager may set."""

    def __init__(self, base: Any, checkpoint: dict[str, Any], dtype: torch.dtype) -> None:
        super().__init__()
        self.unet, self.vae, self.text_encoder = base.unet, base.vae, base.text_encoder
        self.tokenizer, self.kept = base.tokenizer, float(base.scheduler.alphas_cumprod[_TIMESTEP])
        for number in range(1, len(self.vae.decoder.up_blocks) + 1):
            shape = checkpoint["state_dict_vae"][
                f"decoder.skip_conv_{number}.base_layer.weight"
            ].shape
            layer = nn.utils.skip_init(nn.Conv2d, shape[1], shape[0], 1, bias=False)
            self.vae.decoder.add_module(f"skip_conv_{number}", layer)
        for name in ("unet", "vae"):
            merge(getattr(self, name), checkpoint[f"state_dict_{name}"], checkpoint[f"rank_{name}"])
        self.requires_grad_(False).eval().to(dtype)

    def make_differentiable(self, device: torch.device) -> None:
        """Weights that a host has moved in inference mode cannot be saved for a backward pass."""
        with gradients():
            for module in self.modules():
                for name, weight in module.named_parameters(recurse=False):
                    if weight.is_inference() or weight.device.type != device.type:
                        own = nn.Parameter(weight.data.to(device, copy=True), requires_grad=False)
                        setattr(module, name, own)


def load_networks(host: Host) -> TurboNetworks:
    """On the CPU."""
    opencv(host)
    folder, _ = hub_folder(BASE, _FILES, host), EDGE_TO_IMAGE.fetch(host)
    variant = "fp16" if any(folder.glob("unet/*.fp16.safetensors")) else None

    def load() -> Any:
        with parsing(folder):
            return import_module("diffusers").StableDiffusionPipeline.from_pretrained(
                folder, variant=variant, safety_checker=None, feature_extractor=None,
                requires_safety_checker=False,
            )  # fmt: skip

    base = host.progress.wait_for(load)
    with gradients(), torch.no_grad(), EDGE_TO_IMAGE.reading(host) as path:
        dtype = torch.float16 if host.device.type == "cuda" else torch.float32
        return TurboNetworks(base, torch.load(path, "cpu", weights_only=True), dtype)


class Pix2PixTurbo:
    """It draws the whole frame anew from the photo's edges, so its prompt is a caption."""

    def __init__(
        self, networks: TurboNetworks, prompt: str, host: Host, canny: tuple[int, int] = CANNY
    ) -> None:
        if not prompt.strip():
            raise MVEditError('The prompt is empty. Describe the result: "a bear made of jade".')
        self.networks, self.host, self.canny = networks, host, canny
        networks.make_differentiable(host.device)
        tokens = networks.tokenizer(
            prompt, padding="max_length", truncation=True, return_tensors="pt"
        )
        with gradients():
            self.text = networks.text_encoder.to(host.device)(tokens.input_ids.to(host.device))[0]

    def key(self, view: View) -> str:
        return str(self.canny)

    def setup(self, view: View) -> Setup:
        drawing = Drawing(self)
        return Setup(drawing, placement_for(view, _SIZE, drawing.multiple), seed_only=True)


@contextmanager
def managed_turbo(
    networks: TurboNetworks, prompt: str, host: Host, canny: tuple[int, int] = CANNY
) -> Iterator[Pix2PixTurbo]:
    """Under the host's memory manager, for as long as this lasts."""
    with host.manage(networks, _WORKING_BYTES):
        yield Pix2PixTurbo(networks, prompt, host, canny)


class Drawing:
    """The sampler and the codec of one view, whose edges reach the decoder by the skips."""

    size = _SIZE

    def __init__(self, editor: Pix2PixTurbo) -> None:
        self.editor, self.vae, self.codec = editor, editor.networks.vae, self
        self.multiple = 2 ** (len(self.vae.encoder.down_blocks) - 1)
        self.skips: list[Tensor] = []

    def sigma_at(self, timestep: int) -> float:
        return math.sqrt(1 / self.editor.networks.kept - 1)  # it has but one

    def sample(
        self,
        images: Tensor,  # [1, 3, H, W]
        seeds: list[int],
        guide: Guide,
        start: Tensor | None = None,
        fraction: float = 0.0,
        batched: bool = True,
    ) -> Tensor:  # [1, 4, h, w]
        """The model has no noise to start from. The encoded edges take its place."""
        editor, networks, host = self.editor, self.editor.networks, self.editor.host
        networks.make_differentiable(host.device)
        edges = opencv(host).Canny(np.array(to_pil(images[0])), *editor.canny)
        with gradients(), Polling(host.progress):
            pixels = (
                (torch.from_numpy(edges) / 255).expand(1, 3, -1, -1).to(host.device, self.vae.dtype)
            )
            self.skips = []
            with _hooked(self.vae.encoder.down_blocks, lambda _, x: self.skips.append(x) or x):
                posterior = self.vae.encode(pixels).latent_dist  # trained on edges from 0 to 1
            seed = posterior.sample(torch.Generator().manual_seed(seeds[0])).float()
            seed = seed * self.vae.config.scaling_factor / math.sqrt(networks.kept)

        def denoiser(x: Tensor, sigma: float) -> Tensor:
            scaled = (x * math.sqrt(networks.kept)).to(self.vae.dtype)
            with Polling(host.progress):
                return x - sigma * networks.unet(scaled, _TIMESTEP, editor.text).sample.float()

        return guide(denoiser)(seed, self.sigma_at(_TIMESTEP))

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W]
        raise MVEditError("pix2pix-turbo encodes edges, and not pictures. Guide its seed.")

    def decode(self, latent: Tensor) -> Tensor:  # [1, 4, h, w] -> [3, H, W]
        decoder = self.vae.decoder

        def with_skip(number: int, x: Tensor) -> Tensor:
            return x + getattr(decoder, f"skip_conv_{number + 1}")(self.skips[-1 - number])

        with _hooked(decoder.up_blocks, with_skip), Polling(self.editor.host.progress):
            image = self.vae.decode((latent / self.vae.config.scaling_factor).to(self.vae.dtype))
        return (image.sample[0].float() + 1) / 2

    def draft_decoder(self, latent: Tensor) -> Callable[[Tensor], Tensor]:  # [1, 4, h, w]
        return self.decode


def _hooked(blocks: nn.ModuleList, change: Callable[[int, Tensor], Tensor]) -> ExitStack:
    """While it lasts, each block's input goes through `change`, with the block's number."""

    def hook(number: int, block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return change(number, inputs[0]), *inputs[1:]

    stack = ExitStack()
    for number, block in enumerate(blocks):
        stack.enter_context(block.register_forward_pre_hook(partial(hook, number)))
    return stack
