"""Nodes that find which pixels of different views show the same point."""

from typing import get_args

from comfy_api.latest import Types, io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.matching.depth import match_by_depth
from ..mvedit_core.matching.match import MIN_CONFIDENCE
from ..mvedit_core.matching.matches import match_views
from ..mvedit_core.matching.roma import RoMaMatcher, Scene
from ..mvedit_core.sparse.matching import match_by_flow
from .checks import Checked
from .host import comfy_host
from .sockets import CATEGORY, MatchesSocket, ViewsSocket, from_splat


class RoMaMatch(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="RoMaMatch",
            display_name="Match Views (RoMa)",
            category=CATEGORY,
            description="Dense matches from RoMa. Its weights download on first use.",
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
                    tooltip="Matches must be more certain than this.",
                ),
            ],
            outputs=[MatchesSocket.Output("matches")],
        )

    @classmethod
    def execute(cls, views: Views, scene: Scene, certainty: float) -> io.NodeOutput:
        host = comfy_host()
        return io.NodeOutput(match_views(views, RoMaMatcher(host, scene, certainty), host))


class DepthMatch(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDepthMatch",
            display_name="Match Views (Depth)",
            category=CATEGORY,
            description="Dense matches through a splat's depth, or the views' own.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                io.Splat.Input(
                    "splat",
                    optional=True,
                    tooltip="The unedited splat, unless the views bring depth.",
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
            description="Dense matches between neighbouring views, with no weights and no splat.",
            inputs=[ViewsSocket.Input("views", tooltip="The unedited views.")],
            outputs=[MatchesSocket.Output("matches")],
        )

    @classmethod
    def execute(cls, views: Views) -> io.NodeOutput:
        return io.NodeOutput(match_by_flow(views, comfy_host()))


NODES = [RoMaMatch, DepthMatch, FlowMatch]
