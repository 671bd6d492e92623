"""Views together with edits of them that were made elsewhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ..errors import MVEditError
from ..host import Host
from ..imaging.files import read_header
from ..imaging.placement import size_of
from ..runtime.cache import Scratch
from .camera import largest_size
from .formats.transforms import FILENAME
from .loading import edit_layers, load_views, read_capture
from .picking import stem_of
from .stored import Capture
from .views import Views


def is_output_folder(folder: Path) -> bool:
    """Its images are undistorted and upright already."""
    signs = (folder / "report.json", folder.with_name(f"{folder.name}.json"))  # a job's, a node's
    cameras = folder / FILENAME  # ComfyUI may have been told to save no workflow beside it
    is_ours = any(sign.exists() for sign in signs) or (
        cameras.is_file() and b'"mvedit":' in cameras.read_bytes()
    )
    return (folder / "images").is_dir() and is_ours


def load_edits(
    capture: Capture | None, folder: Path, host: Host, size: int
) -> tuple[Views, list[str]]:
    """The edited views, at no more than their own size, and what a user should be told.

    The folder holds images named like the photos, or is the output of an edit.
    """
    if capture is None:
        raise MVEditError(
            "A folder of edits goes with a capture that was loaded from disk. Save these views as "
            "a capture, and load that."
        )
    root = folder.parent if folder.name == "images" and is_output_folder(folder.parent) else folder
    edits = read_capture(root, host) if is_output_folder(root) else capture.with_pictures(folder)
    size = min(size, max(max(read_header(photo.edit or photo.path)[0]) for photo in edits.photos))
    if edits.has_cameras != capture.has_cameras:  # such as an edit of bare photos
        edits = capture.with_pictures(root / "images")
    found = {view.stem: view for view in load_views(edits, host, size)}
    kept = [photo for photo in capture.photos if stem_of(photo.name) in found]
    photos = load_views(replace(capture, photos=kept), host, size)
    pairs = [(photo, found[photo.stem]) for photo in photos]
    if not pairs or not all(photo.camera.is_like(edit.camera) for photo, edit in pairs):
        raise MVEditError(
            f"{folder} is an edit of another capture, or was made with other cameras."
        )
    items = tuple(replace(edit, camera=photo.camera) for photo, edit in pairs)
    is_partial = len(kept) < len(capture.photos)
    notes = [f"{len(kept)} of the {len(capture.photos)} photos have an edit."] if is_partial else []
    return replace(photos, items=items, unedited=photos, edit=edits.edit), notes


def with_edits(views: Views, images: Sequence[Tensor], host: Host) -> Views:  # [C, h, w] each
    """The views with these images, one for each, aligned and in their place."""
    if len(images) != len(views):
        raise MVEditError(
            f"There are {len(images)} images for {len(views)} views. Give one for each, in "
            "order, or name the views that they belong to."
        )
    scratch, photos, edited = Scratch(host.temporary_folder), views.unedited or views, []
    batch = largest_size(views.cameras)
    for view, picture in zip(host.progress.track("Aligning", photos.items), images, strict=True):
        if size_of(picture) == batch:  # in which smaller views are padded
            picture = picture[:, : view.camera.height, : view.camera.width]
        layers = edit_layers(picture.float().cpu(), view.image(), f"The edit of {view.name}")
        edited.append(view.with_edit(*layers, scratch))
    return replace(photos, items=tuple(edited), unedited=photos, edit=None)
