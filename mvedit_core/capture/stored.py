"""A capture as it lies on disk, before anything is undistorted or resized."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from ..errors import MVEditError
from ..imaging.files import read_header, read_picture, same_shape
from .camera import Camera
from .folder import Folder, short_name
from .lens import Lens
from .picking import stem_of
from .points import Points
from .record import EditRecord

_LARGEST = 1e12  # of a camera's numbers
_UPRIGHT_TURNS = {8: 1, 3: 2, 6: 3}  # EXIF orientation -> anticlockwise quarter turns


@dataclass(frozen=True)
class Photo:
    name: str
    path: Path
    camera: Camera  # for the pixels as stored
    lens: Lens
    turns: int  # anticlockwise quarter turns that set it upright
    mask: Path | None
    folder: Folder  # keeps an unpacked zip on disk
    selection: Path | None = None
    edit: Path | None = None  # an image that is shown in its place, once aligned with it
    edit_weight: Path | None = None  # saved with it, if it is itself an edit

    def upright(self, long_side: int) -> Tensor:  # [3, H, W], not undistorted
        small = self.camera.capped(long_side)
        return read_picture(self.path, (small.width, small.height))[:3].rot90(self.turns, (1, 2))


@dataclass
class Capture:
    """Readers fill it through `add`."""

    folder: Folder
    photos: list[Photo] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # name -> reason
    points: Points = field(default_factory=Points)
    notes: list[str] = field(default_factory=list)
    # [4, 4], from COLMAP's world to that of these cameras.
    applied: np.ndarray = field(default_factory=lambda: np.eye(4))
    edit: EditRecord | None = None  # if it is the output of an edit

    @property
    def has_cameras(self) -> bool:
        return all(photo.camera.is_known for photo in self.photos)

    def locate(self, written: str) -> str | None:
        """The file for a name in a camera file. A missing one is recorded as skipped."""
        found = self.folder.find_photo(written)
        if found is None:
            self.skipped[written] = "the photo is missing"
        return found

    def add(self, file: str, camera: Camera, lens: Lens, mask: str | None = None) -> None:
        name, path = short_name(file), self.folder.files[file]
        numbers = [*camera.intrinsics.flat, *camera.world_to_camera.flat, *lens.coefficients]
        sizes = (camera.fx, camera.fy, camera.width, camera.height)
        if not ((np.abs(numbers) < _LARGEST).all() and min(sizes) >= 1):
            raise ValueError(f"the camera of {name} has an invalid size, focal length or pose")
        size, orientation = read_header(path)
        if not same_shape(size, (camera.width, camera.height)):
            raise MVEditError(
                f"{name} is {size[0]}x{size[1]}, but its camera is {camera.width}x{camera.height}. "
                "It was cropped or turned after the cameras were computed; use the original photo."
            )
        mask_file = self.folder.find(mask) if mask else self.folder.find_companion(name, "masks")
        if mask and mask_file is None:
            raise MVEditError(f"The mask {mask} of {name} is missing.")
        mask_path = self.folder.files[mask_file] if mask_file else None
        turns = _UPRIGHT_TURNS.get(orientation, 0)
        camera = camera.resized(*size)
        self.photos.append(Photo(name, path, camera, lens, turns, mask_path, self.folder))

    def finish(self) -> "Capture":
        """Sort the photos, and list those beside them that have no camera."""
        if not self.photos:
            raise MVEditError(
                f"None of the photos that the cameras of {self.folder.root.name} name was found "
                f"({', '.join(list(self.skipped)[:3]) or 'they name none'}). "
                "Put them in an images folder beside the camera files."
            )
        self.photos.sort(key=lambda photo: photo.name)
        stems: dict[str, str] = {}
        for photo in self.photos:
            stem = stem_of(photo.name).casefold()
            if stem in stems:
                raise MVEditError(
                    f"Two photos would be saved under one name: {stems[stem]} "
                    f"and {photo.name}. Rename or remove one."
                )
            stems[stem] = photo.name
        homes = {photo.path.parent for photo in self.photos}
        used = {path for photo in self.photos for path in (photo.path, photo.mask)}
        for file in self.folder.photos:
            if (path := self.folder.files[file]).parent in homes and path not in used:
                self.skipped[short_name(file)] = "it has no camera"
        return self

    def with_selections(self, path: Path) -> "Capture":
        """With the masks in that folder as what is to be edited."""
        found = self._named_alike(path)
        photos = [replace(photo, selection=found.get(photo.name)) for photo in self.photos]
        is_partial = len(found) < len(photos)
        notes = [f"{len(found)} of the {len(photos)} photos have a mask."] if is_partial else []
        return replace(self, photos=photos, notes=self.notes + notes)

    def with_pictures(self, path: Path) -> "Capture":
        """With the images in that folder, which are edits of the photos, in their place."""
        found = self._named_alike(path)
        photos = [
            replace(photo, edit=found[photo.name], edit_weight=None)
            for photo in self.photos
            if photo.name in found
        ]
        missing = {p.name: f"it is not in {path}" for p in self.photos if p.name not in found}
        return replace(self, photos=photos, skipped=self.skipped | missing, edit=None)

    def _named_alike(self, path: Path) -> dict[str, Path]:
        folder = Folder(path)
        files = {p.name: folder.find_companion(p.name, "") for p in self.photos}
        if not any(files.values()):
            raise MVEditError(
                f"{path} holds no image named like a photo, such as {self.photos[0].name}."
            )
        return {name: folder.files[file] for name, file in files.items() if file}

    def remarks(self) -> list[str]:
        """What a user should be told, a line each."""
        return self.notes + [f"Skipped {name}: {why}." for name, why in self.skipped.items()]
