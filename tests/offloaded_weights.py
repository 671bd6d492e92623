"""A program, run in ComfyUI's folder: a gradient through ComfyUI's layers, as they run offloaded.

"cpu:0" is another device than "cpu" to torch. So ComfyUI takes its path for weights that are not
on the card, and copies each into a buffer that it made in inference mode.
"""

import runpy
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import torch
import torch.nn.functional as F

sys.path[0], sys.argv[1:] = ".", ["--cpu"]
import_module("comfy.options").enable_args_parsing()
ops, memory = import_module("comfy.ops"), import_module("comfy.model_management")
OwnCopies = runpy.run_path(Path(__file__).parents[1] / "nodes/adapters/autograd.py")["OwnCopies"]
stream = nullcontext()
memory.get_offload_stream = lambda device: stream


def offloaded(layers, x):
    for layer in layers:
        place = {"device": torch.device("cpu", 0), "offloadable": True}
        weight, bias, _ = ops.cast_bias_weight(layer, x, **place)
        x = F.linear(x, weight, bias).tanh()
    return x


plain = [torch.nn.Linear(64, 64) for _ in range(2)]
x = torch.randn(3, 64, requires_grad=True)
(expected,) = torch.autograd.grad(plain[1](plain[0](x).tanh()).tanh().sum(), x)
with torch.inference_mode():
    layers = [ops.manual_cast.Linear(64, 64) for _ in plain]
    for layer, source in zip(layers, plain, strict=True):
        layer.load_state_dict(source.state_dict())
    offloaded(layers, torch.zeros(3, 64))
    assert memory.STREAM_CAST_BUFFERS[stream].is_inference()
with OwnCopies():
    result = offloaded(layers, x)
torch.testing.assert_close(torch.autograd.grad(result.sum(), x)[0], expected)
