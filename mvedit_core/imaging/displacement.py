"""Undoing the small, smooth movements that an edit model gives to what it draws.

This is Lucas-Kanade optical flow from coarse to fine. An edit may have any colours, so each part
of it is compared with the reference times a local gain, which may be negative. Where the two have
nothing in common, the flow comes from the parts around.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from .operations import (
    gaussian_blur,
    is_inside,
    normalised,
    opponent_colours,
    pixel_centres,
    resize,
    sample,
)

# Long sides at which the images are compared. The lengths below are in pixels at each of them.
COARSE, FINE = (64, 128), (32, 64, 128, 256)
_STEPS = 3  # at each side
_BAND = (0.7, 3)  # without the noise of single pixels, and without slow changes of colour
_GAIN_WINDOW = 8
_NARROWEST_WINDOW = 2  # for the flow. A smaller one would follow noise
_WINDOW = 0.02  # of the long side
_WIDER_WINDOWS = ((3, 0.03), (9, 0.003))  # times the window, and the weight. They fill flat areas
_CELLS = 32  # along the long side, of the grid that holds the flow
_NOISE = 0.01**2  # of a colour. Fainter detail says nothing
_PRIOR = 0.02  # pulls the flow to zero where there is little evidence
_LARGEST = 0.06  # of the long side
_NEGLIGIBLE = 0.002  # of the long side. So little is not worth the blur of resampling
_FLOW_NOISE = 0.3  # pixels of flow that new colours alone can cause


def displacement(
    reference: Tensor,  # [3, H, W]
    image: Tensor,  # [3, H, W]
    sides: tuple[int, ...] = FINE,
) -> Tensor:  # [2, H, W]
    """For each pixel of the reference, how many pixels away the image shows it, as (x, y)."""
    height, width = reference.shape[1:]
    both = torch.cat([opponent_colours(reference), opponent_colours(image)])
    flow = reference.new_zeros(2, *_shape(reference, _CELLS)[::-1])  # in long sides
    for side in sorted({min(side, max(height, width)) for side in sides}):
        fixed, moving = _band(resize(both, *_shape(both, side))).chunk(2)
        for _ in range(_STEPS):
            flow = _stepped(fixed, moving, flow)
    return max(height, width) * _enlarged(flow, height, width)


def displaced(image: Tensor, flow: Tensor) -> Tensor:  # [C, H, W], [2, H, W] -> [C, H, W]
    """Each pixel takes the value that lies its flow away."""
    return sample(image, _sources(flow), "bicubic")


def in_frame(flow: Tensor) -> Tensor:  # [2, H, W] -> [1, H, W]
    """1 where `displaced` has a pixel to take."""
    return is_inside(_sources(flow))[None].float()


def registered(edit: Tensor, photo: Tensor) -> Tensor:  # [3, H, W]
    """The edit with its outlines back on the photo's. Parts that did not move stay untouched."""
    flow = displacement(photo, edit, FINE)
    least = max(_FLOW_NOISE, _NEGLIGIBLE * max(edit.shape))
    has_moved = (flow[:1].hypot(flow[1:]) / least - 1).clamp(0, 1)
    if not has_moved.any():
        return edit
    flow = flow * has_moved
    moved, moved_photo = displaced(torch.cat([edit, photo]), flow).chunk(2)
    # What was moved out of the frame gets the photo's detail back.
    lost = (1 - in_frame(flow)) * (photo - moved_photo)
    return (moved + lost).clamp(0, 1).where(has_moved > 0, edit)


def shared_detail(photo: Tensor, edit: Tensor) -> Tensor:  # [3, H, W] twice -> [1, H, W]
    """Near 1 where the edit only gave the photo other colours, and near 0 where it drew anew."""
    height, width = photo.shape[1:]
    size = _shape(photo, min(FINE[-1], max(height, width)))
    before, after = (_band(opponent_colours(resize(image, *size))) for image in (photo, edit))
    own, shared, other = _moments(before, after)
    correlation = (shared.abs().sum(0) + _NOISE) / ((own * other).sqrt().sum(0) + _NOISE)
    return resize(correlation[None], width, height)


def _sources(flow: Tensor) -> Tensor:  # [2, H, W] -> [H, W, 2] normalised
    height, width = flow.shape[1:]
    centres = pixel_centres(width, height, flow.device)
    return normalised(centres + flow.movedim(0, -1), width, height)


def _shape(image: Tensor, side: int) -> tuple[int, int]:  # [C, H, W]
    """Its width and height, with this long side."""
    scale = side / max(image.shape[1:])
    return max(2, round(image.shape[2] * scale)), max(2, round(image.shape[1] * scale))


def _enlarged(flow: Tensor, height: int, width: int) -> Tensor:  # [2, h, w] -> [2, H, W]
    return F.interpolate(flow[None], (height, width), mode="bilinear")[0]


def _band(image: Tensor) -> Tensor:  # [C, H, W] twice
    return gaussian_blur(image, _BAND[0]) - gaussian_blur(image, _BAND[1])


def _moments(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:  # [3, h, w] each
    """The local means of a a, a b and b b."""
    return gaussian_blur(torch.cat([a * a, a * b, b * b]), _GAIN_WINDOW).chunk(3)


def _stepped(fixed: Tensor, moving: Tensor, flow: Tensor) -> Tensor:
    """One step of Gauss-Newton, of at most a pixel. The images are [3, h, w]."""
    side = max(fixed.shape[1:])
    pixels = side * _enlarged(flow, *fixed.shape[1:])
    moved = sample(moving, sources := _sources(pixels))
    own, shared, other = _moments(fixed, moved)
    gain = shared / (own + _NOISE)
    precision = is_inside(sources) / ((other - gain * shared).clamp(min=0) + _NOISE)
    down, right = (gain * slope for slope in torch.gradient(fixed, dim=(1, 2)))
    wanted = (gain * fixed - moved + right * pixels[0] + down * pixels[1]) / side
    terms = (right * right, right * down, down * down, right * wanted, down * wanted)
    sums = torch.stack([(precision * term).sum(0) for term in terms])
    sums = resize(sums, flow.shape[2], flow.shape[1])
    window = max(_WINDOW, _NARROWEST_WINDOW / side) * _CELLS
    wider = (share * gaussian_blur(sums, times * window) for times, share in _WIDER_WINDOWS)
    xx, xy, yy, x, y = sum(wider, gaussian_blur(sums, window))
    xx, yy = xx + _PRIOR, yy + _PRIOR
    solved = torch.stack([yy * x - xy * y, xx * y - xy * x]) / (xx * yy - xy * xy)
    return (flow + (solved - flow).clamp(-1 / side, 1 / side)).clamp(-_LARGEST, _LARGEST)
