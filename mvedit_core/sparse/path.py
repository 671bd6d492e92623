"""Frames along a path through a few views, and taking them back once their holes are filled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from ..capture.camera import Camera
from ..capture.recovery.keypoints import Features, sift, solve_pose
from ..capture.tour import along, short_route
from ..capture.views import View, Views, with_points
from ..errors import MVEditError
from ..host import Host
from ..imaging.files import same_shape
from ..imaging.operations import resize
from ..imaging.placement import Size, size_of
from ..matching.match_set import Matches
from .triangulation import with_depth
from .warping import drawn_at, inpainted

MOST_VIEWS = 6  # up to which a capture counts as sparse
FRAMES, STEPS = 73, 5000  # the paper makes 50 to 75 views; video models take 4n + 1
_SIFT_SIDE = 768


@dataclass(frozen=True)
class CameraPath:
    sources: Views  # with depth, in the order of the path
    frames: Views  # drawn from them, with holes


def in_path_order(views: Views) -> Views:
    views.require_cameras()
    return views.subset(short_route(list(range(len(views))), views.separations))


def for_video_models(camera: Camera, frames: int, width: int, height: int) -> tuple[int, Size]:
    """4n + 1 frames, and sides that divide by 16. A side of 0 follows the camera's shape."""
    scale = width / camera.width or height / camera.height or 1
    sides = (width or scale * camera.width, height or scale * camera.height)
    width, height = (16 * max(1, round(side / 16)) for side in sides)
    return 4 * round((frames - 1) / 4) + 1, (width, height)


def camera_path(
    views: Views,
    matches: Matches | None,
    host: Host,
    frames: int = FRAMES,
    size: Size | None = None,
) -> CameraPath:
    """Each view's own camera is among the frames'. `size` crops them to that shape."""
    sources, scratch = (
        in_path_order(with_depth(views, matches, host)),
        host.scratch(),
    )
    if frames < len(sources):
        raise MVEditError(f"A path through {len(sources)} views needs at least as many frames.")
    cameras = along(
        sources.cameras, np.linspace(0, frames - 1, len(sources)).round(), np.arange(frames)
    )
    drawn = []
    for camera in host.progress.track("Drawing the path", cameras):
        camera = camera.cropped_to(*size) if size else camera
        layers = drawn_at(camera, sources)
        drawn.append(View.from_layers(f"between/{len(drawn):04}.png", camera, layers, scratch))
        host.progress.preview(layers.image)
    return CameraPath(sources, Views(tuple(drawn)))


def filled_views(path: CameraPath, host: Host, images: Sequence[Tensor] | None = None) -> Views:
    """The sources and the frames, to train on. `images` [3, h, w] are a video model's frames."""
    if images is None:
        frames = (view.layers() for view in path.frames)
        images = [inpainted(each.image, each.or_zeros(each.unseen)) for each in frames]
    drawn = path.frames[0].image()
    if len(images) != len(path.frames) or not same_shape(size_of(images[0]), size_of(drawn)):
        raise MVEditError(
            f"The {len(images)} frames do not fit the path's {len(path.frames)}. Give the video "
            "model the path's width, height and length, or have the frames' cameras recovered."
        )
    scratch, filled = host.scratch(), []
    for view, picture in zip(
        host.progress.track("Filling", path.frames.items), images, strict=True
    ):
        filled.append(
            view.with_image(resize(picture, view.camera.width, view.camera.height), scratch)
        )
    return _together(path.sources, filled)


def located_views(sources: Views, images: Iterable[Tensor], host: Host) -> Views:  # [3, h, w]
    """The same, for frames whose cameras are not known. Each is placed by its features.

    They are taken to have the first source's lens, cropped to their shape.
    """

    def features(image: Tensor, camera: Camera) -> tuple[Features, Camera]:
        large = camera.resized(2 * camera.width, 2 * camera.height).capped(_SIFT_SIDE)
        return sift(resize(image, large.width, large.height), host), large

    known = []
    for view in sources:
        assert view.depth
        (found, large), own = features(view.image(), view.camera), view.depth()
        depth = resize((own["depth"] * own["sure"])[None], large.width, large.height)
        sure = resize(own["sure"][None].float(), large.width, large.height) > 0.99
        known.append(found.lifted(large, (depth * sure)[0].cpu()))
    scratch, placed, lost = host.scratch(), [], []
    for number, picture in enumerate(images):
        host.progress.poll()
        lens = sources[0].camera.cropped_to(*size_of(picture)).capped(sources.long_side)
        found, large = features(picture, lens)
        pixels, points = map(
            np.vstack, zip(*(found.paired_with(other) for other in known), strict=True)
        )
        if (solved := solve_pose(pixels, points, large, host)) is None:
            lost.append(str(number + 1))
            continue
        layers = drawn_at(camera := replace(lens, world_to_camera=solved[0]), sources)
        layers = replace(layers, image=resize(picture, camera.width, camera.height))
        placed.append(View.from_layers(f"between/{number:04}.png", camera, layers, scratch))
    if not placed:
        raise MVEditError("No frame of the video looks like the views. Was it made from them?")
    if lost:
        host.progress.say(f"These frames could not be placed, and are left out: {', '.join(lost)}.")
    return _together(sources, placed)


def _together(sources: Views, frames: list[View]) -> Views:
    return Views((*sources, *frames), with_points(sources).points)
