"""From a capture folder to views."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import MVEditError
from ..host import Host
from ..images import from_pil, sample, to_bytes
from ..store import Store, Tensors, digest
from . import colmap, transforms
from .camera import Camera
from .folder import Folder
from .lens import Lens
from .stored import Capture, Photo, opened, same_shape
from .views import View, Views

DEFAULT_SIZE = 512
MIN_SIZE = 32


def read_capture(path: Path) -> Capture:
    """Read the cameras of a capture, given its folder or its transforms.json."""
    if path.name == transforms.FILENAME:
        path = path.parent
    if not path.is_dir():
        raise MVEditError(f"{path} is not a folder. Give the folder that holds the capture.")
    folder = Folder(path)
    if transforms.FILENAME in folder.files:
        return transforms.read_transforms(folder)
    if any(map(colmap.MODEL_FILE.fullmatch, folder.files)):
        return colmap.read_colmap(folder)
    raise MVEditError(
        f"{path} has no cameras. A capture holds a transforms.json, or a COLMAP model in "
        "sparse/0, beside its images folder."
    )


def load_views(capture: Capture, host: Host, size: int = DEFAULT_SIZE) -> Views:
    """Undistort the photos, set them upright and cap their long side at `size`."""
    if size < MIN_SIZE:
        raise MVEditError(f"A size of {size} is too small. Use at least {MIN_SIZE}.")
    pool = ThreadPoolExecutor(min(8, torch.get_num_threads()))
    try:
        jobs = [pool.submit(_view, photo, size, host.store) for photo in capture.photos]
        views = tuple(job.result() for job in host.progress.track("Loading photos", jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    return Views(views, capture.points)


def _view(photo: Photo, size: int, store: Store) -> View:
    small = photo.camera.capped(size)
    shape = (small.width, small.height, small.fx, small.fy, small.cx, small.cy)
    zoom = 1.0 if photo.lens.is_pinhole else _undistortion(photo.lens, shape)[0]
    camera = small.zoomed(zoom).turned(photo.turns)
    key = digest("view", photo.path, photo.mask, photo.lens, photo.turns, camera.key)

    def build() -> Tensors:
        layers = _decode(photo, (small.width, small.height))
        if not photo.lens.is_pinhole:
            grid = _undistortion(photo.lens, shape)[1]
            for kind, layer in layers.items():
                layers[kind] = sample(layer, grid, "nearest" if kind == "mask" else "bicubic")
        return {kind: to_bytes(layer).rot90(photo.turns, (1, 2)) for kind, layer in layers.items()}

    view = View(photo.name, camera, key, lambda: store.get(key, build))
    view.read()  # a damaged photo is reported now, and not minutes into the job
    return view


@lru_cache(maxsize=2)  # most captures have one lens
def _undistortion(
    lens: Lens, shape: tuple[int, int, float, float, float, float]
) -> tuple[float, Tensor]:  # the zoom, and [H, W, 2]
    return lens.undistort(Camera(*shape, np.eye(4)))


def _decode(photo: Photo, size: tuple[int, int]) -> Tensors:  # each [C, H, W]
    colour = _read(photo.path, size)
    layers = {"image": colour[:3]}
    if len(colour) == 4 and (alpha := colour[3:]).min() < 1:
        layers = {"image": 1 - alpha * (1 - colour[:3]), "alpha": alpha}
    if photo.mask:
        mask = _read(photo.mask, size)
        # White, or 1 in a label image, keeps a pixel; black or transparent drops it.
        mask = mask[:3].amax(0, keepdim=True) * mask[3:].prod(0)
        layers["mask"] = (mask > mask.max() / 2).float()
    return layers


def _read(path: Path, size: tuple[int, int]) -> Tensor:  # [3 or 4, H, W]
    with opened(path) as image:
        if not same_shape(image.size, size):
            raise MVEditError(f"{path} does not have the shape of its photo.")
        # JPEG can decode at a fraction of its size, which is several times faster.
        draft = image.draft(None, (2 * size[0], 2 * size[1]))
        if image.mode.startswith("I"):
            image = Image.fromarray((np.array(image) / 257).round().clip(0, 255).astype(np.uint8))
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return from_pil(image.resize(size, Image.Resampling.LANCZOS, draft[1] if draft else None))
