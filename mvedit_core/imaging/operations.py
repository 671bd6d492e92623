"""Small operations on images. An image is [C, H, W], with values in [0, 1]."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

_CPU = torch.device("cpu")
_LARGEST_FILTER = 160  # both sides' scales. Torch's antialiasing fails on a GPU from about 190


def tensor_like(values: Any, like: Tensor) -> Tensor:
    """As `like.new_tensor`, but without waiting for the GPU to finish its earlier work."""
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=like.is_cuda)


def to_bytes(image: Tensor) -> Tensor:  # [C, H, W] float -> [C, H, W] uint8
    return image.detach().clamp(0, 1).mul_(255).round_().to(torch.uint8)


def to_pil(image: Tensor) -> Image.Image:  # [1, 3 or 4, H, W]
    return Image.fromarray(to_bytes(image).permute(1, 2, 0).squeeze(2).contiguous().cpu().numpy())


def from_pil(image: Image.Image) -> Tensor:  # [C, H, W]
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255


def pixel_centres(width: int, height: int, device: torch.device = _CPU) -> Tensor:  # [H, W, 2]
    """As (x, y). The first is 0.5."""
    sides = (torch.arange(0.5, side, device=device) for side in (width, height))
    return torch.stack(torch.meshgrid(*sides, indexing="xy")).movedim(0, -1)


def normalised(pixels: Tensor, width: int, height: int) -> Tensor:  # [..., 2] -> [..., 2]
    """Pixel positions as coordinates that run from -1 to 1 between the image's edges."""
    return (pixels / tensor_like([width / 2, height / 2], pixels)).sub_(1)


def is_inside(grid: Tensor) -> Tensor:  # [..., 2] normalised -> [...] bool
    return torch.maximum(*grid.abs().unbind(-1)) <= 1


def sample(
    image: Tensor,  # [C, H, W]
    grid: Tensor,  # [h, w, 2] normalised
    mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear",
) -> Tensor:  # [C, h, w]
    """Beyond the image, its edges repeat."""
    padding = "border"
    if mode == "bicubic" or grid.is_mps:  # Apple's GPUs lack that padding
        edge = tensor_like([1 - 1 / image.shape[2], 1 - 1 / image.shape[1]], grid)
        grid, padding = grid.clamp(-edge, edge), "reflection"
    # On a CPU, torch gives each image of a batch to one thread. So bands of rows make the batch.
    is_shared = grid.is_cpu and not image.requires_grad
    bands = math.gcd(len(grid), torch.get_num_threads()) if is_shared else 1
    batch = (image.expand(bands, -1, -1, -1), grid.unflatten(0, (bands, len(grid) // bands)))
    return F.grid_sample(*batch, mode, padding, align_corners=False).transpose(0, 1).flatten(1, 2)


def resize(image: Tensor, width: int, height: int) -> Tensor:  # [C, H, W] -> [C, height, width]
    if image.is_cuda and image.shape[1] / height + image.shape[2] / width > _LARGEST_FILTER:
        return area_resize(image, width, height)
    shrinks = height < image.shape[1] or width < image.shape[2]
    return F.interpolate(image[None], (height, width), mode="bilinear", antialias=shrinks)[0]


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

    def cells(fine: int, coarse: int) -> list[tuple[Tensor, Tensor]]:  # [fine] twice
        """Along one axis, the cell on either side of each pixel, and its weight."""
        places = torch.arange(0.5, fine, device=guide.device) * (coarse / fine) - 0.5
        before, share = places.floor().long(), places % 1
        return [(before.clamp(min=0), 1 - share), ((before + 1).clamp(max=coarse - 1), share)]

    both, along_rows = torch.cat([values, coarse_guide]), cells(height, rows)
    total = values.new_zeros(len(values), height, width)
    weights, found = torch.zeros_like(guide[0]), torch.zeros_like(guide[0], dtype=torch.bool)
    for x, across in cells(width, columns):
        widened = both.index_select(2, x)
        for y, down in along_rows:
            value, cell_guide = widened.index_select(1, y).split([len(values), len(guide)])
            is_alike = (cell_guide - guide).abs_().amax(0) < tolerance
            weight = (down[:, None] * across + 1e-4) * (is_alike + 1e-9)
            total.addcmul_(weight, value)
            weights += weight
            found |= is_alike
    return total / weights, found


def area_resize(images: Tensor, width: int, height: int) -> Tensor:  # [..., H, W]
    """Each new pixel is the mean of those that it covers.

    This is adaptive pooling, which Apple's GPUs lack for sizes that do not divide.
    """

    def means(old: int, new: int) -> Tensor:  # [new, old]
        cells, pixels = (torch.arange(count, device=images.device) for count in (new, old))
        cells = cells[:, None]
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
    if image.is_cuda:
        return F.avg_pool2d(image, 2 * radius + 1, 1, radius, count_include_pad=False)

    def counts(length: int) -> Tensor:  # [length]
        before = torch.arange(length, device=image.device).clamp(max=radius)
        return (before + 1 + before.flip(0)).to(image)

    height, width = image.shape[-2:]
    return _over_square(image, radius, Tensor.add_) / (counts(height)[:, None] * counts(width))


def gaussian_blur(image: Tensor, deviation: float) -> Tensor:  # [C, H, W] twice
    """Its cost does not depend on its width. Nothing beyond the image's edges counts."""
    down, across = (_blur_matrix(n, deviation, image.dtype, image.device) for n in image.shape[1:])
    return down @ image @ across.T


@lru_cache(64)
@torch.inference_mode(False)
def _blur_matrix(
    length: int, deviation: float, dtype: torch.dtype, device: torch.device
) -> Tensor:  # [length, length]
    places = torch.arange(length, dtype=dtype, device=device) / deviation
    exponents = -((places[:, None] - places) ** 2) / 2
    # Cut the tails, since a CPU is very slow with numbers that are nearly zero.
    return exponents.masked_fill(exponents < -12, -torch.inf).softmax(1)


def spread_out(weighted: Tensor, weight: Tensor) -> Tensor:  # [C, H, W], [1, H, W] -> [C, H, W]
    """Fill in smoothly what the weight lacks of 1."""
    if max(weight.shape[1:]) == 1:
        return weighted / weight.clamp(min=1e-9)
    half, half_weight = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (weighted, weight))
    gain = 1 / half_weight.clamp(min=0.25)
    coarse = spread_out(half * gain, half_weight * gain)
    return weighted + (1 - weight) * resize(coarse, weight.shape[2], weight.shape[1])


def dilated(mask: Tensor, radius: int) -> Tensor:  # [1, H, W]
    if mask.is_cuda:
        wide = F.max_pool2d(mask, (1, 2 * radius + 1), 1, (0, radius))
        return F.max_pool2d(wide, (2 * radius + 1, 1), 1, (radius, 0))
    return _over_square(mask, radius, Tensor.clamp_min_)


def eroded(mask: Tensor, radius: int) -> Tensor:  # [1, H, W]
    return -dilated(-mask, radius)


def kept_detail(before: Tensor, after: Tensor) -> Tensor:  # [3, H, W] twice -> [1, H, W]
    """How much of a photo's detail its edit let through: a local regression slope.

    That much of what resampling lost (sharpness, alignment, highlights) can be put back.
    """
    greys = torch.stack([before.mean(0), after.mean(0)])
    before, after = greys - box_blur(greys, 2)
    products = torch.stack([(after - before) ** 2, before * after, before * before])
    change, shared, own = box_blur(products, 4).split(1)
    is_untouched = 1e-5 * fading(change / 1e-6)
    return ((shared + is_untouched) / (own + 1e-5)).clamp(0, 1)


def fading(x: Tensor) -> Tensor:  # [...]
    """exp(-x), which stops short of the tiny numbers that a CPU is very slow with."""
    return x.clamp(max=30).neg_().exp_()


def fit_affine(
    colours: Tensor,  # [P, 3]
    wanted: Tensor,  # [P, 3]
    weight: Tensor | float = 1.0,  # [P, 1]
    ridge: Tensor | float = 0.0,
) -> Tensor:  # [4, 3]
    """The matrix that takes [colour, 1] closest to what is wanted, by least squares."""
    terms = F.pad(colours, (0, 1), value=1.0)
    normal = (weight * terms).T @ terms + ridge * torch.eye(4, device=terms.device)
    return torch.linalg.pinv(normal.cpu()).to(terms) @ ((weight * terms).T @ wanted)


def opponent_colours(image: Tensor) -> Tensor:  # [3, H, W] twice
    """Brightness, red against green, and yellow against blue."""
    axes = tensor_like([[1, 1, 1], [1, -1, 0], [0.5, 0.5, -1]], image) / 2
    return torch.einsum("oc,chw->ohw", axes, image)


def imagenet_normalised(image: Tensor) -> Tensor:  # [3, H, W]
    statistics = tensor_like([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], image)
    mean, deviation = statistics[..., None, None]
    return (image - mean) / deviation


def psnr(squared_error: Tensor) -> float:  # [...]
    return float(-10 * squared_error.mean().clamp(min=1e-10).log10())
