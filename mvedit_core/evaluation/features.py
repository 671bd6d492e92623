"""Scores from learned features: DINOv2 for likeness and agreement, and CLIP for the instruction."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..host import Host
from ..imaging.operations import imagenet_normalised, resize, sample, to_pil
from ..matching.warp import Match
from ..runtime.hub import load_pretrained
from ..runtime.models import CLIP, DINOV2_SMALL
from .pixels import SURE

_PATCH, _DINO_SIDE = 14, 336


class PatchFeatures:
    """DINOv2-small's patch tokens, with the image's long side at 336 pixels."""

    def __init__(self, host: Host) -> None:
        (self.model,) = load_pretrained(DINOV2_SMALL, ("Dinov2Model",), host)

    @torch.no_grad()
    def __call__(self, image: Tensor) -> Tensor:  # [3, H, W] -> [384, h, w]
        scale = _DINO_SIDE / _PATCH / max(image.shape[1:])
        rows, columns = (max(1, round(side * scale)) for side in image.shape[1:])
        pixels = imagenet_normalised(resize(image, _PATCH * columns, _PATCH * rows))
        tokens = self.model(pixels[None].to(self.model.device)).last_hidden_state[0, 1:]
        return tokens.T.unflatten(1, (rows, columns)).cpu()


class Likeness:
    """Whether two images show the same things in the same places. 1 is the most.

    Warp PSNR rewards copied pixels, even where they make a patchwork. This does not.
    """

    def __init__(self, host: Host) -> None:
        self.features = PatchFeatures(host)

    def __call__(self, a: Tensor, b: Tensor) -> float:  # [3, H, W] twice
        """The mean cosine similarity between the features of patches in the same place."""
        return float(torch.cosine_similarity(self.features(a), self.features(b), dim=0).mean())


class FeatureDistance:
    def __init__(self, features: PatchFeatures) -> None:
        self.features = features

    def __call__(self, a: Tensor, b: Tensor, match: Match) -> float:  # [3, H, W] twice
        """The mean cosine distance between the features of matched points."""
        ours, theirs = self.features(a), self.features(b)
        both = torch.cat([match.warp_ab.movedim(-1, 0), match.confidence[None]])
        coarse = F.interpolate(
            both[None], [2 * side for side in ours.shape[1:]], mode="nearest-exact"
        )[0].cpu()
        ours = resize(ours, coarse.shape[2], coarse.shape[1])
        cosines = torch.cosine_similarity(ours, sample(theirs, coarse[:2].movedim(0, -1)), dim=0)
        return float(1 - cosines[coarse[2] > SURE].mean())


class ClipScores:
    def __init__(self, source_caption: str, target_caption: str, host: Host) -> None:
        kinds, self.host = ("CLIPModel", "CLIPProcessor"), host
        self.model, self.processor = load_pretrained(CLIP, kinds, host)
        self.captions = [source_caption, target_caption]

    @torch.no_grad()
    def __call__(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> dict[str, float]:
        """Means over (photo, edit) pairs of [3, H, W]."""
        rows = []
        for pair in pairs:
            self.host.progress.poll()
            inputs = self.processor(
                text=self.captions, images=[to_pil(image) for image in pair],
                padding=True, truncation=True, return_tensors="pt",
            )  # fmt: skip
            output = self.model(**inputs.to(self.model.device))
            (photo, edit), (source, target) = output.image_embeds, output.text_embeds
            compared = ((edit - photo, target - source), (edit, target), (edit, photo))
            rows.append([float(torch.cosine_similarity(a, b, dim=0)) for a, b in compared])
        means = torch.tensor(rows).mean(0).tolist()
        return dict(zip(("clip_dir", "clip_sim", "clip_image"), means, strict=True))
