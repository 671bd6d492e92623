"""Views: undistorted pinhole pictures that stay on disk until they are asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np
from torch import Tensor

from ..images import to_bytes
from ..store import Scratch, Tensors, digest
from .camera import Camera, separations, spread_order


def as_shown(image: Tensor, alpha: Tensor, layers: Tensors) -> Tensor:  # [3, H, W], [1, H, W]
    """A render on black, on the background of a view with these layers: white if it has alpha."""
    return image + ("alpha" in layers) * (1 - alpha)


def stem_of(name: str) -> str:
    """A photo's name without its extension. Sub-folders stay."""
    return str(PurePosixPath(name).with_suffix(""))


@dataclass(frozen=True, eq=False)
class Points:
    positions: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.float32))  # [N, 3]
    colours: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.uint8))  # [N, 3]

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class View:
    name: str  # the photo's path under the capture's image folder
    camera: Camera
    key: str  # a digest of the pixels and the camera
    # uint8 layers: "image" [3, H, W], shown on white; perhaps these, each [1, H, W]: "alpha";
    # "mask", 0 where training ignores a pixel; "selection", which an edit keeps to; and "weight",
    # an edited pixel's in fine-tuning.
    read: Callable[[], Tensors]

    @classmethod
    def from_layers(cls, name: str, camera: Camera, layers: Tensors, scratch: Scratch) -> "View":
        layers = {kind: to_bytes(layers[kind]) for kind in sorted(layers)}
        key = digest(camera.key, *layers, *layers.values())
        return cls(name, camera, key, scratch.keep(key, layers))

    @property
    def stem(self) -> str:
        return stem_of(self.name)

    def layers(self) -> Tensors:  # each [C, H, W] in [0, 1]
        return {kind: layer / 255 for kind, layer in self.read().items()}

    def image(self) -> Tensor:  # [3, H, W] in [0, 1]
        return self.read()["image"] / 255

    def with_layers(self, layers: Tensors, scratch: Scratch) -> "View":
        return self.from_layers(self.name, self.camera, self.layers() | layers, scratch)

    def with_image(self, image: Tensor, scratch: Scratch) -> "View":  # [3, H, W]
        return self.with_layers({"image": image}, scratch)


@dataclass(frozen=True, eq=False)
class Views:
    items: tuple[View, ...]
    points: Points = field(default_factory=Points)
    unedited: "Views | None" = None  # what these are edits of
    frames: tuple[np.ndarray, ...] = ()  # [4, 4] each: where the files say that a splat may be

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[View]:
        return iter(self.items)

    def __getitem__(self, index: int) -> View:
        return self.items[index]

    @property
    def cameras(self) -> list[Camera]:
        return [view.camera for view in self]

    @property
    def key(self) -> str:
        return digest(*(view.key for view in self), self.points.positions, self.points.colours)

    @property
    def long_side(self) -> int:
        return max(max(camera.width, camera.height) for camera in self.cameras)

    @property
    def cameras_key(self) -> str:
        """The same for a set of views and for its edits."""
        return digest(*(camera.key for camera in self.cameras))

    def subset(self, indices: list[int]) -> "Views":
        unedited = self.unedited and self.unedited.subset(indices)
        return replace(self, items=tuple(self[index] for index in indices), unedited=unedited)

    def covering(self, count: int | None) -> "Views":
        """At most `count` of them, whose viewpoints are as far apart as can be."""
        if count is None or count >= len(self):
            return self
        return self.subset(sorted(spread_order(separations(self.cameras))[:count].tolist()))

    def in_frame(self, frame: np.ndarray) -> "Views":  # [4, 4]
        """With the cameras put through a similarity, and without the points."""
        if np.array_equal(frame, np.eye(4)):
            return self
        items = (
            replace(v, camera=v.camera.in_frame(frame), key=digest(v.key, frame)) for v in self
        )
        return Views(tuple(items), unedited=self.unedited and self.unedited.in_frame(frame))


def evenly(total: int, count: int) -> list[int]:
    """At most `count` indices, spread over `range(total)`."""
    count = min(count, total)
    return [step * total // count for step in range(count)]
