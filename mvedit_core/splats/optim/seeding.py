"""The Gaussians that training from scratch starts with."""

import math

import torch
from torch import Tensor

from ...capture.camera import spread
from ...capture.views import Views
from ..gaussians import SH_C0, Gaussians

_FEWEST_POINTS = 100


def seed_gaussians(views: Views, degree: int, most: int, generator: torch.Generator) -> Gaussians:
    """One faint sphere at each of the capture's points, as wide as the gaps between them."""
    from scipy.spatial import KDTree

    if len(views.points) >= _FEWEST_POINTS:
        means = torch.tensor(views.points.positions)
        colours = torch.tensor(views.points.colours) / 255
    else:
        means, colours = _guess_points(views, most // 2, generator)
    chosen = torch.randperm(len(means), generator=generator)[:most].sort().values
    means, colours = means[chosen], colours[chosen]
    gaps = torch.tensor(KDTree(means.numpy()).query(means.numpy(), k=4)[0])[:, 1:]
    widths = gaps.square().mean(1).sqrt().float().clamp(min=1e-4 * spread(views.cameras))
    return spheres(means, colours, widths, 0.1, degree)


def spheres(
    means: Tensor,  # [N, 3]
    colours: Tensor,  # [N, 3]
    widths: Tensor,  # [N]
    opacity: float,
    degree: int,
) -> Gaussians:
    count = len(means)
    return Gaussians(
        means=means,
        log_scales=widths.log()[:, None].repeat(1, 3),
        quats=torch.tensor([1.0, 0, 0, 0]).repeat(count, 1),
        opacity_logits=torch.full((count,), math.log(opacity / (1 - opacity))),
        sh_dc=(colours - 0.5) / SH_C0,
        sh_rest=torch.zeros(count, (degree + 1) ** 2 - 1, 3),
    )


def _guess_points(
    views: Views, count: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:  # positions and colours, [about count, 3]
    """Random pixels at random depths, around the distance at which the cameras' axes meet."""
    centres = torch.stack([torch.tensor(camera.centre) for camera in views.cameras])
    axes = torch.stack([torch.tensor(camera.forward) for camera in views.cameras])
    across = torch.eye(3) - axes[:, :, None] * axes[:, None]
    focus = torch.linalg.pinv(across.sum(0)) @ (across @ centres[..., None]).sum(0)
    distance = max(float(((focus.T - centres) * axes).sum(1).median()), spread(views.cameras))
    means, colours = [], []
    for view in views:
        image = view.image()
        depth = distance * 2 ** (2 * torch.rand(image.shape[1:], generator=generator) - 0.8)
        chosen = torch.randperm(depth.numel(), generator=generator)[: 4 + count // len(views)]
        means.append(view.camera.unproject(depth).flatten(0, 1)[chosen])
        colours.append(image.flatten(1).T[chosen])
    return torch.cat(means), torch.cat(colours)
