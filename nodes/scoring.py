"""The node that scores edited views."""

import json
from typing import Any

from comfy_api.latest import Types, io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.evaluation.charts import plot
from ..mvedit_core.evaluation.report import EvaluationSettings, Evaluator, heat_maps, in_words
from ..mvedit_core.matching.match_set import Matches
from .adapters.host import comfy_host
from .support.checks import Checked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket, from_splat, to_batch


class Evaluate(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditEvaluate",
            display_name="Score Views",
            category=CATEGORY,
            description="Scores how well edited views agree, and shows where they do not.",
            is_output_node=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The edited views."),
                MatchesSocket.Input("matches", tooltip="The matches of the unedited views."),
                io.Boolean.Input(
                    "held_out",
                    default=False,
                    tooltip="Add the paper's scores on held-out views. This is slow, because "
                    "it trains two splats.",
                ),
                io.Boolean.Input(
                    "features",
                    default=True,
                    tooltip="Add the DINOv2 scores: feature distance and likeness.",
                ),
                io.String.Input(
                    "source_caption",
                    default="",
                    tooltip="A description of the unedited scene, for the CLIP scores.",
                ),
                io.String.Input(
                    "target_caption",
                    default="",
                    tooltip="A description of the edited scene, for the CLIP scores.",
                ),
                io.Int.Input(
                    "steps",
                    default=0,
                    min=0,
                    max=100_000,
                    advanced=True,
                    tooltip="Training steps for each of the two splats of held_out. 0 chooses "
                    "a number for this machine.",
                ),
                io.Splat.Input(
                    "splat",
                    optional=True,
                    tooltip="The edited splat. Its renders are compared with the edited views.",
                ),
            ],
            outputs=[
                io.String.Output(
                    "scores", tooltip="All scores as JSON, including those of each view."
                ),
                io.Image.Output("heat_maps"),
                io.Image.Output("plot"),
            ],
        )

    @classmethod
    def execute(
        cls, views: Views, matches: Matches, splat: Types.SPLAT | None = None, **settings: Any
    ) -> io.NodeOutput:
        host, shown = comfy_host(), splat and from_splat(splat)
        if settings["steps"] and not settings["held_out"]:
            host.progress.say("steps is not used, because held_out is off.")
        report = Evaluator(EvaluationSettings(**settings), host)(views, matches, shown)
        heat = to_batch(heat_maps(views, matches, host), views.cameras, 3)
        summary = json.dumps({name: report[name] for name in ("edited", "unedited")}, indent=1)
        shown = {"text": [summary], "mvedit_summary": [in_words(report)]}
        chart = plot(report["views"]).movedim(0, -1)[None]
        return io.NodeOutput(json.dumps(report), heat, chart, ui=shown)


NODES = [Evaluate]
