"""The node that checks an installation."""

from comfy_api.latest import io, ui
from comfyui_version import __version__ as comfyui_version

from ..mvedit_core.diagnostics.doctor import diagnose
from ..mvedit_core.editors.three_way import SamplerSettings
from ..mvedit_core.host import Host
from .adapters.host import comfy_host
from .adapters.ip2p import ComfySampler
from .adapters.practice import load_practice_editor
from .support.sockets import CATEGORY


def _practice_editor(prompt: str, host: Host) -> ComfySampler:
    return ComfySampler(*load_practice_editor(), prompt, SamplerSettings(), False)


class Doctor(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditDoctor",
            display_name="MVEdit Doctor",
            category=CATEGORY,
            description="Checks the libraries, the GPU and the models, and runs a short self-test.",
            is_output_node=True,
            outputs=[io.String.Output("report", tooltip="Copy this into a bug report.")],
        )

    @classmethod
    def fingerprint_inputs(cls) -> float:
        return float("nan")  # never equal to the last run's, so it always runs

    @classmethod
    def execute(cls) -> io.NodeOutput:
        host = comfy_host(previews=False)
        report = str(diagnose(host, _practice_editor, f"ComfyUI {comfyui_version}"))
        return io.NodeOutput(report, ui=ui.PreviewText(report))


NODES = [Doctor]
