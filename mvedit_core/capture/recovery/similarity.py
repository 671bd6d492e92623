"""Guessing which photos are neighbours, where there are no cameras to say."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...imaging.operations import resize


def _descriptor(image: Tensor) -> Tensor:  # [3, H, W] -> [D]
    """The image's layout, and the colours of each quarter."""
    layout, small = resize(image, 8, 8), resize(image, 48, 48)
    bins = ((small * 5.999).long() * torch.tensor([36, 6, 1])[:, None, None]).sum(0)
    colours = F.adaptive_avg_pool2d(F.one_hot(bins, 216).movedim(-1, 0).float(), 2).sqrt()
    parts = (0.5 * F.normalize((layout - layout.mean()).flatten(), dim=0), colours.flatten())
    return torch.cat(parts)


def separations_by_appearance(images: Iterable[Tensor]) -> np.ndarray:  # [3, H, W] each -> [N, N]
    """Photos that follow each other were usually taken side by side, so those count as nearer."""
    from scipy.spatial.distance import cdist

    descriptors = np.stack([_descriptor(image).numpy() for image in images])
    places = np.arange(len(descriptors))
    return cdist(descriptors, descriptors) * (1 - 0.5 ** abs(places[:, None] - places) * 0.8)
