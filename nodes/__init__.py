"""The nodes: thin fronts on `mvedit_core`."""

from functools import wraps
from typing import Any

from comfy_api.latest import ComfyExtension, io

from ..mvedit_core.errors import MVEditError
from ..mvedit_core.runtime.libraries import explained
from . import (
    any_model,
    artwork,
    captures,
    doctor,
    editing,
    exporting,
    inspecting,
    matching,
    rendering,
    scoring,
    selecting,
    sparse,
    splats,
    turbo,
)
from .support import checks, routes
from .support.folders import register_folders
from .support.status import send_status

_MODULES = (
    *(captures, matching, selecting, editing, turbo, any_model, artwork, sparse, splats, rendering),
    *(scoring, inspecting, exporting, doctor),
)


def _explained(node: Any) -> type[io.ComfyNode]:
    """Its errors name it. Libraries load on first use, so a missing one is such an error too."""
    execute = node.execute.__func__

    @wraps(execute)
    def explaining(cls: Any, **inputs: Any) -> io.NodeOutput:
        try:
            return execute(cls, **inputs)
        except MVEditError as error:
            advice = str(error)
        except ModuleNotFoundError as error:
            advice = str(explained(error))
        send_status("advice", advice)
        # Outside the handler, so that no traceback of ours stands between the user and the advice.
        raise MVEditError(f"{cls.define_schema().display_name}: {advice}")

    node.execute = classmethod(explaining)
    return node


class MVEditExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_folders()
        routes.register()
        checks.register()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [_explained(node) for module in _MODULES for node in module.NODES]
