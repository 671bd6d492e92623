"""Where a canvas, such as a model's input or an edit made elsewhere, lies on an image."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .operations import (
    is_inside,
    normalised,
    pixel_centres,
    resize,
    sample,
    spread_out,
    tensor_like,
)

Size = tuple[int, int]  # width, height
Box = tuple[float, float, float, float]  # left, top, width, height


def size_of(picture: Tensor) -> Size:  # [C, H, W]
    return picture.shape[2], picture.shape[1]


def _grid(
    box: Box, size: Size, source: Size, device: torch.device
) -> Tensor:  # [h, w, 2] normalised in the source
    centres = pixel_centres(*size, device)
    corner, scale = tensor_like([box[:2], (box[2] / size[0], box[3] / size[1])], centres)
    return normalised(corner + centres * scale, *source)


def _resampled(image: Tensor, box: Box, size: Size) -> Tensor:  # [C, H, W] -> [C, h, w]
    """Whole pixels are copied exactly. Beyond the image, its edges repeat."""
    if box == (0, 0, *size) and size == size_of(image):
        return image.clone()
    (width, height), grid = size_of(image), _grid(box, size, size_of(image), image.device)
    if box[2:] == size and box[0] % 1 == box[1] % 1 == 0:
        return sample(image, grid, "nearest")
    if (shrink := box[2] / size[0]) > 1.3:
        image = resize(image, *(max(1, round(1.3 * side / shrink)) for side in (width, height)))
    return sample(image, grid, "bicubic")


@dataclass(frozen=True)
class Placement:
    box: Box  # the canvas's outline, in the image's pixels
    canvas: Size
    picture: Size

    @classmethod
    def padded(cls, picture: Size, multiple: int) -> "Placement":
        """No pixel moves, and the canvas's sides divide by `multiple`."""
        width, height = (side + -side % multiple for side in picture)
        return cls((0, 0, width, height), (width, height), picture)

    def take(self, picture: Tensor) -> Tensor:  # [C, H, W] -> [C, h, w]
        return _resampled(picture, self.box, self.canvas)

    def put(self, canvas: Tensor) -> Tensor:  # [C, h, w] -> [C, H, W]
        return _resampled(canvas, self._inverse, self.picture)

    def coverage(self, device: torch.device) -> Tensor:  # [1, H, W]
        """1 where the canvas lies."""
        return is_inside(_grid(self._inverse, self.picture, self.canvas, device))[None].float()

    def laid_over(self, canvas: Tensor, picture: Tensor) -> Tensor:  # [3, h, w], [3, H, W]
        """What the canvas does not reach keeps the image's detail, in the canvas's colours."""
        put, covered = self.put(canvas), self.coverage(picture.device)
        return put if covered.all() else picture + spread_out(covered * (put - picture), covered)

    def refits(self, canvas: Size) -> list["Placement"]:
        """The same content on a canvas of another size: cropped to fit, stretched, or padded."""
        left, top, width, height = self.box
        ratios = (width / canvas[0], height / canvas[1])
        sizes = [(scale * canvas[0], scale * canvas[1]) for scale in sorted(ratios)]
        sizes.insert(1, (width, height))
        boxes = ((left + (width - w) / 2, top + (height - h) / 2, w, h) for w, h in sizes)
        return [Placement(box, canvas, self.picture) for box in dict.fromkeys(boxes)]

    @property
    def _inverse(self) -> Box:
        left, top, width, height = self.box
        x, y = self.canvas[0] / width, self.canvas[1] / height
        return -left * x, -top * y, self.picture[0] * x, self.picture[1] * y
