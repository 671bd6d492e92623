"""To and from the container of gsply, which does the bit packing of the quantised formats."""

from typing import Any

import torch

from ..gaussians import Gaussians


def from_gsply(data: Any) -> Gaussians:
    rest = data.shN if data.shN is not None else torch.zeros(len(data.means), 0, 3)
    parts = (data.means, data.scales, data.quats, data.opacities, data.sh0, rest)
    return Gaussians(*map(torch.as_tensor, parts))


def to_gsply(g: Gaussians) -> Any:
    from gsply import GSData

    parts = (g.means, g.log_scales.clamp(-20, 20), g.unit_quats, g.opacity_logits.clamp(-20, 20))
    arrays = (part.contiguous().numpy() for part in (*parts, g.sh_dc))
    rest = g.sh_rest.contiguous().numpy() if g.sh_degree else None
    return GSData.from_arrays(*arrays, shN=rest, format="ply")
