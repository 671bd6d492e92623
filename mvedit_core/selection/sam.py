"""Segment Anything (Kirillov et al. 2023), from transformers."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..capture.views import View
from ..host import Host
from ..imaging.operations import imagenet_normalised, resize
from ..imaging.perceptual import has_bfloat16
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from ..runtime.hub import load_pretrained
from ..runtime.models import SAM
from ..runtime.needs import Needs
from ..runtime.progress import polling
from .hints import Hints

SAM_NEEDS = Needs(("transformers",), (SAM,))
_SIDE, _CPU_SIDE, _PATCH = 1024, 448, 16  # 448 is two of its windows of attention


class Sam:
    """On a CPU it encodes a smaller image, which is faster."""

    def __init__(self, host: Host) -> None:
        self.host, self.side = host, _CPU_SIDE if host.device.type == "cpu" else _SIDE
        self.dtype = torch.bfloat16 if has_bfloat16(host.device) else torch.float32

    @cached_property
    def model(self) -> Any:
        (model,) = load_pretrained(SAM, ("SamModel",), self.host)
        encoder, cells = model.vision_encoder, self.side // _PATCH
        places = resize(encoder.pos_embed[0].movedim(-1, 0), cells, cells)
        encoder.pos_embed = nn.Parameter(places.movedim(0, -1)[None])
        encoder.patch_embed.image_size = (self.side, self.side)
        encoder.to(self.dtype)
        return model

    @torch.no_grad()
    def __call__(self, view: View, hints: Hints) -> tuple[Tensor, Tensor]:  # [3, H, W] logits, [3]
        """Three readings of the hints, and how good the model believes each to be."""
        width, height, device = view.camera.width, view.camera.height, self.host.device
        scale, prompt = _SIDE / max(width, height), {}
        if len(points := torch.cat([hints.points, hints.negative])):
            labels = (torch.arange(len(points)) < len(hints.points)).long()
            prompt = {
                "input_points": scale * points[None, None],
                "input_labels": labels[None, None],
            }
        if hints.box is not None:
            prompt["input_boxes"] = scale * hints.box.view(1, 1, 4)
        prompt = {name: value.to(device) for name, value in prompt.items()}
        features = resize(self._features(view).to(device).float(), *[_SIDE // _PATCH] * 2)
        output = self.model(image_embeddings=features[None], **prompt)
        outputs = (output.pred_masks, output.iou_scores)
        logits, iou_scores = (x[0, 0].to(self.host.pixel_device) for x in outputs)
        return resize(logits, *[max(width, height)] * 2)[:, :height, :width], iou_scores

    def _features(self, view: View) -> Tensor:  # [256, h, w]
        def build() -> Tensors:
            scale = self.side / max(view.camera.width, view.camera.height)
            width, height = (
                max(1, round(scale * s)) for s in (view.camera.width, view.camera.height)
            )
            pixels = imagenet_normalised(resize(view.pixels(), width, height))
            pixels = F.pad(pixels, (0, self.side - width, 0, self.side - height))
            encode = self.model.get_image_embeddings
            with polling(self.model, self.host.progress):
                return {"features": encode(pixels[None].to(self.host.device, self.dtype))[0].half()}

        return self.host.cached(digest("sam", self.side, self.dtype, view.key), build)["features"]
