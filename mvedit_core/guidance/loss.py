"""The paper's consistency loss (equation 1), and its fast form."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..host import Host, gradients
from ..imaging.operations import normalised, pixel_centres, sample
from ..imaging.perceptual import Perceptual
from ..imaging.placement import Placement
from .settings import PaperSettings
from .target import Neighbour

Loss = Callable[[Tensor], tuple[float, Tensor]]  # [3, H, W] -> its value and its gradient


@dataclass(frozen=True)
class _Samples:
    here: Tensor  # [M, 2] pixel positions in the view being edited
    there: Tensor  # [M, 2] the same points in the neighbour
    edited: Tensor  # [3, h, w]
    weight: float

    def patches(self, image: Tensor, chosen: Tensor | slice, side: int) -> list[Tensor]:
        """Ours and the neighbour's, [M, 3, side, side]. Grey where either leaves its view."""
        offsets = (pixel_centres(side, side) - side // 2 - 0.5).to(self.here)
        pair, inside = [], torch.tensor(True)
        for picture, points in ((image, self.here), (self.edited, self.there)):
            pixels = points[chosen, None, None] + offsets
            grid = normalised(pixels, picture.shape[2], picture.shape[1])
            pair.append(sample(picture, grid.flatten(0, 1)).unflatten(1, (-1, side)))
            inside = inside & (grid.abs() <= 1).all(-1)
        return [patches.where(inside, 0.5).transpose(0, 1) for patches in pair]


class ConsistencyLoss:
    """L1 at the matches, plus LPIPS on patches around some of them. Use it with gradients on.

    Each term estimates its sum over all matches, divided by the view's pixels and the number of
    neighbours. So the weights hold for any size, overlap and number of patches.
    """

    def __init__(
        self,
        neighbours: list[Neighbour],
        settings: PaperSettings,
        perceptual: Perceptual,
        host: Host,
        generator: torch.Generator,
        batch: int = 8,  # patches a backward pass; a pair keeps 10 MB
        redraws: bool = True,  # False keeps its patches, so that two values can be compared
    ) -> None:
        self.settings, self.perceptual, self.batch = settings, perceptual, batch
        self.host, self.generator, self.redraws = host, generator, redraws
        self.samples: list[_Samples] = []
        for neighbour in neighbours:
            found = neighbour.match.confidence.nonzero()
            found = found[torch.randperm(len(found), generator=generator)[: settings.matches]]
            size = found.new_tensor(neighbour.edited.shape[:0:-1])
            there = (neighbour.match.warp_ab[found[:, 0], found[:, 1]] + 1) / 2 * size
            parts = (found.flip(1) + 0.5, there, neighbour.edited.clone())
            if len(found):
                here, there, edited = (part.to(host.device) for part in parts)
                weight = neighbour.match.overlap / len(neighbours)
                self.samples.append(_Samples(here, there, edited, weight))

    def __call__(self, image: Tensor) -> tuple[float, Tensor]:  # [3, H, W] -> loss, its gradient
        """Patches go through LPIPS a few at a time, so memory does not grow with their number."""
        leaf, settings = image.detach().to(self.host.device).requires_grad_(), self.settings
        value, gradient = 0.0, torch.zeros_like(leaf)
        generator = self.generator if self.redraws else self.generator.clone_state()

        def add(term: Tensor) -> None:  # []
            nonlocal value
            gradient.add_(torch.autograd.grad(term, leaf)[0])
            value += float(term.detach())
            self.host.progress.poll()

        for s in self.samples:
            ours, theirs = s.patches(leaf, slice(None), 1)
            add(s.weight * (ours - theirs).abs().sum(1).mean())
            if not (settings.patches and settings.lpips_weight):
                continue
            drawn = torch.randperm(len(s.here), generator=generator)[: settings.patches]
            for chunk in drawn.split(self.batch):
                ours, theirs = s.patches(leaf, chunk, settings.patch_size)
                share = s.weight * settings.lpips_weight / len(drawn)
                add(share * self.perceptual(ours, theirs).sum())
        return value, gradient.to(image.device)


def on_canvas(loss: Loss, placement: Placement) -> Loss:
    """A loss of the view, as one of the model's canvas."""

    def placed(canvas: Tensor) -> tuple[float, Tensor]:
        picture = placement.put(leaf := canvas.detach().requires_grad_())
        value, v_picture = loss(picture)
        v_picture = v_picture * placement.coverage(v_picture.device)
        return value, torch.autograd.grad(picture, leaf, v_picture)[0]

    return placed


def target_loss(target: Tensor, weight: Tensor, perceptual: Perceptual) -> Loss:
    """The same against a warped target [3, H, W] and its confidence [1, H, W].

    One full-frame LPIPS, whose target's features are kept, does the work of all the patches.
    """
    with gradients():
        target, weight = (x.to(perceptual.device).clone() for x in (target, weight))
        distance = perceptual.to_target(target, weight)

    def loss(image: Tensor) -> tuple[float, Tensor]:
        leaf = image.detach().to(target).requires_grad_()
        value = (weight * (leaf - target).abs()).sum(0).mean()
        value = value + PaperSettings.lpips_weight * distance(leaf)
        return float(value.detach()), torch.autograd.grad(value, leaf)[0].to(image)

    return loss
