"""A set of 3D Gaussians, in the parameters that training and PLY files use."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import MVEditError
from ..runtime.cache import Tensors
from ..runtime.digests import digest, remembered_digest

_logger = logging.getLogger("mvedit")
SH_C0 = 0.28209479177387814  # colour = 0.5 + SH_C0 * sh_dc
_MAX_LOGIT = 20.0  # its sigmoid is 1 in float32
_MIN_LOG_SCALE, _MAX_LOG_SCALE = -40.0, 40.0  # a variance still fits float32
BLOCK = 2**14  # Gaussians processed at a time, so that a large splat needs no second copy


def block_slices(count: int) -> list[slice]:
    """At least one, so that an empty file is decoded and checked like any other."""
    return [slice(start, min(start + BLOCK, count)) for start in range(0, max(count, 1), BLOCK)]


@dataclass(frozen=True, eq=False)
class Gaussians:
    means: Tensor  # [N, 3]
    log_scales: Tensor  # [N, 3]
    quats: Tensor  # [N, 4] wxyz, of any length
    opacity_logits: Tensor  # [N]
    sh_dc: Tensor  # [N, 3]
    sh_rest: Tensor  # [N, (degree + 1)^2 - 1, 3]

    @classmethod
    def from_activated(
        cls,
        means: Tensor,  # [N, 3]
        scales: Tensor,  # [N, 3]
        quats: Tensor,  # [N, 4]
        opacities: Tensor,  # [N] in [0, 1]
        sh: Tensor,  # [N, K, 3]
    ) -> "Gaussians":
        """Keeps every Gaussian: opacities of 0 and 1 and scales of 0 get finite parameters."""
        logits = opacities.float().clamp(0, 1).logit()
        gaussians = cls(means, scales.float().abs().log(), quats, logits, sh[:, 0], sh[:, 1:])
        return gaussians.map(Tensor.float).bounded()

    @classmethod
    def from_blocks(cls, blocks: Iterable["Gaussians"], count: int) -> "Gaussians":
        """Contiguous, bounded and in order, except that those that cannot be rendered go last.

        `cleaned` can then drop them without a copy.
        """
        blocks = iter(blocks)
        first = next(blocks)
        # NumPy asks the system for huge pages, which are much faster to fill.
        whole = first.map(lambda x: torch.from_numpy(np.empty((count, *x.shape[1:]), np.float32)))
        front, back = 0, count
        for block in map(Gaussians.bounded, chain([first], blocks)):
            if not (keep := block.renderable()).all():
                unrenderable, block = block[~keep], block[keep]
                back -= len(unrenderable)
                whole[back : back + len(unrenderable)] = unrenderable
            whole[front : front + len(block)] = block
            front += len(block)
        return whole

    def __getitem__(self, rows: slice | Tensor) -> "Gaussians":  # [N] bool, or [M] indices
        return self.map(lambda value: value[rows])

    def __setitem__(self, rows: slice, other: "Gaussians") -> None:
        for name, value in self.tensors().items():
            value[rows] = getattr(other, name)

    def __len__(self) -> int:
        return len(self.means)

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh_rest.shape[1] + 1) - 1

    @property
    def sh(self) -> Tensor:  # [N, K, 3]
        return torch.cat([self.sh_dc[:, None], self.sh_rest], dim=1)

    @property
    def unit_quats(self) -> Tensor:  # [N, 4]
        return F.normalize(self.quats, dim=1)

    @property
    def key(self) -> str:
        return digest(*map(remembered_digest, self.tensors().values()))

    def tensors(self) -> Tensors:
        return dict(vars(self))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(**{name: function(value) for name, value in self.tensors().items()})

    def blocks(self) -> Iterator["Gaussians"]:
        """Views, which share this splat's memory."""
        return (self[rows] for rows in block_slices(len(self)))

    def base_colour_only(self) -> "Gaussians":
        return replace(self, sh_rest=self.sh_rest[:, :0])

    def to(self, device: torch.device | str) -> "Gaussians":
        return self.map(lambda value: value.to(device))

    def joined(self, other: "Gaussians") -> "Gaussians":
        return Gaussians(
            *map(torch.cat, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def where(self, chosen: Tensor, other: "Gaussians") -> "Gaussians":  # [N] bool
        """These where chosen, and the other's elsewhere."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Gaussians(*(a.where(chosen.view(-1, *[1] * (a.ndim - 1)), b) for a, b in pairs))

    def bounded(self) -> "Gaussians":
        """The same image, with finite numbers for "opaque", "invisible" and "flat"."""
        logits = self.opacity_logits.nan_to_num(math.nan, _MAX_LOGIT, -_MAX_LOGIT)
        log_scales = self.log_scales.nan_to_num(math.nan, math.inf, _MIN_LOG_SCALE)
        return Gaussians(self.means, log_scales, self.quats, logits, self.sh_dc, self.sh_rest)

    def renderable(self) -> Tensor:  # [N] bool
        keep = (self.log_scales.amax(1) <= _MAX_LOG_SCALE) & (self.quats.norm(dim=1) > 1e-12)
        for value in self.tensors().values():
            if not value.sum().isfinite():  # a sum is much faster than testing each value
                keep &= value[..., None].flatten(1).isfinite().all(1)
        return keep

    def cleaned(self, name: object) -> "Gaussians":
        """Bounded, and without the Gaussians that cannot be rendered, which are counted."""
        bounded = self.bounded()
        keep = torch.cat([block.renderable() for block in bounded.blocks()])
        if not (kept := int(keep.count_nonzero())):
            raise MVEditError(f"{name} holds no Gaussian that can be rendered.")
        if dropped := len(self) - kept:
            _logger.warning("Dropped %d Gaussians of %s that cannot be rendered.", dropped, name)
        return bounded[:kept] if keep[:kept].all() else bounded[keep]
