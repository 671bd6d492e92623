"""New Gaussians where edited views have finer detail than a splat can show."""

import torch
from torch import Tensor

from ...capture.views import View, Views
from ...host import Host
from ...imaging.operations import gaussian_blur
from ..gaussians import Gaussians
from ..render.interface import Rasteriser
from ..surface.depth_maps import near_edge
from ..surface.fusion import Surface
from .seeding import spheres

_VIEWS = 16  # that are searched for missing detail
_FINE = 2  # pixels. Detail is what a blur of this width takes out
_MISSING = 0.02  # of a colour. A smaller error is not seen
_PIXELS_A_GAUSSIAN = 4  # of those that lack detail
_ON_SELECTED = 0.8  # the share of a pixel that selected Gaussians must paint
_MOST_ADDED = 0.6  # of the number of Gaussians that may change
_WIDTH, _OPACITY = 0.7, 0.5  # in pixels; and faint enough that training can remove a wrong one


def with_detail_seeds(
    splat: Gaussians,
    views: Views,  # it has been fitted to them roughly
    selected: Tensor,  # [N] bool: the Gaussians that the edit may change
    rasteriser: Rasteriser,
    host: Host,
) -> Gaussians:
    """Splitting Gaussians would take thousands of steps to put as many in the right places."""
    chosen = views.covering(_VIEWS)
    surface, on_device = Surface(splat, chosen, host), splat.to(rasteriser.device)
    flags = selected[:, None].expand(-1, 3).to(on_device.means)

    def candidates(view: View) -> Tensor:  # [P, 8]: position, colour, width and error
        layers, camera = view.layers(), view.camera
        drawn, depth = rasteriser(on_device, camera), surface.seen_by(camera).depth
        error = layers.image - layers.on_background(drawn.image, drawn.alpha).to(depth)
        error = (error - gaussian_blur(error, _FINE)).abs().mean(0) * ~near_edge(depth, 1)
        error *= layers.product(layers.training_weight, layers.selection, layers.alpha)[0]
        if not selected.all():  # the edge of a mask also covers a little of the background
            error *= rasteriser(on_device, camera, flags).image[0].to(depth) > _ON_SELECTED
        maps = [camera.unproject(depth), layers.image.movedim(0, -1)]
        maps.append(torch.stack([_WIDTH * depth / camera.fx, error], dim=-1))
        return torch.cat(maps, dim=-1)[error > _MISSING]

    tracked = host.progress.track("Adding detail", chosen.items)
    found = torch.cat([candidates(view) for view in tracked])
    count = min(len(found) // _PIXELS_A_GAUSSIAN, int(_MOST_ADDED * selected.sum()))
    # A draw without replacement, in proportion to the squared error.
    noise = torch.empty(len(found)).exponential_(generator=torch.Generator().manual_seed(0))
    seeds = found[(found[:, 7] ** 2 / noise.to(found)).topk(count).indices].cpu()
    return splat.joined(
        spheres(seeds[:, :3], seeds[:, 3:6], seeds[:, 6], _OPACITY, splat.sh_degree)
    )
