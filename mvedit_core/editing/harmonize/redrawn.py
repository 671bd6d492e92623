"""Which parts of a scene its edits drew anew, and which they only gave other colours."""

import torch
from torch import Tensor

from ...capture.camera import Camera
from ...capture.views import Views
from ...imaging.displacement import registered, shared_detail
from ...imaging.operations import dilated, eroded
from ...runtime.digests import digest
from ...splats.gaussians import Gaussians
from ...splats.optim.lifting import lifted_means
from ...splats.optim.refitting import Refitter, coverage_weight
from ..request import wanted_in

_EDITS = 16  # that are looked at
# Of the detail that edits share with their photos. Restylings by diffusion models have about 0.3,
# and edits that keep the shapes have over 0.7.
_REDRAWN, _KEPT = 0.55, 0.7
_GAP = 0.02  # of the views. So much that the splat lacks, such as sky, needs the photos' matches
_SPECK = 0.02  # of the long side. Training leaves shadows transparent, but those are no gaps


def _covered(alpha: Tensor) -> Tensor:  # [1, H, W] twice
    radius = round(_SPECK * max(alpha.shape))
    return coverage_weight(eroded(dilated(alpha, radius), radius))


class Redrawn:
    def __init__(self, refitter: Refitter, edits: Views, splat: Gaussians | None = None) -> None:
        """`edits` know their photos, and are in the splat's frame. Needs gradients on."""
        self.rasteriser, self.edits = refitter.rasteriser, edits.covering(_EDITS)
        splat, photos = refitter.splat if splat is None else splat, self.edits.unedited
        assert photos

        def maps_of(number: int) -> Tensor:
            photo = photos[number].pixels()
            return shared_detail(photo, registered(self.edits[number].pixels(), photo))

        key = digest("redrawn", splat.key, self.edits.key, photos.key, self.rasteriser.factor)
        stage, host = "Comparing edits with photos", refitter.host
        shared = lifted_means(splat, self.edits, maps_of, self.rasteriser, host, key, stage)
        self.device = host.pixel_device
        self.splat = splat.to(self.rasteriser.device)
        self.shared = shared.expand(-1, 3).to(self.rasteriser.device)

    @torch.no_grad()
    def seen_by(self, camera: Camera) -> Tensor:  # [1, H, W]
        """1 where the scene was drawn anew. 0 where it was not, or where the splat lacks it."""
        drawn = self.rasteriser(self.splat, camera, self.shared)
        shared = drawn.image[:1] / drawn.alpha.clamp(min=1e-6)
        redrawn = ((_KEPT - shared) / (_KEPT - _REDRAWN)).clamp(0, 1)
        return (redrawn * _covered(drawn.alpha)).to(self.device)

    def share(self) -> float:
        """Of what is to be edited."""
        pairs = [(self.seen_by(view.camera), wanted_in(view)) for view in self.edits]
        redrawn = sum(float((seen * wanted).sum()) for seen, wanted in pairs)
        return redrawn / (sum(float(wanted.sum()) for _, wanted in pairs) + 1e-9)

    @torch.no_grad()
    def has_gaps(self) -> bool:
        """Whether the splat lacks a part of what is to be edited."""
        gaps = [
            wanted_in(view)
            * (1 - _covered(self.rasteriser(self.splat, view.camera).alpha).to(self.device))
            for view in self.edits
        ]
        return sum(float(gap.mean()) for gap in gaps) > _GAP * len(gaps)
