"""Nodes that make images of a splat."""

from fractions import Fraction
from typing import get_args

import torch
from comfy_api.latest import InputImpl, Types, io, ui

from ..mvedit_core.capture.loading import DEFAULT_SIZE, MIN_SIZE
from ..mvedit_core.capture.tour import FRAME_RATE, FRAMES, tour
from ..mvedit_core.capture.views import Views
from ..mvedit_core.runtime import limits
from ..mvedit_core.splats.align.check import aligned_if_possible
from ..mvedit_core.splats.framing import best_view
from ..mvedit_core.splats.orbit import CameraPlacement, OrbitSettings, parse_vector, plan_orbit
from ..mvedit_core.splats.render.images import depth_maps, splat_views
from ..mvedit_core.splats.render.rasterisers import render
from ..mvedit_core.splats.upright import up_of_cameras
from .adapters.host import comfy_host
from .support.sockets import CATEGORY, ViewsSocket, from_splat, orientation_of, to_batch

_SPIRAL = -90  # as an elevation


class SplatToViews(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSplatToViews",
            display_name="Splat to Views",
            category=CATEGORY,
            description="Photographs a splat from all round, to edit it without photos.",
            has_intermediate_output=True,
            inputs=[
                io.Splat.Input("splat", tooltip="An object or a room."),
                io.Int.Input(
                    "count",
                    default=OrbitSettings.count,
                    min=1,
                    max=limits.VIEWS.most,
                    tooltip="Number of views.",
                ),
                io.Int.Input(
                    "size",
                    default=DEFAULT_SIZE,
                    min=MIN_SIZE,
                    max=4096,
                    tooltip="Width and height of each view, in pixels.",
                ),
                io.String.Input(
                    "up",
                    default="auto",
                    tooltip="Which way is up: auto, an axis such as -y, or a direction as x,y,z.",
                ),
                io.Combo.Input(
                    "placement",
                    list(get_args(CameraPlacement)),
                    advanced=True,
                    tooltip="Where the cameras stand: around an object, or inside a room.",
                ),
                io.String.Input(
                    "centre",
                    default="auto",
                    advanced=True,
                    tooltip="The point that the cameras look at: auto, or x,y,z.",
                ),
                io.Float.Input(
                    "radius",
                    default=0,
                    min=0,
                    max=1e6,
                    step=0.01,
                    advanced=True,
                    tooltip="Distance from the cameras to the centre. 0 chooses it automatically.",
                ),
                io.Int.Input(
                    "elevation",
                    default=_SPIRAL,
                    min=_SPIRAL,
                    max=89,
                    advanced=True,
                    tooltip=f"Degrees above the horizon, for one ring. {_SPIRAL} is a spiral.",
                ),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(
        cls,
        splat: Types.SPLAT,
        count: int,
        size: int,
        up: str,
        placement: CameraPlacement,
        centre: str,
        radius: float,
        elevation: int,
    ) -> io.NodeOutput:
        ring = None if elevation == _SPIRAL else elevation
        host, gaussians, known = comfy_host(), from_splat(splat), orientation_of(splat)
        x, y, z = up_of_cameras(known.cameras) if known.cameras else known.usual_up
        settings = OrbitSettings(
            count=count,
            placement=placement,
            up=parse_vector(up),
            centre=parse_vector(centre),
            radius=radius or None,
            elevation=ring,
            usual_up=(x, y, z),
        )
        orbit = plan_orbit(gaussians, size, settings, host)
        views = splat_views(gaussians, orbit.cameras, host)
        picture = views[best_view(orbit.cameras)].image().movedim(0, -1)[None]
        text = f"{orbit} If the image is not upright, cancel and change up."
        return io.NodeOutput(views, ui=ui.PreviewImage(picture).as_dict() | {"text": [text]})


class RenderSplat(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditRenderSplat",
            display_name="Render Splat at Views",
            category=CATEGORY,
            description="Renders a splat on black, with all of its view-dependent colour.",
            inputs=[
                io.Splat.Input("splat", tooltip="The splat to render."),
                ViewsSocket.Input(
                    "views",
                    tooltip="The splat is rendered from the cameras of these views, at their size.",
                ),
                io.Combo.Input(
                    "path",
                    ["cameras", "fly-through"],
                    tooltip="cameras: one image for each view. fly-through: a smooth path "
                    "among the views.",
                ),
                io.Int.Input(
                    "frames",
                    default=FRAMES,
                    min=1,
                    max=5000,
                    tooltip="Number of frames in the fly-through.",
                ),
            ],
            outputs=[
                io.Image.Output("images"),
                io.Mask.Output("alpha"),
                io.Image.Output("depth", tooltip="White is nearest, and black is empty."),
                io.Video.Output("video"),
            ],
        )

    @classmethod
    def execute(cls, splat: Types.SPLAT, views: Views, path: str, frames: int) -> io.NodeOutput:
        gaussians, host = from_splat(splat), comfy_host()
        cameras = aligned_if_possible(gaussians, views, host).cameras
        cameras = cameras if path == "cameras" else tour(cameras, frames)
        pairs = zip(
            render(gaussians, cameras, host), depth_maps(gaussians, cameras, host), strict=True
        )
        batch = to_batch((torch.cat([canvas, depth[None]]) for canvas, depth in pairs), cameras, 5)
        images, (height, width) = batch[..., :3], batch.shape[1:3]
        even = images[:, : height - height % 2, : width - width % 2]  # as H.264 needs
        video = InputImpl.VideoFromComponents(Types.VideoComponents(even, Fraction(FRAME_RATE)))
        return io.NodeOutput(images, batch[..., 3], batch[..., 4:].expand(-1, -1, -1, 3), video)


NODES = [SplatToViews, RenderSplat]
