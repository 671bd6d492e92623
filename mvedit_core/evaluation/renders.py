"""Scores of a splat's renders, against the views that they should show."""

from collections.abc import Iterator
from statistics import fmean

from torch import Tensor

from ..capture.views import Views
from ..host import Host
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render
from .features import Likeness
from .pixels import sharpness


def renders_and_targets(
    splat: Gaussians, views: Views, host: Host
) -> Iterator[tuple[Tensor, Tensor]]:  # [3, H, W] twice
    """Both on the view's background, and equal wherever the view's training weight is 0."""
    for canvas, view in zip(render(splat, views.cameras, host), views, strict=True):
        layers = view.layers()
        target, image = layers.image, layers.on_background(canvas[:3], canvas[3:])
        yield target.lerp(image, layers.product(layers.training_weight)), target


def appearance_scores(
    splat: Gaussians, views: Views, host: Host, likeness: Likeness | None
) -> dict[str, float | None]:
    """The renders' likeness to the views, and their sharpness. Cameras are in the splat's frame."""
    likenesses, sharpnesses = [], []
    pairs = renders_and_targets(splat, views, host)
    for _ in host.progress.track("Scoring renders", views.items):
        image, target = next(pairs)
        sharpnesses.append(float(sharpness(image)))
        if likeness:
            likenesses.append(likeness(image, target))
    return {"likeness": fmean(likenesses) if likeness else None, "sharpness": fmean(sharpnesses)}
