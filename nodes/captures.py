"""Nodes that make views, and that turn them into ComfyUI's images."""

import os
from pathlib import Path

import torch
from comfy_api.latest import io, ui

from ..mvedit_core.capture.loading import (
    CAMERA_FILES,
    DEFAULT_SIZE,
    MIN_SIZE,
    load_views,
    read_capture,
)
from ..mvedit_core.capture.selecting import with_selections
from ..mvedit_core.capture.views import Views, evenly
from ..mvedit_core.garden import scene
from . import folders
from .host import comfy_host
from .sockets import CATEGORY, ViewsSocket, to_batch


def _is_capture(path: Path) -> bool:
    if not os.path.isdir(path):
        return path.suffix.lower() == ".zip"
    signs = (*CAMERA_FILES, "sparse", "colmap/sparse", "cameras.bin", "cameras.txt")
    return any(os.path.exists(path / sign) for sign in signs)


class LoadMultiView(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="LoadMultiView",
            display_name="Load Multi-View Capture",
            category=CATEGORY,
            description="Loads photos with their cameras: COLMAP, NeRF, LLFF or 3DGS.",
            inputs=[
                io.Combo.Input(
                    "capture",
                    folders.listing(_is_capture),
                    tooltip=f"A folder or zip {folders.WHERE}.",
                ),
                io.Int.Input(
                    "size",
                    default=DEFAULT_SIZE,
                    min=MIN_SIZE,
                    max=16384,
                    tooltip="Cap on the long side, in pixels. Photos are never enlarged.",
                ),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def validate_inputs(cls, capture: str | None) -> bool | str:
        return folders.check(capture)

    @classmethod
    def fingerprint_inputs(cls, capture: str | None, size: int) -> str | float:
        return folders.fingerprint(capture)

    @classmethod
    def execute(cls, capture: str, size: int) -> io.NodeOutput:
        stored = read_capture(folders.resolve(capture), comfy_host())
        views = load_views(stored, comfy_host(), size)
        summary = [f"{len(views)} views, {len(views.points)} points.", *stored.remarks()]
        return io.NodeOutput(views, ui=ui.PreviewText("\n".join(summary)))


class DemoScene(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDemoScene",
            display_name="Demo Scene",
            category=CATEGORY,
            description="Photographs a generated garden, for trying the pack without a capture.",
            inputs=[
                io.Int.Input("count", default=scene.VIEWS, min=2, max=400, tooltip="Photos."),
                io.Int.Input(
                    "size", default=scene.SIZE, min=MIN_SIZE, max=1024, tooltip="Their width."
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
                    tooltip="Take only this many, evenly spread. 0 takes all.",
                ),
            ],
            outputs=[
                io.Image.Output("images"),
                io.Mask.Output("masks", tooltip="0 on padding, and where the capture's masks are."),
            ],
        )

    @classmethod
    def execute(cls, views: Views, max_views: int) -> io.NodeOutput:
        views = views.subset(evenly(len(views), max_views or len(views)))
        layers = (view.layers() for view in views)
        stacks = (
            torch.cat([x["image"], x.get("mask", torch.ones_like(x["image"][:1]))]) for x in layers
        )
        batch = to_batch(stacks, views.cameras, 4)
        return io.NodeOutput(batch[..., :3], batch[..., 3])


class Select(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSelect",
            display_name="Select in Views",
            category=CATEGORY,
            description="Keeps the edit to masks, in the views and in the splat.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                io.Mask.Input("masks", tooltip="One for each view, in order; 1 on what to edit."),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(cls, views: Views, masks: torch.Tensor) -> io.NodeOutput:
        return io.NodeOutput(
            with_selections(views, masks.reshape(-1, *masks.shape[-2:]), comfy_host())
        )


NODES = [LoadMultiView, DemoScene, ViewsToImages, Select]
