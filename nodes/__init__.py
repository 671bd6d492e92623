"""The nodes: thin fronts on `mvedit_core`."""

from comfy_api.latest import ComfyExtension, io

from . import captures, editing, matching, rendering, scoring, splats
from .folders import register_folders


class MVEditExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_folders()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [
            *captures.NODES,
            *matching.NODES,
            *editing.NODES,
            *splats.NODES,
            *rendering.NODES,
            *scoring.NODES,
        ]
