"""Running the shipped PTX kernels through NVIDIA's driver.

The driver is all that this needs, so one install works with any torch for CUDA 12 or 13. The
packages that compile at run time each fit only one CUDA version, and replace torch's own.
"""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_bool, c_char_p, c_int, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

PTX = Path(__file__).with_name("ptx")
Argument = Tensor | int | bool


@cache
def _driver() -> Any:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        _driver().cuGetErrorString(code, byref(text := c_char_p()))
        raise RuntimeError(f"CUDA error {code} in {function}: {(text.value or b'').decode()}")


@cache
def _context(index: int) -> c_void_p:
    """The card's primary context, which is the one that torch's tensors live in."""
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(card := c_int()), index)
    _call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), card)
    return context


@contextmanager
def _current(index: int) -> Iterator[None]:
    """A context is current for one thread, and autograd runs backward passes on its own."""
    _call("cuCtxPushCurrent_v2", _context(index))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@cache
def _kernel(name: str, index: int) -> tuple[c_void_p, list[str]]:
    """The function and its arguments' types. The driver compiles it once, and keeps it on disk."""
    text = (PTX / f"{name}.ptx").read_text()
    _call("cuModuleLoadData", byref(module := c_void_p()), text.encode())
    _call("cuModuleGetFunction", byref(function := c_void_p()), module, name.encode())
    return function, re.findall("// arguments: (.*)", text)[0].split()


def _type_of(argument: Argument) -> str:
    if isinstance(argument, Tensor):
        return f"{str(argument.dtype).removeprefix('torch.')}[{argument.ndim}]"
    return type(argument).__name__


def _parameters(argument: Argument) -> list[Any]:
    """As Numba passes it. An array starts with two pointers that a kernel does not use."""
    if not isinstance(argument, Tensor):
        return [c_bool(argument) if isinstance(argument, bool) else c_int64(argument)]
    size = argument.element_size()
    strides = [stride * size for stride in argument.stride()]
    fields = (0, 0, argument.numel(), size, argument.data_ptr(), *argument.shape, *strides)
    return [c_int64(field) for field in fields]


def _place_of(tensor: Tensor) -> tuple[int, int]:
    """Its card's number, and the stream that torch is using there."""
    return tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream


def launch(name: str, blocks: tuple[int, int], threads: int, *arguments: Argument) -> None:
    """On torch's own memory and stream. Tensors that the kernel writes must be contiguous."""
    arguments = tuple(x.contiguous() if isinstance(x, Tensor) else x for x in arguments)
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    index, stream = _place_of(tensors[0])
    with _current(index):
        function, expected = _kernel(name, index)
        # A kernel sees only addresses, so it would read a wrong tensor without complaint.
        if (given := [_type_of(x) for x in arguments]) != expected:
            raise TypeError(f"The kernel {name} takes {expected}, and was given {given}.")
        if any(x.device != tensors[0].device for x in tensors):
            raise TypeError(f"The tensors for the kernel {name} are on different devices.")
        values = [value for argument in arguments for value in _parameters(argument)]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (*blocks, 1, threads, 1, 1)
        _call("cuLaunchKernel", function, *shape, 0, c_void_p(stream), pointers, None)
