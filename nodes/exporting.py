"""Nodes that save results in the output folder, each with the workflow that made it."""

import json
from pathlib import Path
from typing import Any

import folder_paths
from comfy.cli_args import args
from comfy_api.latest import Types, io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.capture.writing import write_capture
from ..mvedit_core.files import staged
from ..mvedit_core.sparse.viewcrafter import write_viewcrafter_input
from ..mvedit_core.splats.files import FORMATS, write_splat
from .folders import new_output
from .host import comfy_host
from .sockets import CATEGORY, ViewsSocket, from_splat

_CAPTURE, _FULL_SIZE, _VIEWCRAFTER = _LAYOUTS = [
    "capture",
    "capture at full size",
    "ViewCrafter input",
]


def _prefix(default: str) -> io.Input:
    tooltip = "Its place in the output folder. A counter is added."
    return io.String.Input("filename_prefix", default=default, tooltip=tooltip)


def _listed(path: Path) -> dict[str, str]:
    """As /view takes it."""
    subfolder = path.parent.relative_to(folder_paths.get_output_directory()).as_posix()
    return {
        "filename": path.name,
        "subfolder": "" if subfolder == "." else subfolder,
        "type": "output",
    }


def _saved(path: Path, hidden: Any, files: list[Path]) -> dict[str, list[Any]]:
    """Writes the workflow beside `path`, where ComfyUI would put it into a picture."""
    if not args.disable_metadata:
        workflow = (hidden.extra_pnginfo or {}).get("workflow") or hidden.prompt
        with staged(beside := path.with_name(f"{path.name}.json")) as draft:
            draft.write_text(json.dumps(workflow))
        files = [*files, beside]
    shown = Path("output", path.relative_to(folder_paths.get_output_directory())).as_posix()
    return {"text": [shown], "files": list(map(_listed, files))}


class ExportPLY(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="ExportPLY",
            display_name="Export Splat (PLY)",
            category=CATEGORY,
            description="Saves a standard 3DGS PLY, or a smaller format, in the output folder.",
            is_output_node=True,
            inputs=[
                io.Splat.Input("splat", tooltip="The splat to save."),
                _prefix("mvedit/splat"),
                io.Combo.Input(
                    "format",
                    list(FORMATS),
                    optional=True,
                    tooltip="ply keeps every value. The others are smaller, and round them.",
                ),
            ],
            outputs=[io.File3DSplatAny.Output("model_3d", tooltip="For ComfyUI's Preview Splat.")],
        )

    @classmethod
    def execute(
        cls, splat: Types.SPLAT, filename_prefix: str, format: str = "ply"
    ) -> io.NodeOutput:
        path = new_output(filename_prefix, f".{format}")
        comfy_host().progress.wait_for(lambda: write_splat(from_splat(splat), path))
        shown = _saved(path, cls.hidden, []) | {"3d": [_listed(path)]}
        return io.NodeOutput(Types.File3D(str(path)), ui=shown)


class SaveCapture(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditSaveCapture",
            display_name="Save Views as Capture",
            category=CATEGORY,
            description="Saves views with a transforms.json and a COLMAP model, for any trainer.",
            is_output_node=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="Edited or unedited views."),
                _prefix("mvedit/capture"),
                io.Combo.Input(
                    "layout", _LAYOUTS, tooltip="Full size is the photos' own resolution."
                ),
            ],
        )

    @classmethod
    def execute(cls, views: Views, filename_prefix: str, layout: str) -> io.NodeOutput:
        with staged(path := new_output(filename_prefix, "")) as draft:
            if layout == _VIEWCRAFTER:
                write_viewcrafter_input(views, draft)
            else:
                write_capture(views, draft, comfy_host().progress, layout == _FULL_SIZE)
        return io.NodeOutput(
            ui=_saved(path, cls.hidden, sorted(filter(Path.is_file, path.rglob("*"))))
        )


NODES = [ExportPLY, SaveCapture]
