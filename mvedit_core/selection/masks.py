"""Marking what is to be edited, from a batch of masks."""

from dataclasses import replace

import torch
from torch import Tensor

from ..capture.camera import largest_size
from ..capture.views import Views
from ..errors import MVEditError
from ..host import Host
from ..imaging.files import same_shape
from ..imaging.operations import resize


def with_selections(views: Views, masks: Tensor, host: Host) -> Views:  # [len(views), H, W]
    """The masks have the shape of a batch of the views: smaller ones are padded."""
    width, height = largest_size(views.cameras)
    if len(masks) != len(views) or not same_shape(
        (masks.shape[2], masks.shape[1]), (width, height)
    ):
        raise MVEditError(
            f"There are {len(masks)} masks of {masks.shape[2]}x{masks.shape[1]} for {len(views)} "
            f"views of {width}x{height}. Make them from a batch of all the views."
        )
    scratch, marked = host.scratch(), []
    for view, mask in zip(host.progress.track("Selecting", views.items), masks, strict=True):
        mask = resize(mask[None].to(host.pixel_device, torch.float32), width, height)
        selection = mask[:, : view.camera.height, : view.camera.width]
        marked.append(view.with_selection(selection, scratch))
    return replace(views, items=tuple(marked))
