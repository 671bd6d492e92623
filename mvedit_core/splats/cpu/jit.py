"""How the kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Numba's disk cache notices changes only in a kernel's own file, and holds the name of the module
# that filled it, which differs under ComfyUI. So both go into the name of the cache entry.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_TAG = zlib.crc32(__name__.encode() + _SOURCES)

inline: Callable[..., Any] = numba.njit(error_model="numpy", forceinline=True)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first use and keep on disk. `prange` loops run on all cores."""
    function.__qualname__ += f"_{_TAG:08x}"
    parallel = "prange" in function.__code__.co_names
    return numba.njit(function, cache=True, nogil=True, parallel=parallel, error_model="numpy")
