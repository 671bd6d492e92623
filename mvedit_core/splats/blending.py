"""Part of the way from a splat to its edit."""

from dataclasses import replace

import torch

from ..errors import MVEditError
from .gaussians import Gaussians


def blend(original: Gaussians, edited: Gaussians, amount: float) -> Gaussians:
    """Fine-tuning keeps the Gaussians' order, and appends any new ones. Those fade in."""
    count = len(original)
    same = edited.map(lambda value: value[:count])
    if len(edited) < count or same.sh_degree != original.sh_degree or not _near(original, same):
        raise MVEditError(
            "The edited splat was not fine-tuned from this original, or one of them has been "
            "moved or put in another order since, as saving a compressed PLY does."
        )
    if amount in {0, 1}:
        return edited if amount else original
    sign = (original.quats * same.quats).sum(1, keepdim=True).sign()
    same = replace(same, quats=sign * same.unit_quats)
    starts = replace(original, quats=original.unit_quats).tensors()
    mixed = Gaussians(
        **{name: starts[name].lerp(end, amount) for name, end in same.tensors().items()}
    )
    added = edited.map(lambda value: value[count:])
    faded = (amount * added.opacity_logits.sigmoid()).logit()
    return mixed.joined(replace(added, opacity_logits=faded)).bounded()


def _near(a: Gaussians, b: Gaussians) -> bool:
    moved, extent = (
        torch.linalg.vector_norm(a.means - x, dim=1) for x in (b.means, a.means.mean(0))
    )
    return bool(moved.median() <= 0.05 * extent.median())
