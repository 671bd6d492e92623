"""Saving views as a capture that other trainers read: transforms.json, and a COLMAP model."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ..imaging.operations import kept_detail, sample
from ..runtime.cache import Tensors
from ..runtime.progress import Progress
from .camera import at_infinity
from .formats.colmap_files import write_model
from .formats.transforms import write_transforms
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
    return replace(large, read_bytes=partial(_enlarged, edit, photo, large))


def _enlarged(edit: View, photo: View, large: View) -> Tensors:
    """The photo's fine detail comes back, as far as the edit kept its coarser detail."""
    before, layers = photo.pixels(), edit.layers()
    own = large.layers()
    grid = at_infinity(large.camera, edit.camera, before.device)  # they share one pose
    fine_detail = own.image - sample(before, grid, "bicubic")
    kept = sample(kept_detail(before, layers.image), grid)
    enlarged = layers.map(lambda layer: sample(layer, grid))
    return replace(
        own,
        image=sample(layers.image, grid, "bicubic") + kept * fine_detail,
        selection=enlarged.selection if own.selection is None else own.selection,
        unseen=enlarged.unseen,
        edit_weight=enlarged.edit_weight,
    ).to_bytes()
