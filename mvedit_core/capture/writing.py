"""Saving views as a capture that other trainers read: transforms.json, and a COLMAP model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ..images import kept_detail, normalised, sample, to_bytes
from ..progress import Progress
from ..store import Tensors
from .colmap_files import write_model
from .transforms import write_transforms
from .views import View, Views


def write_capture(views: Views, folder: Path, progress: Progress, full_size: bool = False) -> None:
    """With `full_size`, views that came from photos are saved at those photos' own resolution."""
    if full_size:
        pairs = zip(views, views.unedited or views, strict=True)
        views = replace(views, items=tuple(_at_full_size(*pair) for pair in pairs))
    write_transforms(views, folder, progress)
    if views.has_cameras:
        cameras = {f"{view.stem}.png": view.camera for view in views}
        write_model(cameras, views.points, folder / "sparse/0")


def _at_full_size(edit: View, photo: View) -> View:
    if photo.original is None or (large := photo.original()).camera.width <= edit.camera.width:
        return edit
    return replace(large, read=partial(_enlarged, edit, photo, large))


def _enlarged(edit: View, photo: View, large: View) -> Tensors:
    """The photo's fine detail comes back, as far as the edit kept its coarser detail."""
    camera, before, layers = edit.camera, photo.image(), edit.layers()
    pixels = large.camera.rays()[..., :2] * torch.tensor([camera.fx, camera.fy])
    grid = normalised(
        pixels + torch.tensor([camera.cx, camera.cy]), camera.width, camera.height
    ).float()
    after, own = layers.pop("image"), large.layers()
    kept = sample(kept_detail(before, after), grid)
    own["image"] = sample(after, grid, "bicubic") + kept * (
        own["image"] - sample(before, grid, "bicubic")
    )
    others = {kind: sample(layers[kind], grid) for kind in layers.keys() & {"selection", "unseen"}}
    return {kind: to_bytes(layer) for kind, layer in (others | own).items()}
