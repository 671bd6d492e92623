"""Images of a splat, for people and for editors."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...capture.camera import Camera
from ...capture.layers import Layers
from ...capture.views import View, Views
from ...host import Host
from ..gaussians import Gaussians
from .rasterisers import choose_rasteriser, own_rasteriser
from .supersampling import Supersampled

_DRAWN_SIDE = 1024  # a splat was seldom trained on photos much smaller than this


def splat_views(splat: Gaussians, cameras: Sequence[Camera], host: Host) -> Views:
    """Views of a splat that has no photos. Their alpha keeps a painted background out of it."""
    size = cameras[0].width
    rasteriser = Supersampled(choose_rasteriser(host), min(4, max(1, _DRAWN_SIDE // size)))
    scratch = host.scratch()
    splat, views = splat.to(rasteriser.device), []
    for camera in host.progress.track("Photographing the splat", cameras):
        drawn = rasteriser(splat, camera)
        layers = Layers(drawn.image + 1 - drawn.alpha, drawn.alpha)
        views.append(View.from_layers(f"view_{len(views):04d}.png", camera, layers, scratch))
    return Views(tuple(views))


def depth_maps(splat: Gaussians, cameras: Sequence[Camera], host: Host) -> Iterator[Tensor]:
    """[H, W] each. The nearest surface is 1 and empty space 0, as depth ControlNets take it."""
    rasteriser = own_rasteriser(host)
    splat = splat.to(rasteriser.device)
    for camera in host.progress.track("Rendering depth", cameras):
        depth = rasteriser.depth(splat, camera)
        inverse_depth = torch.where(depth > 0, 1 / depth, 0)
        yield inverse_depth / inverse_depth.max().clamp(min=1e-12)
