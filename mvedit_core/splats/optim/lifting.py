"""From values on pixels to values on the Gaussians that paint them."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import Camera
from ...capture.views import Views
from ...errors import MVEditError
from ...host import Host
from ...runtime.cache import Tensors
from ...runtime.checkpoints import run_resumably
from ..gaussians import Gaussians
from ..render.interface import Rasteriser

_SEEN = 0.02  # pixels painted, over all views


def lift(
    rasteriser: Rasteriser,
    gaussians: Gaussians,
    camera: Camera,
    maps: Tensor,  # [C, H, W]
) -> Tensor:  # [N, C]
    """For each Gaussian, the sum of the maps weighted by its share in each pixel.

    That is the gradient of an image by its colours, so call it with gradients on.
    """
    probe = torch.zeros_like(gaussians.sh_dc, requires_grad=True)
    painted = rasteriser(gaussians, camera, probe).image
    triples = F.pad(maps.to(painted), (0, 0, 0, 0, 0, -len(maps) % 3)).split(3)
    sums = [torch.autograd.grad(painted, probe, three, retain_graph=True)[0] for three in triples]
    return torch.cat(sums, dim=1)[:, : len(maps)]


class _Sum:
    def __init__(self, term: Callable[[int], Tensor]) -> None:
        self.term, self.total = term, torch.zeros(())

    def step(self, number: int) -> None:
        term = self.term(number)
        self.total = term.add_(self.total.to(term))

    def state(self) -> Tensors:
        return {"total": self.total}

    def restore(self, state: Tensors) -> None:
        self.total = state["total"]

    result = state


def lifted_means(
    splat: Gaussians,
    views: Views,
    maps_of: Callable[[int], Tensor],  # a view's number -> [C, H, W]
    rasteriser: Rasteriser,
    host: Host,
    key: str,
    stage: str,
) -> Tensor:  # [N, C]
    """The mean over all views. A Gaussian that none sees takes that of the nearest seen ones."""
    from scipy.spatial import KDTree

    on_device = splat.to(rasteriser.device)

    def term(number: int) -> Tensor:
        maps, view = maps_of(number), views[number]
        layers = view.layers()
        weight = layers.product(layers.training_weight)
        weighted = torch.cat([maps, torch.ones_like(maps[:1])]) * weight
        return lift(rasteriser, on_device, view.camera, weighted)

    sums = run_resumably(key, stage, len(views), lambda: _Sum(term), host)["total"]
    if not (seen := sums[:, -1] > _SEEN).any():
        raise MVEditError("No camera sees the splat. Is it the splat of this capture?")
    means, places = sums[:, :-1] / sums[:, -1:].clamp(min=_SEEN), splat.means.cpu()

    count = min(8, int(seen.sum()))

    def nearest() -> Tensor:
        tree: Any = KDTree(places[seen].numpy(), balanced_tree=False, compact_nodes=False)
        return torch.as_tensor(
            tree.query(places[~seen].numpy(), [*range(1, count + 1)], eps=1, workers=-1)[1]
        )

    known, columns = means[seen], host.progress.wait_for(nearest).T
    means[~seen] = reduce(torch.add, (known[column] for column in columns)) / count
    return means
