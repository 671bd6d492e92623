"""The practice editor with a fault of real editors: it moves what it draws."""

import torch
import torch.nn.functional as F

from mvedit_core.editors.loading import load_sampler
from mvedit_core.imaging.displacement import displaced

MOST = 0.02  # of the long side


def random_flow(seed, height, width, most=MOST):
    """[2, H, W] in pixels: a few smooth bumps, the largest of which is `most` long."""
    knots = torch.randn(1, 2, 5, 5, generator=torch.Generator().manual_seed(seed))
    flow = F.interpolate(knots, (height, width), mode="bicubic", align_corners=True)[0]
    return flow * most * max(height, width) / flow.norm(dim=0).max()


class DisplacedEditor:
    """The model is shown a displaced photo, so each of its predictions is displaced.

    Guidance then meets the fault at every step, as it does with a real editor.
    """

    def __init__(self, prompt, host):
        self.inner = load_sampler("practice", prompt, host)
        self.vae, self.size, self.sigma_at = self.inner.vae, self.inner.size, self.inner.sigma_at
        self.editor = self.inner.editor

    def sample(self, images, seeds, *others):
        moved = [
            displaced(image, random_flow(seed, *image.shape[1:])).clamp(0, 1)
            for image, seed in zip(images, seeds, strict=True)
        ]
        return self.inner.sample(torch.stack(moved), seeds, *others)
