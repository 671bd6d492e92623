"""Nodes that make views between a few, with a video model or without."""

import torch
from comfy_api.latest import io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.matching.match_set import Matches
from ..mvedit_core.sparse import path as between
from ..mvedit_core.sparse.warping import inpainted
from .adapters.host import comfy_host
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket, masks_of, pictures_in, to_batch

PathSocket = io.Custom("MVEDIT_PATH")
_OF_THE_PATH, _RECOVER = "of the path", "recover"


class CameraPath(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        side = (
            "In pixels, rounded to a multiple of 16. 0 keeps the shape of the "
            "views. Wan works best at 832x480."
        )
        return io.Schema(
            node_id="MVEditCameraPath",
            display_name="Render Path Between Views",
            category=CATEGORY,
            description="Renders frames along a path between a few views. A video model "
            "then inpaints the holes.",
            inputs=[
                ViewsSocket.Input("views", tooltip="Three or four edited views."),
                io.Int.Input(
                    "length",
                    default=between.FRAMES,
                    min=5,
                    max=401,
                    step=4,
                    tooltip="Number of frames. It is rounded to 4n + 1, as video models need.",
                ),
                io.Int.Input("width", default=0, min=0, max=4096, step=16, tooltip=side),
                io.Int.Input("height", default=0, min=0, max=4096, step=16, tooltip=side),
                MatchesSocket.Input(
                    "matches",
                    optional=True,
                    tooltip="The matches of the unedited views. Not needed if they come from "
                    "Depth Anything 3.",
                ),
            ],
            outputs=[
                PathSocket.Output("path"),
                io.Image.Output("renders"),
                io.Mask.Output(
                    "holes", tooltip="White on the areas that are not visible in any view."
                ),
                *(io.Int.Output(name) for name in ("width", "height", "length")),
                ViewsSocket.Output("cameras", tooltip="The renders as views, with their cameras."),
            ],
        )

    @classmethod
    def execute(
        cls, views: Views, length: int, width: int, height: int, matches: Matches | None = None
    ) -> io.NodeOutput:
        length, size = between.for_video_models(views[0].camera, length, width, height)
        path = between.camera_path(views, matches, comfy_host(), length, size)
        renders = to_batch((view.image() for view in path.frames), path.frames.cameras, 3)
        return io.NodeOutput(
            path,
            renders,
            masks_of(path.frames, lambda layers: layers.unseen),
            *size,
            length,
            path.frames,
        )


class FillHoles(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFillHoles",
            display_name="Fill Holes",
            category=CATEGORY,
            description="Inpaints the holes with the surrounding colours. To get only the "
            "splat, link the matches to Train Splat instead.",
            inputs=[
                io.Image.Input("renders", tooltip="From Render Path Between Views."),
                io.Mask.Input("holes", tooltip="From Render Path Between Views."),
            ],
            outputs=[io.Image.Output("frames")],
        )

    @classmethod
    def execute(cls, renders: torch.Tensor, holes: torch.Tensor) -> io.NodeOutput:
        if renders.shape[:3] != holes.shape:
            raise MVEditError("Give one mask for each render, with the same size.")
        pairs = comfy_host().progress.track(
            "Filling", list(zip(pictures_in([renders]), holes.cpu(), strict=True))
        )
        return io.NodeOutput(
            torch.stack([inpainted(image, mask[None]) for image, mask in pairs]).movedim(1, -1)
        )


class FramesToViews(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFramesToViews",
            display_name="Frames to Views",
            category=CATEGORY,
            description="Combines the inpainted frames with the original views, ready for "
            "Train Splat.",
            inputs=[
                PathSocket.Input("path", tooltip="From Render Path Between Views."),
                io.Image.Input("frames", tooltip="From a video model, or from Fill Holes."),
                io.Combo.Input(
                    "cameras",
                    [_OF_THE_PATH, _RECOVER],
                    tooltip="Choose recover if the video model moved the camera on its own "
                    "path, as ViewCrafter does.",
                ),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(cls, path: between.CameraPath, frames: torch.Tensor, cameras: str) -> io.NodeOutput:
        host, pictures = comfy_host(), pictures_in([frames[..., :3]])
        if cameras == _RECOVER:
            return io.NodeOutput(between.located_views(path.sources, pictures, host))
        return io.NodeOutput(between.filled_views(path, host, pictures))


NODES = [CameraPath, FillHoles, FramesToViews]
