"""Nodes that find which pixels of different views show the same point."""

from typing import get_args

from comfy_api.latest import Types, io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.matching.depth import match_by_depth, rough_geometry
from ..mvedit_core.matching.match_set import match_views
from ..mvedit_core.matching.roma import RoMaMatcher, Scene
from ..mvedit_core.matching.warp import MIN_CONFIDENCE
from ..mvedit_core.sparse.matching import match_by_flow
from .adapters.host import comfy_host
from .support.checks import Checked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket, from_splat


class RoMaMatch(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="RoMaMatch",
            display_name="Match Views (RoMa)",
            category=CATEGORY,
            description="Finds the same points in different views, with the RoMa model. It "
            "downloads on first use.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                io.Combo.Input(
                    "scene", list(get_args(Scene)), tooltip="Which RoMa weights to use."
                ),
                io.Float.Input(
                    "certainty",
                    default=MIN_CONFIDENCE,
                    min=0.01,
                    max=0.99,
                    step=0.01,
                    advanced=True,
                    tooltip="Matches with a lower confidence than this are ignored.",
                ),
                io.Splat.Input(
                    "splat",
                    optional=True,
                    tooltip="The unedited splat. With it, RoMa matches fewer pairs, and the model "
                    "edits fewer views.",
                ),
            ],
            outputs=[MatchesSocket.Output("matches")],
        )

    @classmethod
    def execute(
        cls, views: Views, scene: Scene, certainty: float, splat: Types.SPLAT | None = None
    ) -> io.NodeOutput:
        host = comfy_host()
        geometry = rough_geometry(views, splat and from_splat(splat), host)
        matcher = RoMaMatcher(host, scene, certainty, geometry)
        return io.NodeOutput(match_views(views, matcher, host))


class DepthMatch(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDepthMatch",
            display_name="Match Views (Depth)",
            category=CATEGORY,
            description="Finds the same points in different views, from a splat's depth. It "
            "needs no download.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                io.Splat.Input(
                    "splat",
                    optional=True,
                    tooltip="The unedited splat. Not needed if the views come from Depth "
                    "Anything 3.",
                ),
            ],
            outputs=[MatchesSocket.Output("matches")],
        )

    @classmethod
    def execute(cls, views: Views, splat: Types.SPLAT | None = None) -> io.NodeOutput:
        return io.NodeOutput(match_by_depth(views, splat and from_splat(splat), comfy_host()))


class FlowMatch(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFlowMatch",
            display_name="Match Views (Optical Flow)",
            category=CATEGORY,
            description="Finds the same points in nearby views, by optical flow. It needs "
            "no model and no splat.",
            inputs=[ViewsSocket.Input("views", tooltip="The unedited views.")],
            outputs=[MatchesSocket.Output("matches")],
        )

    @classmethod
    def execute(cls, views: Views) -> io.NodeOutput:
        return io.NodeOutput(match_by_flow(views, comfy_host()))


NODES = [RoMaMatch, DepthMatch, FlowMatch]
