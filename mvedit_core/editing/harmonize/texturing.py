"""Fine detail for the consensus. Each surface takes it from one edit, since an average would blur.

This is view selection as in texturing a mesh (Waechter et al. 2014).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import Camera
from ...capture.views import View, Views
from ...imaging.operations import gaussian_blur, sample
from ...matching.depth import DEPTH_TOLERANCE, reproject
from ...splats.surface.depth_maps import near_edge, subsampled
from ...splats.surface.fusion import Surface, normals_of
from .consensus import Consensus

_SOURCES, _VIEWS_A_SOURCE = 16, 8  # the least number of edits that give detail, and how it grows
_NEAREST = 10  # of them, that one view looks at
# As shares of the long side.
_DETAIL = 0.012  # finer bands come from one edit, and coarser ones from the consensus
_SMOOTHING = 0.016  # of the scores, so that the choice does not speckle
_FEATHER = 0.004  # at outlines
_STRONGEST = 0.25  # of a colour. A stronger difference is a misplaced edge, and not texture
_COLOUR = 0.5  # the share of colour detail that is kept. It is mostly noise
_DECISIVENESS = 8  # an edit with a fifth more pixels on a surface gets four times the weight
_OUTLIER_COST = 4.5  # in log pixels, for a disagreement of 1
_ALIASING = 0.5  # in log pixels. A view with fewer than the source's gets fainter detail


@dataclass(frozen=True)
class _Source:
    camera: Camera
    depth: Tensor  # [H, W]
    maps: Tensor  # [6, H, W]: detail (3), score, resolution, and 0 at outlines


class Texture:
    def __init__(self, consensus: Consensus, edits: Views) -> None:
        """`edits` have their cameras in the splat's frame."""
        self.consensus, host = consensus, consensus.refitter.host
        chosen = edits.covering(max(_SOURCES, len(edits) // _VIEWS_A_SOURCE))
        scratch = host.scratch()
        renders = Views(tuple(v.with_image(consensus.render(v), scratch) for v in chosen))
        self.surface = Surface(consensus.splat, renders, host)
        self.names = {edit.name for edit in chosen}
        tracked = host.progress.track("Choosing the detail", chosen.items)
        self.sources = [self._source(edit) for edit in tracked]

    def _source(self, edit: View) -> _Source:
        aligned, camera = self.consensus.aligned(edit), edit.camera
        depth, side = self.surface.seen_by(camera).depth, max(camera.width, camera.height)
        detail = aligned.image - aligned.render
        detail = detail - gaussian_blur(detail, _DETAIL * side)
        detail = detail.mean(0, keepdim=True).lerp(detail, _COLOUR)
        detail = _STRONGEST * (detail / _STRONGEST).tanh() * aligned.inlier_weight
        resolution = gaussian_blur(_log_resolution(camera, depth), _SMOOTHING * side)
        score = resolution - _OUTLIER_COST * aligned.disagreement
        # An edit's outline is never exactly the surface's, so the background would leak over it.
        inside = ~near_edge(depth, max(1, round(_FEATHER * side)))
        inside = F.pad(inside[None, 2:-2, 2:-2], (2, 2, 2, 2))  # the frame is an outline too
        inside = gaussian_blur(inside.float(), _FEATHER * side) ** 2
        return _Source(camera, depth, torch.cat([detail, score, resolution, inside]))

    def image(self, view: View) -> Tensor:  # [3, H, W]
        """The consensus with its detail. Scores lie on the surface, so all views choose alike."""
        camera = view.camera
        depth, side = self.surface.seen_by(camera).depth, max(camera.width, camera.height)
        own_resolution = gaussian_blur(_log_resolution(camera, depth), _FEATHER * side)
        details, scores = [], []
        for source in self._seeing_most(camera, depth):
            match = reproject(camera, depth, source.camera, source.depth, DEPTH_TOLERANCE)
            found = sample(source.maps, match.warp_ab)
            detail, score, resolution, inside = found.split([3, 1, 1, 1])
            confidence = (2 * match.confidence).clamp(max=1) * inside
            sharpness = (own_resolution - resolution + _ALIASING).exp().clamp(max=1)
            details.append(detail * sharpness * confidence)
            scores.append(score + (confidence + 1e-9).log())
        weights = (_DECISIVENESS * torch.stack(scores)).softmax(0)
        return (self.consensus.render(view) + (weights * torch.stack(details)).sum(0)).clamp(0, 1)

    def _seeing_most(self, camera: Camera, depth: Tensor) -> list[_Source]:  # [H, W]
        small = camera.capped(32)
        coarse = subsampled(depth, small)

        def overlap(source: _Source) -> float:
            return reproject(small, coarse, source.camera, source.depth, DEPTH_TOLERANCE).overlap

        return sorted(self.sources, key=overlap, reverse=True)[:_NEAREST]


def _log_resolution(camera: Camera, depth: Tensor) -> Tensor:  # [H, W] -> [1, H, W]
    """The logarithm of the pixels on a unit of surface."""
    facing = normals_of(camera, depth)[1].clamp(min=0.05)
    return (facing * (camera.fx / depth.where(depth > 0, depth.max() + 1e-9)) ** 2).log()[None]
