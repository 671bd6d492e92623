"""Nodes that keep an edit to a part of the scene."""

import torch
from comfy_api.latest import io, ui

from ..mvedit_core.capture.selecting import with_selections
from ..mvedit_core.capture.views import Views, evenly
from ..mvedit_core.matching.matches import Matches
from ..mvedit_core.selection.carrying import select_in_views
from ..mvedit_core.selection.hints import Hints
from . import widgets as w
from .checks import Checked
from .host import comfy_host
from .sockets import CATEGORY, MatchesSocket, ViewsSocket, masks_of, to_batch

_SHOWN = 12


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


class CarrySelection(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        how = 'In pixels or percent: "120,80; 50%,40%".'
        return io.Schema(
            node_id="MVEditCarrySelection",
            display_name="Select from One View",
            category=CATEGORY,
            description="Carries a click, a box or a mask on one view to all views, with SAM.",
            has_intermediate_output=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                MatchesSocket.Input("matches", tooltip="Their matches."),
                w.names("view", "The one that is marked; by default the first."),
                io.String.Input("points", default="50%,50%", tooltip=f"On the thing. {how}"),
                io.String.Input("negative", default="", tooltip=f"Not on the thing. {how}"),
                io.String.Input("box", default="", tooltip="Left, top, right, bottom."),
                io.Boolean.Input(
                    "refine",
                    default=True,
                    advanced=True,
                    tooltip="Let SAM complete each view. Turn it off for a part that is no object.",
                ),
                io.Mask.Input("mask", optional=True, tooltip="On that view, in place of points."),
            ],
            outputs=[ViewsSocket.Output("views"), io.Mask.Output("masks")],
        )

    @classmethod
    def execute(
        cls,
        views: Views,
        matches: Matches,
        view: str,
        points: str,
        negative: str,
        box: str,
        refine: bool,
        mask: torch.Tensor | None = None,
    ) -> io.NodeOutput:
        marked = views.named(view)
        mask = None if mask is None else mask.reshape(-1, *mask.shape[-2:])[:1].float().cpu()
        hints = {views.items.index(marked): Hints.parse(points, negative, box, marked, mask)}
        views = select_in_views(views, matches, hints, comfy_host(previews=False), refine)
        some = views.subset(evenly(len(views), _SHOWN))
        layers = (view.layers() for view in some)
        lit = (each.image * (0.25 + 0.75 * each.or_zeros(each.selection)) for each in layers)
        return io.NodeOutput(
            views,
            masks_of(views, lambda layers: layers.selection),
            ui=ui.PreviewImage(to_batch(lit, some.cameras, 3)),
        )


NODES = [Select, CarrySelection]
