"""A set of 3D Gaussians, in the parameters that training and PLY files use."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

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
        finite = [
            value[..., None].flatten(1).isfinite().all(1) for value in self.tensors().values()
        ]
        sized = (self.log_scales <= _MAX_LOG_SCALE).all(1)
        return torch.stack(finite).all(0) & sized & (self.quats.norm(dim=1) > 1e-12)

    def cleaned(self, name: object) -> "Gaussians":
        """Bounded, and without the Gaussians that cannot be rendered, which are counted."""
        bounded = self.bounded()
        keep = bounded.renderable()
        if not keep.any():
            raise MVEditError(f"{name} holds no Gaussian that can be rendered.")
        if dropped := int((~keep).sum()):
            _logger.warning("Dropped %d Gaussians of %s that cannot be rendered.", dropped, name)
            return bounded.map(lambda value: value[keep])
        return bounded
