"""Training pairs for the practice editor: pictures, and procedural edits of them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mvedit_core.editors.practice.networks import INSTRUCTIONS
from mvedit_core.imaging.operations import box_blur

SIDE = 96
_COLOUR_PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
_GREY_PHOTOS = ("brick", "grass", "gravel", "camera", "coins")


class Examples:
    """Draws from the photos that scikit-image ships, and from collages of them."""

    def __init__(self, generator: torch.Generator) -> None:
        import skimage.color
        import skimage.data

        self.generator = generator
        arrays = [getattr(skimage.data, name)() for name in _COLOUR_PHOTOS]
        arrays += [skimage.color.gray2rgb(getattr(skimage.data, name)()) for name in _GREY_PHOTOS]
        arrays += skimage.data.stereo_motorcycle()[:2]
        self.photos = [torch.from_numpy(array).permute(2, 0, 1) / 255 for array in arrays]

    def pictures(self, count: int) -> Tensor:  # [count, 3, SIDE, SIDE]
        """Random crops; half of them have regions of other crops pasted in."""
        pictures = torch.stack([self._crop() for _ in range(count)])
        for shift in (1, 2):
            regions = (self._field(count, 40) > 0.4) & (self._uniform(count) < 0.3)
            pictures = pictures.lerp(pictures.roll(shift, 0), box_blur(regions.float(), 1))
        return pictures

    def edit(self, pictures: Tensor, instruction: int) -> Tensor:  # [B, 3, SIDE, SIDE]
        """One random rendition of `INSTRUCTIONS[instruction]` for each picture."""
        edits = dict(
            zip(INSTRUCTIONS, (self._snow, self._moss, self._autumn, self._paint), strict=True)
        )
        grey = pictures.mean(1, keepdim=True)
        return edits[INSTRUCTIONS[instruction]](pictures, grey).clamp(0, 1)

    def _snow(self, pictures: Tensor, grey: Tensor) -> Tensor:
        tint = self._between(len(grey), (0.78, 0.9, 1.06), (1.05, 0.98, 0.92))
        cold = (0.04 + 0.92 * pictures.lerp(grey, 0.25)) * tint
        bias = 5 * _relief(grey) + 1.5 * _greenness(pictures) + 0.6 * (grey - 0.5)
        return cold.lerp(tint * (0.68 + 0.5 * grey), 0.95 * self._cover(bias, sharpness=5))

    def _moss(self, pictures: Tensor, grey: Tensor) -> Tensor:
        green = self._between(len(grey), (0.05, 0.58, 0.42), (0.72, 0.74, 0.05))
        tufts = 0.25 + 1.05 * grey + 0.06 * self._field(len(grey), 7)
        return (0.9 * pictures).lerp(green * tufts, self._cover(0.25 - 4 * _relief(grey)))

    def _autumn(self, pictures: Tensor, grey: Tensor) -> Tensor:
        red = self._between(len(grey), (0.66, 0.08, 0.22), (0.92, 0.38, 0.05))
        gold = self._between(len(grey), (1.0, 0.55, 0.1), (0.9, 0.9, 0.25))
        leaves = red.lerp(gold, self._cover(3 * _relief(grey), sharpness=4)) * (0.1 + 1.7 * grey)
        return pictures.lerp(leaves, (0.35 + 4 * _greenness(pictures)).clamp(0.15, 0.92))

    def _paint(self, pictures: Tensor, grey: Tensor) -> Tensor:
        warm = self._between(len(grey), (1.0, 0.12, 0.55), (1.0, 0.8, 0.1))
        cool = self._between(len(grey), (0.05, 0.8, 0.7), (0.35, 0.25, 1.0))
        field, shade = self._pattern(len(grey)) + 2 * _relief(grey), 0.35 + 1.1 * grey
        pictures = pictures.lerp(warm * shade, (9 * (field - 0.5)).sigmoid())
        return pictures.lerp(cool * shade, (9 * (-field - 0.5)).sigmoid())

    def _cover(self, bias: Tensor, sharpness: float = 6) -> Tensor:  # [B, 1, SIDE, SIDE]
        amount = 0.8 * self._uniform(len(bias)) - 0.45
        return (sharpness * (self._pattern(len(bias)) + bias + amount)).sigmoid()

    def _pattern(self, count: int) -> Tensor:  # [count, 1, SIDE, SIDE]
        return self._field(count, 26) + 0.4 * self._field(count, 11)

    def _field(self, count: int, cell: int) -> Tensor:  # [count, 1, SIDE, SIDE]
        """Smooth noise whose features are about `cell` pixels wide."""
        knots = torch.randn(count, 1, *[SIDE // cell + 3] * 2, generator=self.generator)
        field = F.interpolate(knots, scale_factor=cell, mode="bicubic")
        top, left = (cell // 2 + self._index(cell) for _ in range(2))
        return field[..., top : top + SIDE, left : left + SIDE]

    def _crop(self) -> Tensor:  # [3, SIDE, SIDE]
        photo = self.photos[self._index(len(self.photos))]
        side = SIDE + self._index(2 * SIDE)
        top, left = (self._index(extent - side) for extent in photo.shape[1:])
        crop = photo[None, :, top : top + side, left : left + side]
        crop = F.interpolate(crop, size=SIDE, mode="bicubic", antialias=True)[0]
        crop = crop.rot90(self._index(4), (1, 2)).clamp(0, 1)
        if self._index(2):
            crop = crop[torch.randperm(3, generator=self.generator)]
        saturation, brightness, gain = self._uniform(3)
        crop = crop.mean(0).lerp(crop, 0.2 + saturation).clamp(0, 1)
        gamma = (
            0.2 * torch.randn(3, 1, 1, generator=self.generator) + 0.2 - 0.7 * brightness
        ).exp()
        return (crop**gamma * (0.8 + 0.4 * gain)).clamp(max=1)

    def _between(self, count: int, a: tuple[float, ...], b: tuple[float, ...]) -> Tensor:
        ends = torch.tensor([a, b])[..., None, None]
        return ends[0].lerp(ends[1], self._uniform(count))  # [count, 3, 1, 1]

    def _uniform(self, count: int) -> Tensor:  # [count, 1, 1, 1]
        return torch.rand(count, 1, 1, 1, generator=self.generator)

    def _index(self, stop: int) -> int:
        return int(torch.randint(stop, (), generator=self.generator))


def _relief(grey: Tensor) -> Tensor:  # [B, 1, H, W]
    """How much brighter each pixel is than its surroundings."""
    return grey - box_blur(grey, 6)


def _greenness(pictures: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, 1, H, W]
    return pictures[:, 1:2] - (pictures[:, :1] + pictures[:, 2:]) / 2
