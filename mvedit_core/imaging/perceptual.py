"""LPIPS (Zhang et al. 2018) on a VGG16 trunk."""

import warnings
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from ..host import Host, gradients
from ..runtime.cache import Tensors
from ..runtime.libraries import import_library
from ..runtime.models import VGG16
from ..runtime.needs import Needs
from .operations import area_resize

MIN_SIDE = 16
LPIPS_NEEDS = Needs(("lpips",), (VGG16,))
_WORKING_BYTES = 2**30


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def _read_features(path: Path) -> Tensors:
    """The convolutions, which are a tenth of the file."""
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith("features.")]  # noqa: SIM118
        return {name.removeprefix("features."): file.get_tensor(name) for name in names}


class Perceptual:
    """Lives on the host's device for the length of one job."""

    def __init__(self, host: Host, coarse: bool = False) -> None:
        """`coarse` computes in bfloat16 where the device has it, nearly twice as fast."""
        self.device = host.device
        self.dtype = torch.bfloat16 if coarse and has_bfloat16(host.device) else torch.float32
        lpips = import_library("lpips", host)
        host.reserve(_WORKING_BYTES)
        with gradients(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # lpips calls torchvision with a deprecated argument
            with torch.device("meta"):
                model: Any = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
            with (files("lpips") / "weights/v0.1/vgg.pth").open("rb") as file:
                heads = torch.load(file, map_location="cpu", weights_only=True)
            heads = {key.removeprefix("lin"): value for key, value in heads.items()}
            model.lins.load_state_dict(heads, assign=True)
            features = VGG16.read(_read_features, host)
            trunk = {key: features[key.partition(".")[2]] for key in model.net.state_dict()}
            model.net.load_state_dict(trunk, assign=True)
            self.model = model.requires_grad_(False).to(host.device, self.dtype)
            self.model.to(memory_format=torch.channels_last)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:  # [B, 3, H, W] in [0, 1] twice -> [B]
        a, b = (x.to(self.device, self.dtype, memory_format=torch.channels_last) for x in (a, b))
        return self.model(a, b, normalize=True).flatten().float()

    def to_target(self, target: Tensor, weight: Tensor) -> Callable[[Tensor], Tensor]:
        """The weighted distance of an image from `target`, whose features are computed once.

        The images are [3, H, W], and the weight [1, H, W].
        """
        theirs = self._features(target)
        weights = [area_resize(weight, layer.shape[3], layer.shape[2]) for layer in theirs]

        def distance(image: Tensor) -> Tensor:
            layers = zip(self.model.lins, self._features(image), theirs, weights, strict=True)
            return torch.stack([(w * head((a - b) ** 2)).mean() for head, a, b, w in layers]).sum()

        return distance

    def _features(self, image: Tensor) -> list[Tensor]:  # [3, H, W] -> five [1, C, h, w]
        image = image[None].to(self.device, self.dtype, memory_format=torch.channels_last)
        return [
            F.normalize(x, eps=1e-10)
            for x in self.model.net(self.model.scaling_layer(2 * image - 1))
        ]
