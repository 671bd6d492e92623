"""The nodes: thin fronts on `mvedit_core`."""

from functools import wraps
from pathlib import Path
from typing import Any

from comfy_api.latest import ComfyExtension, io

from ..mvedit_core.errors import MVEditError
from . import (
    any_model,
    artwork,
    captures,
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
from .folders import register_folders

_REQUIREMENTS = Path(__file__).parents[1] / "requirements.txt"
_MODULES = (
    *(captures, matching, selecting, editing, turbo, any_model, artwork, sparse, splats, rendering),
    *(scoring, inspecting, exporting),
)


def _explained(node: Any) -> type[io.ComfyNode]:
    """Its errors name it. Libraries load on first use, so a missing one is such an error too."""
    execute = node.execute.__func__

    @wraps(execute)
    def explaining(cls: Any, **inputs: Any) -> io.NodeOutput:
        try:
            return execute(cls, **inputs)
        except MVEditError as error:
            raise MVEditError(f"{cls.define_schema().display_name}: {error}") from error
        except ModuleNotFoundError as error:
            raise MVEditError(
                f"{cls.define_schema().display_name} needs the Python library {error.name}. With "
                f'ComfyUI\'s own Python, run: pip install -r "{_REQUIREMENTS}"'
            ) from error

    node.execute = classmethod(explaining)
    return node


class MVEditExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_folders()
        inspecting.register_routes()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [_explained(node) for module in _MODULES for node in module.NODES]
