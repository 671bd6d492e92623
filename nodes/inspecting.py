"""The view inspector's node."""

from pathlib import Path

import folder_paths
from comfy_api.latest import io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.matching.match_set import Matches
from ..mvedit_core.runtime.digests import digest
from ..mvedit_core.runtime.files import staged
from ..mvedit_core.serving.inspector import write_inspection
from .adapters.host import comfy_host
from .support import widgets as w
from .support.checks import Checked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket


class Inspect(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditInspect",
            display_name="Inspect Views",
            category=CATEGORY,
            description="Lets you step through the edited views, see where they disagree, "
            "and pick views to edit again.",
            is_output_node=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The edited views."),
                MatchesSocket.Input("matches", tooltip="The matches of the unedited views."),
                w.names("reroll", "The views to edit again; tick them below."),
            ],
            outputs=[
                ViewsSocket.Output(
                    "kept",
                    tooltip="The views that you did not tick. Link them to the anchors of a "
                    "second sampler.",
                )
            ],
        )

    @classmethod
    def execute(cls, views: Views, matches: Matches, reroll: str) -> io.NodeOutput:
        kept = views.without(views.numbers_of(reroll))
        names = (view.name for view in views)
        parts = (views.key, views.edit, *names, matches.views.key, matches.matcher.key)
        name = f"mvedit-{digest(*parts)}"
        if not (folder := Path(folder_paths.get_temp_directory(), name)).exists():
            with staged(folder) as draft:
                write_inspection(views, matches, draft, comfy_host())
        return io.NodeOutput(kept, ui={"mvedit_inspection": [name]})


NODES = [Inspect]
