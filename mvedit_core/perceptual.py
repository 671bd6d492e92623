"""LPIPS (Zhang et al. 2018) on a VGG16 trunk."""

import warnings
from importlib import import_module
from importlib.resources import files
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from .host import Host, gradients
from .weights import VGG16

MIN_SIDE = 16
_WORKING_BYTES = 2**30


class Perceptual:
    """Lives on the host's device for the length of one job."""

    def __init__(self, host: Host) -> None:
        lpips = host.progress.wait_for(lambda: import_module("lpips"))
        host.reserve(_WORKING_BYTES)
        with gradients(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # lpips calls torchvision with a deprecated argument
            with torch.device("meta"):
                model: Any = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)
            with (files("lpips") / "weights/v0.1/vgg.pth").open("rb") as file:
                heads = torch.load(file, map_location="cpu", weights_only=True)
            heads = {key.removeprefix("lin"): value for key, value in heads.items()}
            model.lins.load_state_dict(heads, assign=True)
            with VGG16.reading(host) as path, safe_open(path, "pt") as file:
                keys = {key: f"features.{key.partition('.')[2]}" for key in model.net.state_dict()}
                trunk = {key: file.get_tensor(name) for key, name in keys.items()}
                model.net.load_state_dict(trunk, assign=True)
            self.model = model.requires_grad_(False).to(host.device)
            self.model.to(memory_format=torch.channels_last)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:  # [B, 3, H, W] in [0, 1] twice -> [B]
        a, b = (x.contiguous(memory_format=torch.channels_last) for x in (a, b))
        return self.model(a, b, normalize=True).flatten()
