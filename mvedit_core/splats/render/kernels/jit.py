"""How the kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

# Numba's disk cache notices changes only in a kernel's own file, and holds the name of the module
# that filled it, which differs under ComfyUI. So both go into the name of the cache entry.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_TAG = zlib.crc32(__name__.encode() + _SOURCES)

# A kernel for both devices loops over rows with `prange`, and may loop along a row with `across`.
# A CPU shares the rows among its cores and vectorises along them. A GPU has a thread for each pair.
across = range


def prepared(function: Callable[..., Any], **names: Any) -> Callable[..., Any]:
    """A copy whose float literals are float32, and in which `names` replace globals.

    To Numba a literal is float64, as is an integer times a float32. That would spread through the
    arithmetic, and most GPUs run float64 at a 64th of their speed. So write 2.0, and never 2.
    """

    def single(value: object) -> object:
        if isinstance(value, tuple):
            return tuple(map(single, value))
        return np.float32(value) if isinstance(value, float) else value

    code = function.__code__.replace(co_consts=tuple(map(single, function.__code__.co_consts)))
    copy = FunctionType(code, function.__globals__ | names if names else function.__globals__)
    copy.__qualname__ = f"{function.__qualname__}_{_TAG:08x}"
    return copy


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that kernels for either device can call."""
    return register_jitable(error_model="numpy", forceinline=True)(prepared(function))


def cpu_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and keep on disk. `prange` loops run on all cores."""
    parallel = "prange" in function.__code__.co_names
    options = {"cache": True, "nogil": True, "parallel": parallel, "error_model": "numpy"}
    return numba.njit(prepared(function), fastmath={"contract"}, **options)
