"""The view inspector's node, and the route that lets the loader show its capture."""

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import Any

import folder_paths
from aiohttp import web
from comfy_api.latest import io
from server import PromptServer

from ..mvedit_core.capture.loading import read_capture
from ..mvedit_core.capture.sfm import was_recovered, with_cameras
from ..mvedit_core.capture.views import Views
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.files import staged
from ..mvedit_core.matching.matches import Matches
from ..mvedit_core.previews import capture_preview, write_inspection
from ..mvedit_core.progress import Progress
from ..mvedit_core.store import digest
from . import folders
from . import widgets as w
from .host import comfy_host
from .sockets import CATEGORY, MatchesSocket, ViewsSocket


def _preview(name: str) -> dict[str, Any]:
    host = replace(comfy_host(), progress=Progress())  # it is no part of a running job
    try:
        capture = read_capture(folders.resolve(name), host)
        return capture_preview(
            with_cameras(capture, host) if was_recovered(capture, host) else capture
        )
    except (MVEditError, ModuleNotFoundError) as error:
        return {"error": str(error)}


def register_routes() -> None:
    @PromptServer.instance.routes.get("/mvedit/capture")
    async def capture(request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(_preview, request.query.get("name", "")))


class Inspect(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditInspect",
            display_name="Inspect Views",
            category=CATEGORY,
            description="Scrub through an edit, see where it disagrees, and pick views to re-roll.",
            is_output_node=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The edited views."),
                MatchesSocket.Input("matches", tooltip="Those of the unedited views."),
                w.names("reroll", "The views to edit again; tick them below."),
            ],
            outputs=[
                ViewsSocket.Output("kept", tooltip="The others, as another sampler's anchors.")
            ],
        )

    @classmethod
    def execute(cls, views: Views, matches: Matches, reroll: str) -> io.NodeOutput:
        kept = views.without(views.numbers_of(reroll))
        parts = (views.key, *(view.name for view in views), matches.views.key, matches.matcher.key)
        name = f"mvedit-{digest(*parts)}"
        if not (folder := Path(folder_paths.get_temp_directory(), name)).exists():
            with staged(folder) as draft:
                write_inspection(views, matches, draft, comfy_host())
        return io.NodeOutput(kept, ui={"mvedit_inspection": [name]})


NODES = [Inspect]
