"""A CUDA device for machines that have none.

All arithmetic runs on the CPU, but each storage remembers whether it is on the card. Whatever a
real card would refuse raises MixedDevices. Transfers, waits and the CPU's own work are counted.
"""

import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CARD, CPU = torch.device("cuda", 0), torch.device("cpu")
_WAITS = {"item", "tolist", "nonzero", "unique", "__bool__", "__float__", "__int__", "__index__"}
# These take tensors from both sides.
_UNCHECKED = {"copy_", "backward", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}


class MixedDevices(RuntimeError):
    pass


def on_card(tensor):
    """None for what was made where we cannot see, as in a backward pass."""
    return getattr(tensor.untyped_storage(), "on_card", None)


def _tensors_in(value):
    if isinstance(value, Tensor):
        return [] if value.is_meta else [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [x for each in value for x in _tensors_in(each)] if isinstance(value, list | tuple) else []
    )


def _placed(result, is_on_card):
    for tensor in _tensors_in(result):
        if on_card(tensor) is None:
            tensor.untyped_storage().on_card = is_on_card
    return result


def _is_device(value):
    is_name = isinstance(value, str) and value.partition(":")[0] in {"cpu", "cuda"}
    return is_name or (isinstance(value, torch.device) and value.type != "meta")


def _caller():
    """The nearest file outside torch and this one."""
    frame = sys._getframe(2)
    while frame.f_back and ("/torch/" in (name := frame.f_code.co_filename) or name == __file__):
        frame = frame.f_back
    return frame.f_code.co_filename.replace("\\", "/")


class PretendGpu(TorchFunctionMode):
    def __init__(self, counts, kernels_on_card):
        super().__init__()
        self.counts, self.kernels_on_card = counts, kernels_on_card

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in {"__set__", "_parse_to", "untyped_storage"}:
            return func(*args, **kwargs)
        in_kernels = "/render/kernels/" in _caller()  # Numba's code for the CPU stands in for them
        if name == "__get__":
            return self._attribute(func, args[0], in_kernels)
        if name in {"to", "cpu", "cuda"} and not args[0].is_meta:
            return self._moved(name, args, kwargs, in_kernels)
        tensors = _tensors_in((args, kwargs))
        sides = {on_card(x) for x in tensors if x.ndim or on_card(x)} - {None}
        if name in {"__getitem__", "__setitem__"} or name.startswith("new_"):
            sides = self._sides_of_method(name, args, sides)
        side = any(sides) if sides or not any(x.ndim for x in tensors) else None
        if _is_device(kwargs.get("device")):
            side, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        if in_kernels:
            return _placed(func(*args, **kwargs), self.kernels_on_card)
        generator = kwargs.get("generator")
        is_refused = name in {"numpy", "__array__"} or (
            generator and not isinstance(generator, _OnCard)
        )
        if (len(sides) > 1 and name not in _UNCHECKED) or (side and is_refused):
            raise MixedDevices(f"{name} mixes the card with the CPU")
        start, result = time.thread_time(), func(*args, **kwargs)
        if side is False:
            self.counts["CPU seconds", _caller()] += time.thread_time() - start
        elif _tensors_in(result):
            self.counts["operations", _caller()] += 1
        if side and name in _WAITS | {"new_tensor", "tensor"}:
            self.counts["waits", _caller()] += 1
        return _placed(result, side)

    def _attribute(self, func, tensor, in_kernels):
        name = getattr(func.__self__, "__name__", "")
        pretended = {"device": CARD, "is_cuda": True, "is_cpu": False}
        is_torchs_own = "/torch/optim/" in sys._getframe(2).f_code.co_filename
        if name in pretended and on_card(tensor) and not (in_kernels or is_torchs_own):
            return pretended[name]
        return _placed(func(tensor), on_card(tensor)) if name == "grad" else func(tensor)

    def _sides_of_method(self, name, args, sides):
        """Indices may be on the CPU, and a slice may be filled from the other side."""
        own = on_card(args[0])
        indices = [] if name.startswith("new_") else [x for x in _tensors_in(args[1]) if x.ndim]
        if own and any(index.dtype == torch.bool or not on_card(index) for index in indices):
            self.counts["waits", _caller()] += 1
        values = [x for x in args[2:] if indices and isinstance(x, Tensor) and x.ndim]
        checked = [args[0], *values, *(() if own else indices)]
        return {on_card(tensor) for tensor in checked} - {None}

    def _moved(self, name, args, kwargs, in_kernels):
        (source, *rest), side = args, name == "cuda" if name != "to" else on_card(args[0])
        for place in (*rest, kwargs.get("device")) if name == "to" else ():
            if isinstance(place, Tensor):
                side = on_card(place)
            elif _is_device(place):
                side = torch.device(place).type == "cuda"
        result = source
        if name == "to":
            kwargs |= {"device": CPU} if _is_device(kwargs.get("device")) else {}
            result = source.to(*(CPU if _is_device(x) else x for x in rest), **kwargs)
        if in_kernels:
            return _placed(result, self.kernels_on_card)
        if side is not None and side != on_card(source):
            if on_card(source) is not None or side:
                self.counts["bytes up" if side else "bytes down", _caller()] += source.nbytes
                self.counts["waits", _caller()] += not kwargs.get("non_blocking")
            if result.untyped_storage() is source.untyped_storage():
                result = result.clone()
        return _placed(result, side)


class _OnCard(torch.Generator):
    pass


class _AnyGenerator(type):
    """In place of the class torch.Generator."""

    def __call__(cls, device="cpu", real=torch.Generator):
        return _OnCard() if torch.device(device).type == "cuda" else real()

    def __instancecheck__(cls, value, real=torch.Generator):
        return isinstance(value, real)


class Counts(Counter):
    """By what was counted, and by the file that did it."""

    def total_of(self, kind):
        return sum(count for (each, _), count in self.items() if each == kind)

    def largest(self, kind, count=6):
        ranked = [(file, n) for (each, file), n in self.most_common() if each == kind][:count]
        return {"/".join(file.split("/")[-2:]): round(n, 2) for file, n in ranked}


@contextmanager
def pretend_gpu(package="mvedit_core", vram=8 * 2**30, kernels_on_card=True):
    """Yields the Counts. `package` is the library's name, which is longer under ComfyUI."""
    counts, run_thread = Counts(), threading.Thread.run
    rasterisers = sys.modules[f"{package}.splats.render.rasterisers"]
    kernels = type(rasterisers._cpu_kernels())()
    kernels.device = CARD if kernels_on_card else CPU
    choice = rasterisers.Choice(kernels, "it is pretended")

    def run(thread):
        with PretendGpu(counts, kernels_on_card):
            run_thread(thread)

    with ExitStack() as stack:
        pretended = {
            "is_available": lambda: "/mvedit_core/" in sys._getframe(1).f_code.co_filename,
            "current_device": lambda: 0,
            "get_device_properties": lambda _: SimpleNamespace(total_memory=vram),
            "mem_get_info": lambda _: (vram, vram),
            "memory_stats": lambda *_, **__: Counter(),
            "synchronize": lambda *_: None,
            "memory_allocated": lambda _: 0,
            "memory_reserved": lambda _: 0,
            "get_per_process_memory_fraction": lambda _: 1.0,
            "is_bf16_supported": lambda **_: False,
        }
        stack.enter_context(patch.multiple(torch.cuda, **pretended))
        stack.enter_context(patch.object(torch, "Generator", _AnyGenerator("Generator", (), {})))
        stack.enter_context(patch.object(threading.Thread, "run", run))
        stack.enter_context(
            patch.multiple(rasterisers, _builtin=lambda *_: choice, _announced=lambda *_: choice)
        )
        stack.callback(sys.modules[f"{package}.runtime.memory_cache"].memory_cache.cache_clear)
        stack.enter_context(PretendGpu(counts, kernels_on_card))
        yield counts
