"""Running the shipped PTX kernels through NVIDIA's driver.

The driver is all that this needs, so one install works with any torch for CUDA 12 or 13. The
packages that compile at run time each fit only one CUDA version, and replace torch's own.
"""

import ctypes
import re
import struct
import sys
import threading
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

PTX = Path(__file__).with_name("ptx")
Argument = Tensor | int | bool | float | tuple[float, ...]
_SLOT = 8  # bytes for each of a kernel's parameters
_SCALARS = {"int": "q", "bool": "?7x", "float": "f4x"}  # as `struct` packs them into a slot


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


def _type_of(argument: Argument) -> str:
    if isinstance(argument, Tensor):
        return f"{str(argument.dtype).removeprefix('torch.')}[{argument.ndim}]"
    return f"floats({len(argument)})" if isinstance(argument, tuple) else type(argument).__name__


class _Kernel:
    """A loaded kernel, with the memory that its parameters are packed into for each launch.

    Its card's context must be current. The driver compiles the PTX once, and keeps that on disk.
    """

    def __init__(self, name: str) -> None:
        text = (PTX / f"{name}.ptx").read_text()
        _call("cuModuleLoadData", byref(module := c_void_p()), text.encode())
        _call("cuModuleGetFunction", byref(function := c_void_p()), module, name.encode())
        self.name, self.function = name, function
        self.types: list[str] = re.findall("// arguments: (.*)", text)[0].split()
        # For each argument: a tensor's dtype and number of dimensions, or else its Python type.
        self.expected: list[object] = []
        layout = "="
        for kind in self.types:
            if array := re.fullmatch(r"(\w+)\[(\d)\]", kind):
                self.expected.append((getattr(torch, array[1]), int(array[2])))
                # As Numba passes it: two pointers that a kernel does not use, the number of
                # elements, their size, their address, the shape and the strides.
                layout += f"16x{3 + 2 * int(array[2])}q"
            elif floats := re.fullmatch(r"floats\((\d+)\)", kind):
                self.expected.append("tuple")
                layout += _SCALARS["float"] * int(floats[1])
            else:
                self.expected.append(kind)
                layout += _SCALARS[kind]
        self.layout = struct.Struct(layout)
        slots = self.layout.size // _SLOT
        self.memory = (ctypes.c_int64 * slots)()
        start = ctypes.addressof(self.memory)
        self.pointers = (c_void_p * slots)(*range(start, start + self.layout.size, _SLOT))
        self.lock = threading.Lock()

    def values(self, arguments: list[Any], device: torch.device) -> list[Any]:
        """A kernel sees only addresses, so it would read a wrong tensor without complaint."""
        values, given = [], []
        for argument in arguments:
            if isinstance(argument, Tensor):
                if argument.device != device:
                    raise TypeError(f"The kernel {self.name} was given tensors on several devices.")
                shape, size = argument.shape, argument.element_size()
                given.append((argument.dtype, len(shape)))
                values += (argument.numel(), size, argument.data_ptr(), *shape)
                for stride in argument.stride():
                    values.append(stride * size)
            else:
                given.append(type(argument).__name__)
                values += argument if isinstance(argument, tuple) else (argument,)
        if given != self.expected:
            types = [_type_of(argument) for argument in arguments]
            raise TypeError(f"The kernel {self.name} takes {self.types}, and was given {types}.")
        return values


@cache
def _kernel(name: str, index: int) -> _Kernel:
    return _Kernel(name)


def _place_of(tensor: Tensor) -> tuple[int, int]:
    """Its card's number, and the stream that torch is using there, as Triton finds it."""
    index = tensor.get_device()
    return index, torch._C._cuda_getCurrentRawStream(index)


def launch(
    name: str, blocks: tuple[int, int], threads: tuple[int, int], first: Tensor, *more: Argument
) -> None:
    """On torch's own memory and stream. Tensors that the kernel writes must be contiguous."""
    arguments = [x.contiguous() if isinstance(x, Tensor) else x for x in (first, *more)]
    index, stream = _place_of(first)
    # A context is current for one thread, and autograd runs backward passes on its own.
    _call("cuCtxPushCurrent_v2", _context(index))
    try:
        kernel = _kernel(name, index)
        values, shape = kernel.values(arguments, first.device), (*blocks, 1, *threads, 1, 0)
        with kernel.lock:  # the driver has copied the parameters when it returns
            kernel.layout.pack_into(kernel.memory, 0, *values)
            where = c_void_p(stream)
            _call("cuLaunchKernel", kernel.function, *shape, where, kernel.pointers, None)
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))
