"""Views together with edits of them that were made elsewhere."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import Tensor

from ..errors import MVEditError
from ..host import Host
from ..imaging.files import read_header, read_picture
from ..imaging.operations import resize
from ..imaging.placement import size_of
from ..runtime.scratch import Scratch
from .camera import Camera, largest_size
from .folder import Folder
from .formats.transforms import FILENAME
from .layers import Layers
from .loading import LARGEST_PAINT, at_own_size, edit_layers, load_views, read_capture, stored_side
from .picking import stem_of
from .stored import Capture
from .views import View, Views


def is_output_folder(folder: Path) -> bool:
    """Its images are undistorted and upright already."""
    signs = (folder / "report.json", folder.with_name(f"{folder.name}.json"))  # a job's, a node's
    cameras = folder / FILENAME  # ComfyUI may have been told to save no workflow beside it
    is_ours = any(sign.exists() for sign in signs) or (
        cameras.is_file() and b'"mvedit":' in cameras.read_bytes()
    )
    return (folder / "images").is_dir() and is_ours


def _root_of(folder: Path) -> Path:
    """The images folder of an output stands for that output."""
    return folder.parent if folder.name == "images" and is_output_folder(folder.parent) else folder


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
    root = _root_of(folder)
    edits = read_capture(root, host) if is_output_folder(root) else capture.with_pictures(folder)
    size = min(size, max(map(stored_side, edits.photos)))
    if edits.has_cameras != capture.has_cameras:  # such as an edit of bare photos
        edits = capture.with_pictures(root / "images")
    found = {view.stem: view for view in load_views(edits, host, size)}
    for photo in edits.photos:
        if stored_side(photo) > size:
            stem = stem_of(photo.name)
            found[stem] = replace(found[stem], sharpest=partial(at_own_size, photo, host))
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
    scratch, photos, edited = host.scratch(), views.unedited or views, []
    batch = largest_size(views.cameras)
    for view, picture in zip(host.progress.track("Aligning", photos.items), images, strict=True):
        if size_of(picture) == batch:  # in which smaller views are padded
            picture = picture[:, : view.camera.height, : view.camera.width]
        edited.append(_with_edit(view, picture.float(), scratch))
    return replace(photos, items=tuple(edited), unedited=photos, edit=None)


def load_edits_of_renders(
    views: Views, folder: Path, host: Host, render: Callable[[Camera], View]
) -> Views:
    """For the views of a splat, which are in no capture. The folder holds images of their names."""
    root = _root_of(folder)
    if is_output_folder(root):
        _require_same_cameras(views, root, host)
    pictures = Folder(root / "images" if is_output_folder(root) else root)
    files = {number: pictures.find_companion(view.name, "") for number, view in enumerate(views)}
    paths = {number: pictures.files[file] for number, file in files.items() if file}
    if not paths:
        raise MVEditError(
            f"{folder} holds no image named like a view of the splat, such as {views[0].name}. "
            "Save the views with `mvedit convert SPLAT DIR`, and paint on those."
        )
    scratch, named = host.scratch(), views.subset(list(paths))
    numbers = host.progress.track("Aligning", list(paths))
    items = (
        _edit_of_render(views[n], _read_at_own_size(paths[n]), render, scratch) for n in numbers
    )
    return replace(named, items=tuple(items), unedited=named, edit=None)


def _edit_of_render(
    view: View,
    picture: Tensor,  # [3 or 4, h, w]
    render: Callable[[Camera], View],
    scratch: Scratch,
) -> View:
    """A splat looks a little different at each size. That difference is no part of the edit."""
    width, height = view.camera.width, view.camera.height
    scale = max(picture.shape[1:]) / max(width, height)
    original = render(view.camera.resized(round(scale * width), round(scale * height)))
    large = _with_edit(replace(original, name=view.name), picture, scratch).layers()
    change = resize(large.image - original.pixels(), width, height)
    unseen = None if large.unseen is None else resize(large.unseen, width, height)
    edited = view.with_edit((view.pixels() + change).clamp(0, 1), unseen, scratch)
    if scale <= 1:
        return edited
    sharpest = View.from_layers(view.name, original.camera, Layers(large.image), scratch).layers
    return replace(edited, original=lambda: original, sharpest=sharpest)


def _read_at_own_size(path: Path) -> Tensor:  # [3 or 4, h, w]
    capped = Camera.unknown(*read_header(path)[0]).capped(LARGEST_PAINT)
    return read_picture(path, (capped.width, capped.height))


def _require_same_cameras(views: Views, folder: Path, host: Host) -> None:
    own = {view.stem: view.camera for view in views}
    for photo in read_capture(folder, host).photos:
        camera = own.get(stem_of(photo.name))
        if not (camera and photo.camera.resized(camera.width, camera.height).is_like(camera)):
            raise MVEditError(
                f"The views in {folder} were made with other cameras. Use the same --up, "
                "--max-views and other camera options as when you saved them."
            )


def _with_edit(view: View, picture: Tensor, scratch: Scratch) -> View:  # [3 or 4, h, w]
    name, (width, height) = f"The edit of {view.name}", (view.camera.width, view.camera.height)
    picture = picture.to(scratch.memory.device)
    edited = view.with_edit(*edit_layers(picture, view.layers(), name), scratch)
    scale = min(LARGEST_PAINT, max(picture.shape[1:])) / max(width, height)
    if scale <= 1:
        return edited
    stored = scratch.keep(Layers(picture).to_bytes())

    def sharpest() -> Layers:
        size = (round(scale * width), round(scale * height))
        large = view.layers().map(lambda layer: resize(layer, *size))
        return Layers(edit_layers(stored()["image"] / 255, large, name)[0])

    return replace(edited, sharpest=sharpest)
