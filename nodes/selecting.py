"""Nodes that keep an edit to a part of the scene."""

import torch
from comfy_api.latest import io, ui

from ..mvedit_core.capture.views import Views, evenly
from ..mvedit_core.matching.match_set import Matches
from ..mvedit_core.selection.carrying import select_in_views
from ..mvedit_core.selection.hints import Hints
from ..mvedit_core.selection.masks import with_selections
from .adapters.host import comfy_host
from .support import widgets as w
from .support.checks import Checked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket, masks_of, to_batch

_SHOWN = 12


class Select(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSelect",
            display_name="Select in Views",
            category=CATEGORY,
            description="Limits the edit to masks. The rest of the views and of the splat "
            "stays unchanged.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                io.Mask.Input(
                    "masks", tooltip="One mask for each view, in order. White marks what to edit."
                ),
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
            description="Selects an object in all views, from a point, a box or a mask on "
            "one view. It uses SAM.",
            has_intermediate_output=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                MatchesSocket.Input(
                    "matches", tooltip="The matches of these views, from a Match Views node."
                ),
                w.names(
                    "view",
                    "The view that the points, box or mask are on. Leave it empty for "
                    "the first view.",
                ),
                io.String.Input(
                    "points", default="50%,50%", tooltip=f"Points on the object. {how}"
                ),
                io.String.Input(
                    "negative", default="", tooltip=f"Points that are not on the object. {how}"
                ),
                io.String.Input(
                    "box", default="", tooltip="A box around the object: left, top, right, bottom."
                ),
                io.Boolean.Input(
                    "refine",
                    default=True,
                    advanced=True,
                    tooltip="Let SAM complete the selection in each view. Turn it off to "
                    "select an area that is not a whole object.",
                ),
                io.Mask.Input(
                    "mask",
                    optional=True,
                    tooltip="A mask on that view. If linked, it is used instead of the points.",
                ),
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
