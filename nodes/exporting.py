"""Nodes that save results in the output folder, each with the workflow that made it."""

from pathlib import Path

from comfy_api.latest import Types, io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.capture.writing import write_capture
from ..mvedit_core.runtime.files import staged
from ..mvedit_core.sparse.viewcrafter import write_viewcrafter_input
from ..mvedit_core.splats.files import FORMATS, usual_up, write_splat
from ..mvedit_core.splats.framing import frame_splat, framed_alone
from ..mvedit_core.splats.rotating import rotated, rotation_between
from .adapters.host import comfy_host
from .support.saving import listed, new_output, saved, times_lost
from .support.sockets import CATEGORY, ViewsSocket, from_splat, orientation_of
from .support.viewer import viewer_inputs

_CAPTURE, _FULL_SIZE, _VIEWCRAFTER = _LAYOUTS = [
    "capture",
    "capture at full size",
    "ViewCrafter input",
]
_FOR_THE_VIEWER = "Link it to Preview Splat's input of the same name."


def _prefix(default: str) -> io.Input:
    tooltip = (
        "Folder and name inside ComfyUI's output folder. A number is added, "
        "so nothing is overwritten."
    )
    return io.String.Input("filename_prefix", default=default, tooltip=tooltip)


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
                    tooltip="ply keeps full quality. The other formats are smaller, and round "
                    "the values.",
                ),
                io.Boolean.Input(
                    "upright",
                    default=False,
                    optional=True,
                    tooltip="Rotate the saved splat so that it stands upright in other programs. "
                    "When off, the file keeps the coordinates of the capture.",
                ),
            ],
            outputs=[
                io.File3DSplatAny.Output("model_3d", tooltip=_FOR_THE_VIEWER),
                io.Load3DModelInfo.Output(
                    "model_3d_info", tooltip=f"Shows the splat upright. {_FOR_THE_VIEWER}"
                ),
                io.Load3DCamera.Output(
                    "camera_info", tooltip=f"Frames the subject. {_FOR_THE_VIEWER}"
                ),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, filename_prefix: str | None, **others: object) -> int:
        return times_lost(filename_prefix)

    @classmethod
    def execute(
        cls, splat: Types.SPLAT, filename_prefix: str, format: str = "ply", upright: bool = False
    ) -> io.NodeOutput:
        host, gaussians, known = comfy_host(), from_splat(splat), orientation_of(splat)
        if known.cameras:
            framing = frame_splat(gaussians, known.cameras)
        else:
            framing = framed_alone(gaussians, known.usual_up, host)
        if upright:
            rotation = rotation_between(framing.up, usual_up(format))
            gaussians, framing = rotated(gaussians, rotation), framing.rotated(rotation)
        path = new_output(filename_prefix, "splat", f".{format}")
        host.progress.wait_for(lambda: write_splat(gaussians, path))
        shown = saved(path, filename_prefix, cls.hidden, []) | {"3d": [listed(path)]}
        return io.NodeOutput(Types.File3D(str(path)), *viewer_inputs(framing), ui=shown)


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
                    "layout",
                    _LAYOUTS,
                    tooltip="What to save. Full size uses the resolution of the original photos.",
                ),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, filename_prefix: str | None, **others: object) -> int:
        return times_lost(filename_prefix)

    @classmethod
    def execute(cls, views: Views, filename_prefix: str, layout: str) -> io.NodeOutput:
        with staged(path := new_output(filename_prefix, "capture", "")) as draft:
            if layout == _VIEWCRAFTER:
                write_viewcrafter_input(views, draft)
            else:
                write_capture(views, draft, comfy_host().progress, layout == _FULL_SIZE)
        files = sorted(filter(Path.is_file, path.rglob("*")))
        return io.NodeOutput(ui=saved(path, filename_prefix, cls.hidden, files))


NODES = [ExportPLY, SaveCapture]
