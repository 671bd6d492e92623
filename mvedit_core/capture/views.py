"""Views: undistorted pinhole images, whose pixels are kept in the host's caches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..errors import MVEditError
from ..imaging.operations import to_bytes
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from ..runtime.scratch import Scratch
from .camera import Camera, separations, spread_order
from .layers import Layers
from .picking import pick, stem_of
from .points import Points
from .record import EditRecord
from .recovery.similarity import separations_by_appearance
from .stored import Capture

_DEPTH_POINTS = 60_000


@dataclass(frozen=True, eq=False)
class View:
    name: str  # the photo's path under the capture's image folder
    camera: Camera
    key: str  # a digest of the pixels and the camera
    read_bytes: Callable[[], Tensors]  # the layers as they are stored, on the host's pixel device
    depth: Callable[[], Tensors] | None = None  # reads "depth" [H, W]; 0 where it is not known
    original: "Callable[[], View] | None" = None  # the photo, at its own resolution
    # An edit that was made larger than the view, at that size.
    sharpest: Callable[[], Layers] | None = None

    @classmethod
    def from_layers(cls, name: str, camera: Camera, layers: Layers, scratch: Scratch) -> "View":
        read_bytes = scratch.keep(layers.to_bytes())
        stored = read_bytes()
        key = digest(camera.key, *stored, torch.cat(list(stored.values())))
        return cls(name, camera, key, read_bytes)

    @property
    def stem(self) -> str:
        return stem_of(self.name)

    def layers(self) -> Layers:
        return Layers.from_bytes(self.read_bytes())

    def pixels(self) -> Tensor:  # [3, H, W] in [0, 1]
        """The image alone. Like the layers, it is on the host's pixel device."""
        return self.read_bytes()["image"].float().div_(255)

    def image(self) -> Tensor:  # [3, H, W] in [0, 1]
        """A copy on the CPU."""
        return self.read_bytes()["image"].cpu() / 255

    def has_layer(self, name: str) -> bool:
        return name in self.read_bytes()

    def with_layers(self, layers: Layers, scratch: Scratch) -> "View":
        new = self.from_layers(self.name, self.camera, layers, scratch)
        return replace(self, key=new.key, read_bytes=new.read_bytes)

    def with_image(self, image: Tensor, scratch: Scratch) -> "View":  # [3, H, W]
        return self.with_layers(replace(self.layers(), image=image), scratch)

    def with_selection(self, selection: Tensor, scratch: Scratch) -> "View":  # [1, H, W]
        return self.with_layers(replace(self.layers(), selection=selection), scratch)

    def with_edit(self, image: Tensor, unseen: Tensor | None, scratch: Scratch) -> "View":
        """A new edit. What was known of an earlier one does not hold for it."""
        layers = replace(self.layers(), image=image, unseen=unseen, edit_weight=None)
        return replace(self.with_layers(layers, scratch), sharpest=None)


@dataclass(frozen=True, eq=False)
class Views:
    items: tuple[View, ...]
    points: Points = field(default_factory=Points)
    unedited: "Views | None" = None  # what these are edits of
    # [4, 4] each: similarity transforms that the files say may have been applied to a splat.
    splat_transforms: tuple[np.ndarray, ...] = ()
    capture: Capture | None = None  # what they were loaded from
    why_not: str = "Have them recovered when the photos are loaded."  # if they have no cameras
    edit: EditRecord | None = None  # how they were edited, if that is known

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
    def has_cameras(self) -> bool:
        return all(camera.is_known for camera in self.cameras)

    @cached_property
    def separations(self) -> np.ndarray:  # [N, N]
        """How unlike each two views are: by their cameras, or else by their looks and order."""
        if self.has_cameras:
            return separations(self.cameras)
        return separations_by_appearance(view.image() for view in self)

    @property
    def guides(self) -> list[tuple[int, int]]:
        """Each view's place, with that of each view here that guided its edit."""
        places = {view.name: index for index, view in enumerate(self)}
        records = self.edit.views.items() if self.edit else ()
        pairs = ((name, guide) for name, record in records for guide in record.guides)
        return [(places[a], places[b]) for a, b in pairs if a in places and b in places]

    def require_cameras(self) -> None:
        if not self.has_cameras:
            raise MVEditError(f"This step needs cameras, and the views have none. {self.why_not}")

    def subset(self, indices: list[int]) -> "Views":
        unedited = self.unedited and self.unedited.subset(indices)
        return replace(self, items=tuple(self[index] for index in indices), unedited=unedited)

    def places_of(self, others: "Views | None") -> dict[int, View]:
        """The others, by the place of the view here that each is a version of."""
        places = {view.stem: index for index, view in enumerate(self)}
        for other in others or ():
            camera = self[places[other.stem]].camera if other.stem in places else None
            if not (camera and other.camera.resized(camera.width, camera.height).is_like(camera)):
                raise MVEditError(f"{other.name} is not an edit of any of these views.")
        return {places[other.stem]: other for other in others or ()}

    def among(self, others: "Views") -> "Views":
        """Those that are versions of one of the others."""
        stems = {view.stem for view in others}
        return self.subset([index for index, view in enumerate(self) if view.stem in stems])

    def numbers_of(self, text: str) -> list[int]:
        """The places of the views in a list of names, or of numbers and ranges from 1."""
        return pick([view.name for view in self], text)

    def named(self, text: str) -> View:
        """One view, by its name or number. With no text, the first."""
        if len(places := self.numbers_of(text)) > 1:
            raise MVEditError(f'"{text}" names {len(places)} views. Name one.')
        return self[places[0] if places else 0]

    def without(self, indices: list[int]) -> "Views":
        return self.subset(sorted(set(range(len(self))) - set(indices)))

    def covering(self, count: int | None, keeping: "Views | None" = None) -> "Views":
        """At most `count` of them, whose viewpoints are as far apart as can be."""
        if count is None or count >= len(self):
            return self
        order = spread_order(self.separations, first := list(self.places_of(keeping)))
        return self.subset(sorted(order[: max(count, len(first))].tolist()))

    def transformed(self, transform: np.ndarray) -> "Views":  # [4, 4]
        """With the cameras put through a similarity, and without the points."""
        if np.array_equal(transform, np.eye(4)):
            return self
        items = (
            replace(v, camera=v.camera.transformed(transform), key=digest(v.key, transform))
            for v in self
        )
        unedited = self.unedited and self.unedited.transformed(transform)
        return Views(tuple(items), unedited=unedited, edit=self.edit)


def with_points(views: Views) -> Views:
    """With a point cloud that is drawn from the views' depth."""
    generator, parts = torch.Generator().manual_seed(0), []
    for view in views:
        assert view.depth
        depth = view.depth()["depth"].cpu()
        colours = to_bytes(view.image()).movedim(0, -1)
        both = torch.cat([view.camera.unproject(depth), colours], dim=-1)[depth > 0]
        parts.append(
            both[torch.randperm(len(both), generator=generator)[: _DEPTH_POINTS // len(views)]]
        )
    positions, colours = torch.cat(parts).chunk(2, 1)
    return replace(views, points=Points(positions.numpy(), colours.byte().numpy()))


def evenly(total: int, count: int) -> list[int]:
    """At most `count` indices, spread over `range(total)`."""
    count = min(count, total)
    return [step * total // count for step in range(count)]
