"""pix2pix-turbo's edge-to-image model (Parmar et al. 2024): SD-Turbo with LoRAs and VAE skips."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..capture.views import View
from ..errors import MVEditError
from ..guidance.cropping import placement_for
from ..guidance.sampling import Guide, Setup
from ..host import Host, Load, gradients
from ..imaging.operations import to_pil
from ..runtime.cache import Tensors
from ..runtime.hub import loading, variant_of
from ..runtime.libraries import import_library, opencv
from ..runtime.models import EDGE_TO_IMAGE, SD_TURBO
from ..runtime.needs import Needs
from ..runtime.progress import polling
from ..runtime.weights import read_checkpoint

NAME = "pix2pix-turbo"
TURBO_NEEDS = Needs(("diffusers", "transformers", "cv2"), (SD_TURBO, EDGE_TO_IMAGE))
CANNY = (100, 200)  # the thresholds that it was published with
_ALPHA = 8  # PEFT's default, which the checkpoint does not store
_TIMESTEP, _SIZE = 999, 512
_WORKING_BYTES = 8 * 2**30


def require_caption(prompt: str) -> None:
    if not prompt.strip():
        raise MVEditError('The prompt is empty. Describe the result: "a bear made of jade".')


def _foreign(detail: str) -> MVEditError:
    return MVEditError(
        f"{EDGE_TO_IMAGE.name} is not the published edge-to-image checkpoint: {detail}. Delete it, "
        "and the next run downloads the right one."
    )


def merge(model: nn.Module, state: Tensors, rank: int) -> None:
    """Replace the layers that were retrained, and add each LoRA. Any other key is an error."""
    unused, weights = dict(state), model.state_dict()
    for key in state:
        if (retrained := key.replace(".base_layer", "")) in weights:
            weights[retrained].copy_(unused.pop(key))
    for key in state:
        layer, is_lora, _ = key.partition(".lora_A.")
        partner = key.replace(".lora_A.", ".lora_B.")
        if is_lora and partner in state and (weight := weights.get(f"{layer}.weight")) is not None:
            down, up = unused.pop(key).float(), unused.pop(partner).float()
            weight += _ALPHA / rank * (up.flatten(1) @ down.flatten(1)).view_as(weight)
    if unused:
        raise _foreign(f"SD-Turbo has no place for its {next(iter(unused))}")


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
    TURBO_NEEDS.fetch(host)
    opencv(host)
    folder, diffusers = SD_TURBO.fetch(host), import_library("diffusers", host)

    def load() -> Any:
        with loading(folder):
            return diffusers.StableDiffusionPipeline.from_pretrained(
                folder, variant=variant_of(folder), safety_checker=None, feature_extractor=None,
                requires_safety_checker=False,
            )  # fmt: skip

    checkpoint = EDGE_TO_IMAGE.read(read_checkpoint, host)
    if "state_dict_vae" not in checkpoint:
        raise _foreign("it has no state_dict_vae")
    base = host.progress.wait_for(load)
    with gradients(), torch.no_grad():
        dtype = torch.float16 if host.device.type == "cuda" else torch.float32
        return TurboNetworks(base, checkpoint, dtype)


class Pix2PixTurbo:
    """It draws the whole frame anew from the photo's edges, so its prompt is a caption."""

    def __init__(
        self,
        networks: TurboNetworks,
        prompt: str,
        host: Host,
        canny: tuple[int, int] = CANNY,
        load: Load = lambda: None,  # if a host manages the networks
    ) -> None:
        require_caption(prompt)
        self.networks, self.host, self.canny, self._load = networks, host, canny, load
        self.load()
        tokens = networks.tokenizer(
            prompt, padding="max_length", truncation=True, return_tensors="pt"
        )
        with gradients():
            self.text = networks.text_encoder.to(host.device)(tokens.input_ids.to(host.device))[0]

    def load(self) -> None:
        self._load()
        self.networks.make_differentiable(self.host.device)

    def key(self, view: View) -> str:
        return str(self.canny)

    def setup(self, view: View) -> Setup:
        drawing = TurboSampler(self)
        return Setup(drawing, placement_for(view, _SIZE, drawing.multiple), seed_only=True)


@contextmanager
def managed_turbo(
    networks: TurboNetworks, prompt: str, host: Host, canny: tuple[int, int] = CANNY
) -> Iterator[Pix2PixTurbo]:
    """Under the host's memory manager, for as long as this lasts."""
    with host.manage(networks, _WORKING_BYTES) as load:
        yield Pix2PixTurbo(networks, prompt, host, canny, load)


class TurboSampler:
    """The sampler and the VAE of one view, whose edges reach the decoder by the skips."""

    size, model_key = _SIZE, None

    def __init__(self, editor: Pix2PixTurbo) -> None:
        self.editor, self.autoencoder, self.vae = editor, editor.networks.vae, self
        self.multiple = 2 ** (len(self.autoencoder.encoder.down_blocks) - 1)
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
        editor.load()
        edges = opencv(host).Canny(np.array(to_pil(images[0])), *editor.canny)
        with gradients(), polling(self.autoencoder.encoder, host.progress):
            pixels = (torch.from_numpy(edges) / 255).expand(1, 3, -1, -1)  # trained on 0 to 1
            pixels, self.skips = pixels.to(host.device, self.autoencoder.dtype), []
            with _hooked(self.autoencoder.encoder.down_blocks, self._keep_skip):
                posterior = self.autoencoder.encode(pixels).latent_dist
            seed = posterior.sample(torch.Generator().manual_seed(seeds[0])).float()
            seed = seed * self.autoencoder.config.scaling_factor / math.sqrt(networks.kept)

        def denoiser(x: Tensor, sigma: float) -> Tensor:
            scaled = (x * math.sqrt(networks.kept)).to(self.autoencoder.dtype)
            with polling(networks.unet, host.progress):
                return x - sigma * networks.unet(scaled, _TIMESTEP, editor.text).sample.float()

        return guide(denoiser)(seed, self.sigma_at(_TIMESTEP))

    def _keep_skip(self, number: int, x: Tensor) -> Tensor:  # [1, C, h, w]
        self.skips.append(x)
        return x

    def encode(self, image: Tensor) -> Tensor:  # [3, H, W]
        raise MVEditError("pix2pix-turbo works only with seed optimisation.")

    def decode(self, latent: Tensor) -> Tensor:  # [1, 4, h, w] -> [3, H, W]
        decoder = self.autoencoder.decoder

        def with_skip(number: int, x: Tensor) -> Tensor:
            return x + getattr(decoder, f"skip_conv_{number + 1}")(self.skips[-1 - number])

        with _hooked(decoder.up_blocks, with_skip), polling(decoder, self.editor.host.progress):
            unscaled = latent / self.autoencoder.config.scaling_factor
            image = self.autoencoder.decode(unscaled.to(self.autoencoder.dtype))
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
