"""Photographing the garden."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera, look_at
from ..capture.layers import Layers
from ..capture.points import Points
from ..capture.views import View, Views
from ..host import Host
from ..imaging.operations import to_bytes
from ..matching.depth import reproject
from ..matching.warp import Match
from .layout import garden
from .solids import trace

VIEWS, SIZE = 24, 256
_FLIP = torch.tensor([1.0, -1, -1])  # between the world, whose y points down, and the layout
_SUN = F.normalize(torch.tensor([0.55, 0.85, 0.5]), dim=0)
_POINTS = 12_000


def orbit(count: int, size: int) -> list[Camera]:
    """A ring of cameras, 4:3, that rise and fall as they look down on the cottage."""
    cameras, width, height = [], size, size * 3 // 4
    for index in range(count):
        around = 0.35 + math.tau * index / count
        above = math.radians(34 + 5 * math.sin(3 * around))
        ground = math.cos(above)
        eye = 6 * np.array(
            [ground * math.sin(around), -math.sin(above), -ground * math.cos(around)]
        )
        target = np.array([0, -0.8, 0])
        pose = look_at(target + eye, target, np.array([0, -1.0, 0]))
        cameras.append(Camera(width, height, 1.05 * size, 1.05 * size, width / 2, height / 2, pose))
    return cameras


def _cast(camera: Camera) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each pixel's depth [H, W], and the point [R, 3], normal [R, 3] and solid [R] there."""
    eye = torch.tensor(camera.centre).float() * _FLIP
    rays = camera.unproject(torch.ones(camera.height, camera.width)).flatten(0, 1) * _FLIP - eye
    directions = F.normalize(rays, dim=1)
    distances, normals, owners = trace(garden(), eye.expand_as(rays), directions)
    depth = (distances / rays.norm(dim=1)).view(camera.height, camera.width)
    return depth, eye + distances[:, None] * directions, normals, owners


def exact_depth(camera: Camera) -> Tensor:  # [H, W]
    return _cast(camera)[0]


def exact_match(a: Camera, b: Camera) -> Match:
    return reproject(a, exact_depth(a), b, exact_depth(b), tolerance=0.005)


def photograph(camera: Camera) -> Tensor:  # [3, H, W]
    """Four rays a pixel. Every surface is matt, so a point has one colour in all views."""
    fine, solids = camera.resized(2 * camera.width, 2 * camera.height), garden()
    _, points, normals, owners = _cast(fine)
    colours = torch.zeros_like(points)
    for index in owners.unique().tolist():
        rays, solid = (owners == index).nonzero()[:, 0], solids[index]
        colours[rays] = solid.paint(points[rays] - torch.tensor(solid.centre))
    in_sun = trace(solids, points + 2e-3 * normals, _SUN.expand_as(points))[0].isinf()
    sun = ((normals @ _SUN).clamp(min=0) * in_sun)[:, None] * torch.tensor([0.56, 0.5, 0.38])
    sky = (0.9 + 0.1 * normals[:, 1:2]) * torch.tensor([0.64, 0.67, 0.76])
    return F.avg_pool2d((colours * (sun + sky)).T.unflatten(1, (fine.height, -1)), 2).clamp(0, 1)


def garden_views(host: Host, count: int = VIEWS, size: int = SIZE) -> Views:
    """The garden as a capture, with surface points such as structure from motion would find."""
    scratch, generator = host.scratch(), torch.Generator().manual_seed(0)
    views, positions, colours = [], [], []
    for camera in host.progress.track("Photographing the garden", orbit(count, size)):
        image = photograph(camera)
        name = f"garden_{len(views):03d}.png"
        views.append(View.from_layers(name, camera, Layers(image), scratch))
        chosen = torch.randperm(image[0].numel(), generator=generator)[: _POINTS // count]
        positions.append(camera.unproject(exact_depth(camera)).flatten(0, 1)[chosen])
        colours.append(to_bytes(image).flatten(1).T[chosen])
    return Views(tuple(views), Points(torch.cat(positions).numpy(), torch.cat(colours).numpy()))
