"""From a capture on disk to views."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import MVEditError, parsing
from ..host import Host
from ..imaging.files import read_header, read_picture, same_shape
from ..imaging.locating import aligned_edit
from ..imaging.operations import resize, sample
from ..imaging.placement import size_of
from ..runtime import limits
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from .camera import Camera
from .folder import Folder
from .formats.archive import unpack
from .formats.colmap import MODEL_FILE, read_colmap
from .formats.dataparser import frames_in
from .formats.inria import read_inria
from .formats.llff import read_llff
from .formats.photos import read_photos
from .formats.transforms import FILENAME, read_transforms
from .layers import Layers
from .lens import Lens
from .recovery import video
from .stored import Capture, Photo
from .views import View, Views

DEFAULT_SIZE = 512
MIN_SIZE = 32
LARGEST_PAINT = 2048  # pixels on the long side. Each painted one becomes a Gaussian
CAMERA_SUFFIXES = (".json", ".npy")
_COLMAP = "the COLMAP model"
# Of those that a folder holds, the first is used.
CAMERA_FILES = (FILENAME, _COLMAP, "transforms_train.json", "cameras.json", "poses_bounds.npy")


def whole_of(path: Path) -> Path:
    """A camera file stands for the capture that it lies in."""
    return path.parent if path.is_file() and path.suffix.lower() in CAMERA_SUFFIXES else path


def read_capture(path: Path, host: Host | None = None) -> Capture:
    """From a folder, a zip, a video or the camera file to use. It may have no cameras."""
    host, suffix = host or Host(), path.suffix.lower()
    if not path.exists():
        raise MVEditError(f"{path} does not exist.")
    if path.is_dir():
        return host.progress.wait_for(lambda: _read_folder(Folder(path), path))
    if suffix in CAMERA_SUFFIXES:
        return host.progress.wait_for(lambda: _read_cameras(Folder(path.parent), path.name))
    if suffix == ".zip":
        folder = unpack(path, host)
        return host.progress.wait_for(lambda: _read_folder(folder, path))
    if suffix in video.SUFFIXES:
        return video.read_video(path, host)
    raise MVEditError(
        f"{path} is not a capture. Give a folder of photos, a zip of that, or a video."
    )


def _read_folder(folder: Folder, given: Path) -> Capture:
    has_model = any(map(MODEL_FILE.fullmatch, folder.files))
    found = [n for n in CAMERA_FILES if n in folder.files or (n == _COLMAP and has_model)]
    if not found:
        names = {name: name.rpartition("/")[2] for name in folder.files}
        deeper = [
            n for n, last in names.items() if last in CAMERA_FILES or MODEL_FILE.fullmatch(last)
        ]
        if (deeper or all("/" in name for name in folder.photos)) and (inner := folder.inner()):
            return _read_folder(inner, given)
        if deeper:
            raise MVEditError(
                f"{given} has no cameras of its own, but holds {deeper[0]}. Give the folder of one "
                "capture, with its camera files beside its images folder."
            )
        return read_photos(folder, given)
    capture = _read_cameras(folder, found[0])
    found += [n for n in ("transforms_val.json", "transforms_test.json") if n in folder.files]
    if found[1:]:
        capture.notes.append(f"Used {found[0]}, and not {' or '.join(found[1:])}.")
    return capture


def _read_cameras(folder: Folder, name: str) -> Capture:
    if name == _COLMAP:
        return read_colmap(folder)
    if name not in folder.files:
        raise MVEditError(f"{name} is a hidden file. Rename it.")
    limits.CAMERA_FILE.check((path := folder.files[name]).stat().st_size, path)
    if path.suffix.lower() == ".npy":
        return read_llff(folder, name)
    with parsing(path):
        document = json.loads(path.read_bytes())
    return (read_inria if isinstance(document, list) else read_transforms)(folder, name, document)


def load_views(capture: Capture, host: Host, size: int = DEFAULT_SIZE) -> Views:
    """Undistort the photos, set them upright and cap their long side at `size`."""
    if size < MIN_SIZE:
        raise MVEditError(f"A size of {size} is too small. Use at least {MIN_SIZE}.")
    pool = ThreadPoolExecutor(min(8, torch.get_num_threads()))
    try:
        jobs = [pool.submit(_loaded, photo, size, host) for photo in capture.photos]
        views = tuple(job.result() for job in host.progress.track("Loading photos", jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    frames = frames_in(capture.folder.root, capture.applied)
    return Views(views, capture.points, splat_transforms=frames, capture=capture, edit=capture.edit)


def _loaded(photo: Photo, size: int, host: Host) -> View:
    def original() -> View:
        large = _view(replace(photo, edit=None), max(photo.camera.width, photo.camera.height))
        return _cached(large, host, on_disk=False)

    view = replace(_cached(_view(photo, size), host), original=original)
    view.read_bytes()  # a damaged photo is reported now, and not minutes into the job
    return view


def _cached(view: View, host: Host, on_disk: bool = True) -> View:
    return replace(view, read_bytes=partial(host.cached, view.key, view.read_bytes, on_disk))


def at_own_size(photo: Photo, host: Host) -> Layers:
    """Its edit at the edit's own resolution, up to LARGEST_PAINT pixels."""
    side, camera = min(LARGEST_PAINT, stored_side(photo)), photo.camera
    scale = side / max(camera.width, camera.height)
    camera = camera.resized(round(scale * camera.width), round(scale * camera.height))
    return _cached(_view(replace(photo, camera=camera), side), host, on_disk=False).layers()


def stored_side(photo: Photo) -> int:
    return max(read_header(photo.edit or photo.path)[0])


def _view(photo: Photo, size: int) -> View:
    small = photo.camera.capped(size)
    shape = (small.width, small.height, small.fx, small.fy, small.cx, small.cy)
    zoom = 1.0 if photo.lens.is_pinhole else _undistortion(photo.lens, shape)[0]
    camera = small.zoomed(zoom).turned(photo.turns)

    files = (photo.path, photo.mask, photo.selection, photo.edit, photo.edit_weight)

    def current_key() -> str:
        with parsing(photo.path):
            return digest("view", *files, photo.lens, photo.turns, camera.key)

    key = current_key()

    def build() -> Tensors:  # also runs later, if the cache has lost the view
        layers = _decode(photo, (small.width, small.height))
        if current_key() != key:
            raise MVEditError(f"{photo.path} changed during the job. Run the job again.")
        if not photo.lens.is_pinhole:
            grid = _undistortion(photo.lens, shape)[1]
            sharp = layers.map(lambda layer: sample(layer, grid, "nearest"))
            alpha = None if layers.alpha is None else sample(layers.alpha, grid, "bicubic")
            layers = replace(sharp, image=sample(layers.image, grid, "bicubic"), alpha=alpha)
        return layers.map(lambda layer: layer.rot90(photo.turns, (1, 2))).to_bytes()

    return View(photo.name, camera, key, build)


@lru_cache(maxsize=2)  # most captures have one lens
def _undistortion(
    lens: Lens, shape: tuple[int, int, float, float, float, float]
) -> tuple[float, Tensor]:  # the zoom, and [H, W, 2]
    return lens.undistort(Camera(*shape, np.eye(4)))


def _decode(photo: Photo, size: tuple[int, int]) -> Layers:
    colour = read_picture(photo.path, size)
    image, alpha, unseen = colour[:3], None, None
    if len(colour) == 4 and colour[3].min() < 1:
        image, alpha = 1 - colour[3:] * (1 - colour[:3]), colour[3:]
    if photo.edit:
        image, unseen = _read_edit(photo.edit, Layers(image, alpha), photo.turns)
    return Layers(
        image,
        alpha,
        valid=_read_mask(photo.mask, size) if photo.mask else None,
        selection=_read_mask(photo.selection, size) if photo.selection else None,
        unseen=unseen,
        edit_weight=read_picture(photo.edit_weight, size)[:1] if photo.edit_weight else None,
    )


def _read_edit(path: Path, photo: Layers, turns: int) -> tuple[Tensor, Tensor | None]:
    stored = Camera.unknown(*read_header(path)[0])
    if not same_shape(size := size_of(photo.image), (stored.width, stored.height)):
        small = stored.capped(3 * max(size) // 2)
        size = (small.width, small.height)
    return edit_layers(read_picture(path, size), photo, path, turns)


def edit_layers(
    edit: Tensor,  # [3 or 4, h, w]
    photo: Layers,
    name: object,
    turns: int = 0,
) -> tuple[Tensor, Tensor | None]:  # [3, H, W], [1, H, W]
    """The edit on its photo, and what it leaves unseen. The photo shows where it is transparent."""
    if len(edit) == 4:
        # An edit of a transparent photo has that photo's alpha, which must count only once.
        both = torch.cat([photo.image, photo.product(photo.alpha)])
        # Painting programs show a photo upright, so that is how a layer is most likely saved.
        if same_shape(size_of(upright := both.rot90(turns, (1, 2))), size_of(edit)):
            both = upright
        both = resize(both, *size_of(edit))
        alpha = both[3:].maximum(edit[3:])
        edit = both[:3].lerp(1 - alpha * (1 - edit[:3]), edit[3:] / alpha.clamp(min=1e-6))
    image, covered = aligned_edit(edit, photo.image, name, turns)
    return image, None if covered.all() else 1 - covered


def _read_mask(path: Path, size: tuple[int, int]) -> Tensor:  # [1, H, W]
    """1 where it is white, or 1 in a label image; 0 where it is black or transparent."""
    mask = read_picture(path, size)
    mask = mask[:3].amax(0, keepdim=True) * mask[3:].prod(0)
    return (mask > mask.max() / 2).float()
