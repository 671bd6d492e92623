"""MVEdit: ComfyUI nodes for 3D-consistent editing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from comfy_api.latest import ComfyExtension

WEB_DIRECTORY = "web"


def comfy_entrypoint() -> "ComfyExtension":
    # pytest imports this file too, where there is no ComfyUI.
    from .nodes import MVEditExtension

    return MVEditExtension()
