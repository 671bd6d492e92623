"""As a custom node, this makes a ComfyUI that was started with --cpu run on the pretend GPU."""

import json
import sys
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import comfy.model_management as management
import execution
from comfy_api.latest import ComfyExtension, io

sys.path.append(str(Path(__file__).resolve().parent))
pretend = import_module("pretend_gpu")
FOR_EVER, execute = ExitStack(), execution.PromptExecutor.execute


def execute_on_the_card(*arguments, **named):
    """Starts on the thread that runs the nodes, and after the pack has loaded."""
    if management.get_torch_device() != pretend.CARD:
        package = next(name for name in sys.modules if name.endswith(".mvedit_core"))
        FOR_EVER.enter_context(pretend.pretend_gpu(package))
        management.get_torch_device = lambda: pretend.CARD
    return execute(*arguments, **named)


execution.PromptExecutor.execute = execute_on_the_card


class CardReport(io.ComfyNode):
    """The bytes of each thing that ComfyUI has on the card."""

    @classmethod
    def define_schema(cls):
        inputs = [io.AnyType.Input("after"), io.Boolean.Input("make_room")]
        return io.Schema("CardReport", inputs=inputs, is_output_node=True)

    @classmethod
    def execute(cls, after, make_room):
        if make_room:  # as ComfyUI does for a large model
            management.free_memory(2**40, pretend.CARD)
        loaded = {type(m.model).__name__: m.loaded_size() for m in management.loaded_models()}
        return io.NodeOutput(ui={"text": [json.dumps(loaded)]})


class PretendGpu(ComfyExtension):
    async def get_node_list(self):
        return [CardReport]


def comfy_entrypoint():
    return PretendGpu()
