"""Nodes that make views, and that turn them into ComfyUI's images."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from comfy_api.latest import io, ui

from ..mvedit_core.capture.formats.photos import capture_of
from ..mvedit_core.capture.loading import MIN_SIZE, load_views, read_capture
from ..mvedit_core.capture.recovery.predicted import predicted_views
from ..mvedit_core.capture.recovery.video import SUFFIXES as VIDEO_SUFFIXES
from ..mvedit_core.capture.recovery.video import read_video
from ..mvedit_core.capture.sfm import with_cameras
from ..mvedit_core.capture.stored import Capture
from ..mvedit_core.capture.views import Views, evenly
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.garden import scene
from .adapters.host import comfy_host
from .support import folders
from .support import widgets as w
from .support.sockets import CATEGORY, ViewsSocket, to_batch

_RECOVER, _LEAVE = "recover if missing", "leave missing"


def _is_capture(path: Path) -> bool:
    if os.path.isdir(path):
        return folders.has_cameras(path) or folders.has_pictures(path)
    return path.suffix.lower() in (".zip", *VIDEO_SUFFIXES)


def _loaded(stored: Capture, size: int, cameras: str) -> io.NodeOutput:
    """Cameras that cannot be recovered stop only the nodes that need them."""
    host, why_not = comfy_host(), f'Set cameras to "{_RECOVER}" where they are loaded.'
    try:
        stored = with_cameras(stored, host) if cameras == _RECOVER else stored
    except MVEditError as error:
        why_not = str(error)
    views = replace(load_views(stored, host, size), why_not=why_not)
    summary = [f"{len(views)} views, {len(views.points)} points.", *stored.remarks()]
    summary += [] if views.has_cameras else [f"They have no cameras. {why_not}"]
    return io.NodeOutput(views, ui=ui.PreviewText("\n".join(summary)))


def _cameras() -> io.Input:
    tooltip = (
        "Whether to work out the cameras if the capture has none. A splat "
        "needs cameras. Editing only the images, with RoMa or optical flow, "
        "does not."
    )
    return io.Combo.Input(
        "cameras", [_RECOVER, _LEAVE], optional=True, advanced=True, tooltip=tooltip
    )


class LoadMultiView(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="LoadMultiView",
            display_name="Load Multi-View Capture",
            category=CATEGORY,
            description="Loads photos or a video. If there is no camera file, it works out "
            "the cameras.",
            has_intermediate_output=True,
            inputs=[
                io.Combo.Input(
                    "capture",
                    folders.listing(_is_capture),
                    tooltip=f"A folder, zip or video {folders.WHERE}.",
                ),
                w.size(),
                _cameras(),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def validate_inputs(cls, capture: str | None) -> bool | str:
        return folders.check(capture)

    @classmethod
    def fingerprint_inputs(cls, capture: str | None, **others: object) -> str | float:
        return folders.fingerprint(capture)

    @classmethod
    def execute(cls, capture: str, size: int, cameras: str = _RECOVER) -> io.NodeOutput:
        return _loaded(read_capture(folders.resolve(capture), comfy_host()), size, cameras)


class RecoverCameras(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditRecoverCameras",
            display_name="Images or Video to Views",
            category=CATEGORY,
            description="Recovers the cameras of an IMAGE batch, or of a video's best frames.",
            has_intermediate_output=True,
            inputs=[
                w.size(),
                io.Image.Input("images", optional=True, tooltip="Photos of one scene."),
                io.Video.Input(
                    "video",
                    optional=True,
                    tooltip="A video in which the camera moves around the scene.",
                ),
                _cameras(),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(
        cls,
        size: int,
        images: torch.Tensor | None = None,
        video: Any = None,
        cameras: str = _RECOVER,
    ) -> io.NodeOutput:
        if (images is None) == (video is None):
            raise MVEditError("Link either images or a video.")
        if images is not None:
            named = ((f"image_{n:04}.png", image.movedim(-1, 0)) for n, image in enumerate(images))
            return _loaded(capture_of(named, comfy_host()), size, cameras)
        source, (start, length) = video.get_stream_source(), video.get_active_trim_window()
        source = Path(source) if isinstance(source, str) else source
        return _loaded(
            read_video(source, comfy_host(), (start, start + (length or math.inf))), size, cameras
        )


class FromDepthAnything(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFromDepthAnything",
            display_name="Depth Anything 3 to Views",
            category=CATEGORY,
            description="Takes the cameras and depth that Depth Anything 3 predicted.",
            inputs=[
                io.Custom("DA3_GEOMETRY").Input(
                    "geometry", tooltip="From Depth Anything 3, run in multiview mode."
                ),
                w.size(),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(cls, geometry: dict[str, Any], size: int) -> io.NodeOutput:
        nothing = torch.zeros(1, 1, 3, 3)
        extrinsics, intrinsics = (geometry.get(k, nothing)[0] for k in ("extrinsics", "intrinsics"))
        images, depths = geometry["image"].movedim(-1, 1), geometry["depth"]
        return io.NodeOutput(
            predicted_views(images, depths, extrinsics, intrinsics, size, comfy_host())
        )


class DemoScene(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDemoScene",
            display_name="Demo Scene",
            category=CATEGORY,
            description="Photographs a generated garden, for trying the pack without a capture.",
            inputs=[
                io.Int.Input(
                    "count", default=scene.VIEWS, min=2, max=400, tooltip="Number of photos."
                ),
                io.Int.Input(
                    "size",
                    default=scene.SIZE,
                    min=MIN_SIZE,
                    max=1024,
                    tooltip="Width of each photo, in pixels.",
                ),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(cls, count: int, size: int) -> io.NodeOutput:
        return io.NodeOutput(scene.garden_views(comfy_host(), count, size))


class ViewsToImages(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditViewsToImages",
            display_name="Views to Images",
            category=CATEGORY,
            description="Makes an IMAGE batch. Smaller views are padded at the right and bottom.",
            inputs=[
                ViewsSocket.Input("views", tooltip="Edited or unedited views."),
                io.Int.Input(
                    "max_views",
                    default=0,
                    min=0,
                    max=5000,
                    tooltip="Output only this many views, evenly spread. 0 outputs all of them.",
                ),
            ],
            outputs=[
                io.Image.Output("images"),
                io.Mask.Output(
                    "masks",
                    tooltip="Black on the padding, and on the pixels that the capture's masks "
                    "hide.",
                ),
            ],
        )

    @classmethod
    def execute(cls, views: Views, max_views: int) -> io.NodeOutput:
        views = views.subset(evenly(len(views), max_views or len(views)))
        layers = (view.layers() for view in views)
        stacks = (torch.cat([each.image, each.product(each.training_weight)]) for each in layers)
        batch = to_batch(stacks, views.cameras, 4)
        return io.NodeOutput(batch[..., :3], batch[..., 3])


NODES = [LoadMultiView, RecoverCameras, FromDepthAnything, DemoScene, ViewsToImages]
