"""Image files, read as they are stored: whatever their EXIF orientation says."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from ..errors import MVEditError
from ..runtime import limits
from ..runtime.progress import overlapped
from .operations import from_pil, to_pil

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp"}
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP")  # some of Pillow's others start programs
_HUGE = 64_000_000  # pixels; such photos are decoded one at a time
_MOST_THREADS = 8
_alone = Lock()
_T = Image.Transpose
# Pillow sets a TIFF upright as it reads it. These undo that.
_UNDO = {
    2: _T.FLIP_LEFT_RIGHT, 3: _T.ROTATE_180, 4: _T.FLIP_TOP_BOTTOM, 5: _T.TRANSPOSE,
    6: _T.ROTATE_90, 7: _T.TRANSVERSE, 8: _T.ROTATE_270,
}  # fmt: skip


@contextmanager
def _beyond_pillows_limit() -> Iterator[None]:
    with _alone:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with _beyond_pillows_limit():
            image = Image.open(path, formats=_FORMATS)
        with image:
            limits.PIXELS.check(pixels := image.width * image.height, path)
            with _beyond_pillows_limit() if pixels > _HUGE else nullcontext():
                yield image
    except (MVEditError, MemoryError):
        raise
    except Exception as error:  # Pillow raises many kinds on a damaged file
        raise MVEditError(
            f"{path} cannot be read as an image ({', '.join(_FORMATS)}): {error}"
        ) from error


def _header(image: Image.Image) -> tuple[tuple[int, int], int]:
    # Image.getexif, unlike the PNG reader's own, does not decode the pixels.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    is_swapped = image.format == "TIFF" and orientation in {5, 6, 7, 8}
    return (image.height, image.width) if is_swapped else image.size, orientation


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """The (width, height) as stored, and the EXIF orientation."""
    with _opened(path) as image:
        return _header(image)


def read_focal_length(path: Path) -> object:
    """As EXIF has it, or None."""
    with _opened(path) as image:
        return Image.Image.getexif(image).get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.FocalLength)


def same_shape(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """Whether one (width, height) is the other resized, to within a pixel of rounding."""
    (width, height), large = sorted([a, b])
    scale = max(width, height) / max(large)
    return max(abs(large[0] * scale - width), abs(large[1] * scale - height)) <= 1.5 + height / 200


def read_picture(path: Path, size: tuple[int, int]) -> Tensor:  # [3 or 4, H, W]
    with _opened(path) as image:
        stored, orientation = _header(image)
        if not same_shape(stored, size):
            raise MVEditError(f"{path} has another aspect ratio than its photo.")
        if image.mode == "F":
            raise MVEditError(f"{path} holds floating-point pixels. Save it with 8 or 16 bits.")
        # JPEG can decode at a fraction of its size, which is several times faster.
        draft = image.draft(None, (3 * size[0] // 2, 3 * size[1] // 2))
        if image.format == "TIFF" and orientation in _UNDO:
            image = image.transpose(_UNDO[orientation])
        if image.mode.startswith("I"):
            levels = (np.array(image, np.int32).clip(0, 65535) + 128) // 257
            image = Image.fromarray(levels.astype(np.uint8))
        if image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):
            image = image.convert(mode)
        return from_pil(image.resize(size, Image.Resampling.LANCZOS, draft[1] if draft else None))


def save_picture(image: Tensor, path: Path) -> None:  # [C, H, W]
    _save(to_pil(image), path)


def _save(picture: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # On a photo, run-length coding is twice as fast as zlib's search, for a fifth more bytes.
    picture.save(path, compress_type=zlib.Z_RLE)


@contextmanager
def saving_pictures() -> Iterator[Callable[[Tensor, Path], None]]:
    """Yields a `save_picture` that encodes on other threads. All are saved when it ends."""
    with overlapped(min(_MOST_THREADS, torch.get_num_threads())) as start:
        yield lambda image, path: start(_save, to_pil(image), path)
