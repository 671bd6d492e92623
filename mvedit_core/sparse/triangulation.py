"""A depth for every pixel of a few views, from their dense matches."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.operations import box_blur
from ..matching.match_set import Matches
from ..matching.warp import Match

_PARTNERS = 3
_FURTHEST = 20  # times the median depth, which is where the sky goes
_LEAST_PARALLAX = 0.005  # radians
_HOW = "Take three or four photos a step apart, each showing most of what the one before it does."


def with_depth(views: Views, matches: Matches | None, host: Host) -> Views:
    """Each view's depth also has "sure", which is 0 where it was only filled in.

    Depth that came with the views, or with the matches, is used as it is.
    """
    views.require_cameras()
    if len(views) < 2:
        raise MVEditError(f"One photo shows no depth. {_HOW}")
    if matches:
        matches.require_for(views)
    scratch, photos, items = host.scratch(), views.unedited or views, []
    try:
        for index, view in enumerate(host.progress.track("Finding depth", views.items)):
            if read := view.depth or (matches and matches.views[index].depth):
                depth = (own := read())["depth"].cpu()
                if "sure" in own:  # it has been through here before
                    items.append(replace(view, depth=read))
                    continue
                inverse_depth, sure = (1 / depth).where(depth > 0, 0), depth > 0
            elif matches is None:
                raise MVEditError("These views have no depth. Give their matches too.")
            else:
                inverse_depth, sure = _triangulated(matches, index)
            inverse_depth = inverse_depth.clamp(min=float(inverse_depth[sure].median()) / _FURTHEST)
            depth = 1 / _filled(inverse_depth, sure, photos[index].image())
            items.append(replace(view, depth=scratch.keep({"depth": depth, "sure": sure})))
    finally:
        if matches:
            matches.matcher.release()
    return replace(views, items=tuple(items))


def _inverse_depth(a: Camera, b: Camera, match: Match) -> Tensor:  # [2, H, W]
    """The inverse depth at which each of a's rays meets b's, and how far that can be believed."""
    pose = torch.tensor(b.world_to_camera @ a.camera_to_world).float()
    pixels = (match.warp_ab + 1) / 2 * torch.tensor([b.width, b.height])
    seen = F.pad(pixels, (0, 1), value=1.0) @ torch.tensor(np.linalg.inv(b.intrinsics)).float().T
    turned = torch.linalg.cross(seen, a.rays() @ pose[:3, :3].T)
    moved = torch.linalg.cross(seen, pose[:3, 3].expand_as(seen))
    leverage = moved.square().sum(-1)
    inverse_depth = -(turned * moved).sum(-1) / leverage.clamp(min=1e-20)
    return torch.stack([inverse_depth, leverage * match.confidence * (match.confidence > 0.3)])


def _triangulated(matches: Matches, index: int) -> tuple[Tensor, Tensor]:  # [H, W], [H, W] bool
    views, shares = matches.views, matches.overlap[index]
    partners = [int(b) for b in np.argsort(-shares)[:_PARTNERS] if shares[b] > 0.05]
    matched = {b: matches.between(index, b).to("cpu") for b in partners}
    found = [
        _inverse_depth(views[index].camera, views[b].camera, match) for b, match in matched.items()
    ]
    if not any(match.overlap > 0.05 for match in matched.values()):
        raise MVEditError(f"{views[index].name} shares too little with the other photos. {_HOW}")
    inverse_depth, weights = torch.stack(found, 1)
    best = inverse_depth.gather(0, weights.max(0, keepdim=True).indices)
    weights = weights * ((inverse_depth - best).abs() <= 0.05 * best.abs())
    sure, parallax = weights.sum(0) > 0, (best * weights.sum(0).sqrt())[0]
    if not sure.any() or parallax[sure].median() < _LEAST_PARALLAX:
        raise MVEditError(f"The camera only turned on the spot, which shows no depth. {_HOW}")
    # A match beside an outline often belongs to the surface on its other side.
    sure &= box_blur(sure[None].float(), 2)[0] > 0.7
    return (weights * inverse_depth).sum(0) / weights.sum(0).clamp(min=1e-20), sure


def _filled(values: Tensor, known: Tensor, photo: Tensor) -> Tensor:  # [H, W], [H, W], [3, H, W]
    """Each pixel takes the value that it can reach across the least change of colour."""
    from scipy.ndimage import median_filter
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    places, colours = torch.arange(known.numel()).view_as(known), box_blur(photo, 1).flatten(1)
    a = torch.cat([places[1:].flatten(), places[:, 1:].flatten()])
    b = torch.cat([places[:-1].flatten(), places[:, :-1].flatten()])
    costs = (colours[:, a] - colours[:, b]).square().sum(0) + 1e-4
    graph = coo_array((costs.numpy(), (a.int().numpy(), b.int().numpy())), (known.numel(),) * 2)
    sources = dijkstra(
        graph, False, places[known].numpy(), return_predecessors=True, min_only=True
    )[2]
    return torch.from_numpy(median_filter(values.flatten()[sources].view_as(known).numpy(), 5))
