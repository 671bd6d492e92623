"""The pack's own socket types, and conversion to and from ComfyUI's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from comfy_api.latest import Types, io
from torch import Tensor

from ...mvedit_core.capture.camera import Camera, largest_size
from ...mvedit_core.capture.layers import Layers
from ...mvedit_core.capture.views import View, Views
from ...mvedit_core.errors import MVEditError
from ...mvedit_core.splats.gaussians import Gaussians
from ...mvedit_core.splats.upright import Y_DOWN, Vector

CATEGORY = "3d/MVEdit"
ViewsSocket = io.Custom("MVEDIT_VIEWS")
MatchesSocket = io.Custom("MVEDIT_MATCHES")


def from_splat(splat: Types.SPLAT) -> Gaussians:
    if len(splat.positions) != 1:
        raise MVEditError(f"This SPLAT is a batch of {len(splat.positions)}. Give one splat.")
    count = None if splat.counts is None else int(splat.counts[0])
    parts = (splat.positions, splat.scales, splat.rotations, splat.opacities[..., 0], splat.sh)
    return Gaussians.from_activated(*(part[0, :count].cpu() for part in parts)).cleaned("the SPLAT")


@dataclass(frozen=True)
class Orientation:
    """What is known of which way is up in a splat."""

    cameras: Sequence[Camera] = ()  # that it was fitted to, in its own coordinates
    usual_up: Vector = Y_DOWN  # by the format of its file


class _OrientedSplat(Types.SPLAT):
    """Stock nodes take it as a SPLAT. They may move it, and what they return is a plain one."""

    orientation: Orientation


def to_splat(g: Gaussians, orientation: Orientation) -> Types.SPLAT:
    parts = (g.means, g.log_scales.exp(), g.unit_quats, g.opacity_logits.sigmoid()[:, None], g.sh)
    positions, scales, rotations, opacities, sh = (part[None] for part in parts)
    splat = _OrientedSplat(positions, scales, rotations, opacities, sh)
    splat.orientation = orientation
    return splat


def orientation_of(splat: Types.SPLAT) -> Orientation:
    return splat.orientation if isinstance(splat, _OrientedSplat) else Orientation()


def to_batch(pictures: Iterable[Tensor], cameras: list[Camera], channels: int) -> Tensor:
    """From [C, h, w] each to [B, H, W, C], padded with zeros at the right and bottom."""
    width, height = largest_size(cameras)
    batch = torch.zeros(len(cameras), height, width, channels)
    for slot, picture in zip(batch, pictures, strict=True):
        slot[: picture.shape[1], : picture.shape[2]] = picture.movedim(0, -1)
    return batch


def masks_of(views: Views, pick: Callable[[Layers], Tensor | None]) -> Tensor:  # [B, H, W]
    """0 for a view that has no such layer."""
    maps = (layers.or_zeros(pick(layers)) for layers in map(View.layers, views))
    return to_batch(maps, views.cameras, 1)[..., 0]


def pictures_in(batches: Iterable[Tensor]) -> list[Tensor]:  # [B, H, W, C] each -> [C, H, W] each
    return [image.movedim(-1, 0).float().cpu() for batch in batches for image in batch]
