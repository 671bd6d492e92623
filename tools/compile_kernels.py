"""Compiles the GPU kernels from their Python source to the PTX files that the pack ships.

It also records the results that they must give on first use.

Run it after any change to a kernel. It needs no GPU. Use an environment of its own, with CUDA
12.0's compiler: a driver refuses PTX from a compiler that is newer than itself.

    python -m venv ../ptx
    ../ptx/bin/pip install -r tools/compile_kernels.txt
    ../ptx/bin/python -m tools.compile_kernels
"""

import ast
import hashlib
import re
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np

KERNELS = Path(__file__).parents[1] / "mvedit_core/splats/render/kernels"
SOURCES = (
    *("adam", "gaussians2d", "gpu_compositing", "jit", "photometric", "projection", "shading"),
    *("vectors", "../../optim/ssim"),
)
OLDEST_CARD = (5, 0)  # Maxwell, the oldest that any supported torch runs on
# Each argument's type. The number in brackets is a tensor's number of dimensions.
F1, F2, F3, I1, I2 = "float32[1]", "float32[2]", "float32[3]", "int32[1]", "int32[2]"
L1, CAMERA = "int64[1]", "floats(21)"
SIGNATURES = {
    "project": (F2, F2, F2, F1, F2, F3, CAMERA, "bool", F2, F1, I2),
    "project_backward": (F2, F2, F2, F3, F2, CAMERA, "bool", F2, F2, F2, F2, F1, F2, F3),
    "count_tiles": (L1, F1, I2, L1),
    "list_pairs": (F2, I2, L1, L1, "int", "int", I1, I1),
    "composite": (F2, L1, I1, "bool", I2, F3, F3, F3),
    "composite_backward": (F2, I1, I2, F3, F3, F3, F3, F3, F2),
    "window_images": (F2, F2, "int", F3),
    "pixel_losses": (F2, F2, F3, "float", F2, F3),
    "window_partials": (F3, "int", F3),
    "pixel_gradients": (F2, F2, F3, "float", F1, F2),
    "adam": (F2, F2, F3, "bool[1]", "float", "float", "float", "float"),
}


def source_digest() -> str:
    """Of the code alone, so that a new comment or another line ending changes nothing."""
    trees = (ast.parse((KERNELS / f"{name}.py").read_bytes()) for name in SOURCES)
    tokens = re.findall(r"[^\s(),]", "".join(map(ast.unparse, trees)))
    return hashlib.sha256("".join(tokens).encode()).hexdigest()[:16]


def numba_type(text: str) -> object:
    if found := re.fullmatch(r"(\w+)\[(\d)\]", text):
        return numba.typeof(np.zeros([2] * int(found[2]), found[1]))
    if found := re.fullmatch(r"floats\((\d+)\)", text):
        return numba.typeof((np.float32(0),) * int(found[1]))
    return numba.typeof({"int": 0, "bool": False, "float": np.float32(0)}[text])


def main() -> None:
    from numba import cuda

    from mvedit_core.splats.render.kernels import adam, gpu_compositing, photometric, projection

    # Numba asks the driver which card there is, also when it is told what to compile for.
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=OLDEST_CARD)
    functions = vars(projection) | vars(gpu_compositing) | vars(photometric) | vars(adam)
    for name, signature in SIGNATURES.items():
        types = tuple(map(numba_type, signature))
        kernel = gpu_compositing.for_the_gpu(functions[name])
        ptx, _ = cuda.compile_ptx(kernel, types, fastmath=True, cc=OLDEST_CARD)
        (entry,) = re.findall(r"\.entry (\w+)", ptx)
        # Numba's own variables are for reporting exceptions, which kernels do not raise.
        lines = [
            line
            for line in ptx.replace(entry, name).splitlines()
            if line.strip() and not line.lstrip().startswith(("//", ".common", ".visible .global"))
        ]
        header = [
            "// Made by tools/compile_kernels.py. Do not edit.",
            f"// source: {source_digest()}",
            f"// arguments: {' '.join(signature)}",
        ]
        (KERNELS / f"ptx/{name}.ptx").write_text("\n".join([*header, *lines, ""]))


def record_probe() -> None:
    from safetensors.torch import save_file

    from mvedit_core.splats.render.kernels.cpu import CpuRasteriser
    from mvedit_core.splats.render.probe import EXPECTED, probe_all

    found = probe_all(CpuRasteriser())
    save_file({name: value.detach().clone() for name, value in found.items()}, EXPECTED)


if __name__ == "__main__":
    main()
    record_probe()
