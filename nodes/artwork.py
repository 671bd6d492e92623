"""Nodes for images that were painted or edited elsewhere. None of them needs a model."""

import torch
from comfy_api.latest import Types, io, ui

from ..mvedit_core.capture.edits import load_edits, with_edits
from ..mvedit_core.capture.views import Views
from ..mvedit_core.editing import edit_views, harmonize_views
from ..mvedit_core.editing.coverage import coverage, in_words
from ..mvedit_core.editing.harmonize.preferring import parse_preferred
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.guidance.settings import GuidanceSettings
from ..mvedit_core.matching.match_set import Matches
from .adapters.host import comfy_host
from .support import folders
from .support import widgets as w
from .support.checks import Checked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket, from_splat, masks_of, pictures_in


class PickViews(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditPickViews",
            display_name="Pick Views",
            category=CATEGORY,
            description="Splits the views into the ones that you name and all the others.",
            inputs=[
                ViewsSocket.Input("views", tooltip="Edited or unedited views."),
                w.names("names", "The views to pick."),
            ],
            outputs=[ViewsSocket.Output("picked"), ViewsSocket.Output("others")],
        )

    @classmethod
    def execute(cls, views: Views, names: str) -> io.NodeOutput:
        if not (numbers := views.numbers_of(names)):
            raise MVEditError("No view is named. Give names, or numbers from 1.")
        return io.NodeOutput(views.subset(numbers), views.without(numbers))


class ImagesToEdits(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditImagesToEdits",
            display_name="Images to Edited Views",
            category=CATEGORY,
            description="Turns edited images into edited views. Each image is aligned with "
            "its photo.",
            is_input_list=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                io.Image.Input(
                    "images",
                    tooltip="The edited images, as a batch or a list. They can be of any size.",
                ),
                w.names(
                    "names",
                    "Which views the images show, in order. Leave it empty if there is "
                    "one image for each view.",
                ),
            ],
            outputs=[ViewsSocket.Output("edits")],
        )

    @classmethod
    def execute(
        cls, views: list[Views], images: list[torch.Tensor], names: list[str]
    ) -> io.NodeOutput:
        numbers = views[0].numbers_of("\n".join(names))
        named = views[0].subset(numbers) if numbers else views[0]
        return io.NodeOutput(with_edits(named, pictures_in(images), comfy_host()))


class LoadEdits(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadEdits",
            display_name="Load Edited Views",
            category=CATEGORY,
            description="Loads a folder of edits that are named like the capture's photos.",
            has_intermediate_output=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="From Load Multi-View Capture."),
                io.Combo.Input(
                    "folder",
                    folders.listing(folders.has_pictures),
                    tooltip=f"A folder {folders.WHERE}.",
                ),
            ],
            outputs=[ViewsSocket.Output("edits")],
        )

    @classmethod
    def validate_inputs(cls, folder: str | None) -> bool | str:
        return folders.check(folder)

    @classmethod
    def fingerprint_inputs(cls, folder: str | None, **others: object) -> str | float:
        return folders.fingerprint(folder)

    @classmethod
    def execute(cls, views: Views, folder: str) -> io.NodeOutput:
        edits, notes = load_edits(
            views.capture, folders.resolve(folder), comfy_host(), views.long_side
        )
        return io.NodeOutput(
            edits.among(views), ui=ui.PreviewText("\n".join(notes or [f"{len(edits)} edits."]))
        )


class Follow(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditFollowAnchors",
            display_name="Follow Anchors",
            category=CATEGORY,
            description="Copies the edit from a few finished views to all other views. It "
            "needs no model.",
            has_intermediate_output=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                MatchesSocket.Input(
                    "matches", tooltip="The matches of these views, from a Match Views node."
                ),
                ViewsSocket.Input("anchors", tooltip="The finished views. They stay as they are."),
            ],
            outputs=[
                ViewsSocket.Output("views"),
                io.Mask.Output(
                    "unseen", tooltip="White on the areas that are not visible in any anchor."
                ),
                io.String.Output(
                    "paint_next",
                    tooltip="The name of the view that is best to paint next. Empty if none is "
                    "needed.",
                ),
            ],
        )

    @classmethod
    def execute(cls, views: Views, matches: Matches, anchors: Views) -> io.NodeOutput:
        edited = edit_views(views, matches, None, comfy_host(), anchors=anchors)
        found = coverage(edited, matches)
        return io.NodeOutput(
            edited,
            masks_of(edited, lambda layers: layers.unseen),
            found.get("paint_next") or "",
            ui=ui.PreviewText(in_words(found)),
        )


class Harmonize(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditHarmonize",
            display_name="Harmonize Views",
            category=CATEGORY,
            description="Makes views that were edited one by one agree, and keeps their texture.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                MatchesSocket.Input(
                    "matches", tooltip="The matches of these views, from a Match Views node."
                ),
                ViewsSocket.Input(
                    "edits",
                    tooltip="The edited views. A view that has no edit copies it from the others.",
                ),
                w.consistency(),
                w.anchors(),
                w.reshape(),
                io.Splat.Input(
                    "splat",
                    optional=True,
                    tooltip="The unedited splat. Link it if the matches are not from Match Views "
                    "(Depth). Without a splat, edits that moved outlines can look patchy.",
                ),
                io.String.Input(
                    "prefer",
                    default="",
                    optional=True,
                    tooltip="Take a region from one view's edit. Give the view, and a box as left, "
                    "top, right, bottom, such as 13: 20%,10%,60%,50%. Put ; between regions.",
                ),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(
        cls,
        views: Views,
        matches: Matches,
        edits: Views,
        consistency: float,
        anchors: Views | None = None,
        reshape: bool = False,
        splat: Types.SPLAT | None = None,
        prefer: str = "",
    ) -> io.NodeOutput:
        settings = GuidanceSettings(consistency=consistency, reshape=reshape)
        base, preferred = splat and from_splat(splat), parse_preferred(prefer, views)
        given = (views, matches, edits, comfy_host(), settings, anchors)
        return io.NodeOutput(harmonize_views(*given, splat=base, preferred=preferred))


NODES = [PickViews, ImagesToEdits, LoadEdits, Follow, Harmonize]
