"""The paper's consistency loss (equation 1)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..host import Host
from ..images import normalised, pixel_centres, sample
from ..perceptual import Perceptual
from .settings import PaperSettings
from .target import Neighbour

_CHUNK = {"cpu": 8}  # patches a backward pass; a pair keeps 10 MB
_DEVICE_CHUNK = 128


@dataclass(frozen=True)
class _Samples:
    here: Tensor  # [M, 2] pixel positions in the view being edited
    there: Tensor  # [M, 2] the same points in the neighbour
    edited: Tensor  # [3, h, w]


def _around(image: Tensor, points: Tensor, side: int) -> Tensor:  # [M, 2] -> [M, 3, side, side]
    offsets = (pixel_centres(side, side) - side // 2 - 0.5).to(points)
    grid = normalised(points[:, None, None] + offsets, image.shape[2], image.shape[1])
    return sample(image, grid.flatten(0, 1)).unflatten(1, (-1, side)).transpose(0, 1)


class ConsistencyLoss:
    """L1 at the matches, plus LPIPS on patches around some of them. Use it with gradients on.

    Each term is a mean over its matches, so the weight between them holds for any number of
    patches. The neighbours' losses are averaged.
    """

    def __init__(
        self,
        neighbours: list[Neighbour],
        settings: PaperSettings,
        perceptual: Perceptual,
        host: Host,
        generator: torch.Generator,
    ) -> None:
        self.settings, self.perceptual = settings, perceptual
        self.host, self.generator = host, generator
        self.samples: list[_Samples] = []
        for neighbour in neighbours:
            found = neighbour.match.confidence.nonzero()
            found = found[torch.randperm(len(found), generator=generator)[: settings.matches]]
            size = torch.tensor(neighbour.edited.shape[:0:-1])
            there = (neighbour.match.warp_ab[found[:, 0], found[:, 1]] + 1) / 2 * size
            parts = (found.flip(1) + 0.5, there, neighbour.edited.clone())
            if len(found):
                self.samples.append(_Samples(*(part.to(host.device) for part in parts)))

    def __call__(self, image: Tensor) -> tuple[float, Tensor]:  # [3, H, W] -> loss, its gradient
        """Patches go through LPIPS a few at a time, so memory does not grow with their number."""
        leaf, settings = image.detach().to(self.host.device).requires_grad_(), self.settings
        value, gradient = 0.0, torch.zeros_like(leaf)

        def add(term: Tensor) -> None:  # []
            nonlocal value
            gradient.add_(torch.autograd.grad(term / len(self.samples), leaf)[0])
            value += float(term.detach()) / len(self.samples)
            self.host.progress.poll()

        for s in self.samples:
            add((_around(leaf, s.here, 1) - _around(s.edited, s.there, 1)).abs().sum(1).mean())
            if not (settings.patches and settings.lpips_weight):
                continue
            drawn = torch.randperm(len(s.here), generator=self.generator)[: settings.patches]
            for chunk in drawn.split(_CHUNK.get(leaf.device.type, _DEVICE_CHUNK)):
                ours = _around(leaf, s.here[chunk], settings.patch_size)
                theirs = _around(s.edited, s.there[chunk], settings.patch_size)
                add(settings.lpips_weight * self.perceptual(ours, theirs).sum() / len(drawn))
        return value, gradient.to(image.device)
