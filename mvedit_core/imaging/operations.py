"""Small operations on images. An image is [C, H, W], with values in [0, 1]."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def to_bytes(image: Tensor) -> Tensor:  # [C, H, W] float -> [C, H, W] uint8, on the CPU
    return (image.detach().clamp(0, 1) * 255).round().to("cpu", torch.uint8)


def to_pil(image: Tensor) -> Image.Image:  # [1, 3 or 4, H, W]
    return Image.fromarray(to_bytes(image).permute(1, 2, 0).squeeze(2).contiguous().numpy())


def from_pil(image: Image.Image) -> Tensor:  # [C, H, W]
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255


def pixel_centres(width: int, height: int) -> Tensor:  # [H, W, 2] as (x, y); the first is 0.5
    grids = torch.meshgrid(torch.arange(width) + 0.5, torch.arange(height) + 0.5, indexing="xy")
    return torch.stack(grids, dim=-1)


def normalised(pixels: Tensor, width: int, height: int) -> Tensor:  # [..., 2] -> [..., 2]
    """Pixel positions as coordinates that run from -1 to 1 between the image's edges."""
    return 2 * pixels / pixels.new_tensor([width, height]) - 1


def sample(
    image: Tensor,  # [C, H, W]
    grid: Tensor,  # [h, w, 2] normalised
    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
) -> Tensor:  # [C, h, w]
    edge = 1 - 1 / grid.new_tensor([image.shape[2], image.shape[1]])
    grid = grid.clamp(-edge, edge)
    return F.grid_sample(image[None], grid[None], mode, "reflection", align_corners=False)[0]


def resize(image: Tensor, width: int, height: int) -> Tensor:  # [C, H, W] -> [C, height, width]
    return F.interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]


def guided_upsample(
    values: Tensor,  # [C, h, w]
    coarse_guide: Tensor,  # [G, h, w]
    guide: Tensor,  # [G, H, W]
    tolerance: Tensor | float,  # [H, W]
) -> tuple[Tensor, Tensor]:  # [C, H, W], and [H, W] bool
    """Interpolate only between the cells whose guide is like the pixel's, so edges stay sharp.

    Also says which pixels have such a cell. The others are interpolated plainly.
    """
    (height, width), (rows, columns) = guide.shape[1:], values.shape[1:]
    scale = torch.tensor([columns / width, rows / height])
    places = (pixel_centres(width, height) * scale - 0.5).to(guide)
    total = values.new_zeros(len(values), height, width)
    weights, found = torch.zeros_like(guide[0]), torch.zeros_like(guide[0], dtype=torch.bool)
    for offset in ((0, 0), (1, 0), (0, 1), (1, 1)):
        cell = places.floor() + places.new_tensor(offset)
        x, y = cell[..., 0].long().clamp(0, columns - 1), cell[..., 1].long().clamp(0, rows - 1)
        is_alike = (coarse_guide[:, y, x] - guide).abs().amax(0) < tolerance
        weight = ((1 - (places - cell).abs()).prod(-1) + 1e-4) * (is_alike + 1e-9)
        total, weights, found = total + weight * values[:, y, x], weights + weight, found | is_alike
    return total / weights, found


def area_resize(images: Tensor, width: int, height: int) -> Tensor:  # [..., H, W]
    """Each new pixel is the mean of those that it covers.

    This is adaptive pooling, which Apple's GPUs lack for sizes that do not divide.
    """

    def means(old: int, new: int) -> Tensor:  # [new, old]
        cells, pixels = torch.arange(new)[:, None], torch.arange(old)
        covers = ((pixels + 1) * new > cells * old) & (pixels * new < (cells + 1) * old)
        return (covers / covers.sum(1, keepdim=True)).to(images)

    return means(images.shape[-2], height) @ images @ means(images.shape[-1], width).T


def _over_square(
    image: Tensor,  # [C, H, W]
    radius: int,
    combine: Callable[[Tensor, Tensor], object],  # in place, into its first argument
) -> Tensor:  # [C, H, W]
    """Combine each pixel with those around it. On a CPU, shifts beat torch's pooling fivefold."""
    for axis in (-1, -2):
        length, result = image.shape[axis], image.clone(memory_format=torch.contiguous_format)
        for shift in range(1, min(radius + 1, length)):
            for to, source in ((shift, 0), (0, shift)):
                overlap = length - shift
                combine(result.narrow(axis, to, overlap), image.narrow(axis, source, overlap))
        image = result
    return image


def box_blur(image: Tensor, radius: int) -> Tensor:  # [C, H, W]
    """Nothing beyond the image's edges counts."""

    def counts(length: int) -> Tensor:  # [length]
        before = torch.arange(length, device=image.device).clamp(max=radius)
        return (before + 1 + before.flip(0)).to(image)

    height, width = image.shape[-2:]
    return _over_square(image, radius, Tensor.add_) / (counts(height)[:, None] * counts(width))


def gaussian_blur(image: Tensor, deviation: float) -> Tensor:  # [C, H, W] twice
    """Its cost does not depend on its width. Nothing beyond the image's edges counts."""

    def kernel(length: int) -> Tensor:  # [length, length]
        places = torch.arange(length).to(image) / deviation
        exponents = -((places[:, None] - places) ** 2) / 2
        # Cut the tails, since a CPU is very slow with numbers that are nearly zero.
        return exponents.masked_fill(exponents < -12, -torch.inf).softmax(1)

    return kernel(image.shape[1]) @ image @ kernel(image.shape[2]).T


def spread_out(weighted: Tensor, weight: Tensor) -> Tensor:  # [C, H, W], [1, H, W] -> [C, H, W]
    """Fill in smoothly what the weight lacks of 1."""
    if max(weight.shape[1:]) == 1:
        return weighted / weight.clamp(min=1e-9)
    half, half_weight = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (weighted, weight))
    gain = 1 / half_weight.clamp(min=0.25)
    coarse = spread_out(half * gain, half_weight * gain)
    return weighted + (1 - weight) * resize(coarse, weight.shape[2], weight.shape[1])


def dilated(mask: Tensor, radius: int) -> Tensor:  # [1, H, W]
    return _over_square(mask, radius, Tensor.clamp_min_)


def eroded(mask: Tensor, radius: int) -> Tensor:  # [1, H, W]
    return _over_square(mask, radius, Tensor.clamp_max_)


def kept_detail(before: Tensor, after: Tensor) -> Tensor:  # [3, H, W] twice -> [1, H, W]
    """How much of a photo's detail its edit let through: a local regression slope.

    That much of what resampling lost (sharpness, alignment, highlights) can be put back.
    """
    before, after = ((x - box_blur(x, 2)).mean(0, keepdim=True) for x in (before, after))
    is_untouched = 1e-5 * torch.exp(-box_blur((after - before) ** 2, 4) / 1e-6)
    slope = (box_blur(before * after, 4) + is_untouched) / (box_blur(before * before, 4) + 1e-5)
    return slope.clamp(0, 1)


def fit_affine(
    colours: Tensor,  # [P, 3]
    wanted: Tensor,  # [P, 3]
    weight: Tensor | float = 1.0,  # [P, 1]
    ridge: Tensor | float = 0.0,
) -> Tensor:  # [4, 3]
    """The matrix that takes [colour, 1] closest to what is wanted, by least squares."""
    terms = F.pad(colours, (0, 1), value=1.0)
    normal = (weight * terms).T @ terms + ridge * torch.eye(4)
    return torch.linalg.pinv(normal) @ ((weight * terms).T @ wanted)


def opponent_colours(image: Tensor) -> Tensor:  # [3, H, W] twice
    """Brightness, red against green, and yellow against blue."""
    axes = image.new_tensor([[1, 1, 1], [1, -1, 0], [0.5, 0.5, -1]]) / 2
    return torch.einsum("oc,chw->ohw", axes, image)


def imagenet_normalised(image: Tensor) -> Tensor:  # [3, H, W]
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (image - mean) / deviation


def psnr(squared_error: Tensor) -> float:  # [...]
    return float(-10 * squared_error.mean().clamp(min=1e-10).log10())
