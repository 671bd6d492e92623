"""Runs the GPU rasteriser with no GPU. Each way needs its own process: `simulate` or `compile`."""

import json
import os
import sys
import threading
from types import SimpleNamespace

os.environ["NUMBA_ENABLE_CUDASIM"] = str(int(sys.argv[1] == "simulate"))

import numba
import torch
import twin
from numba import cuda
from test_rasteriser import canvas_of, values_and_gradients

from mvedit_core.splats.kernels import gpu
from mvedit_core.splats.kernels.cpu import CpuRasteriser
from mvedit_core.splats.rasterisers import why_not

RASTERISER = gpu.GpuRasteriser(torch.device("cpu"))


def arrays(arguments):
    return [x.detach().contiguous().numpy() if torch.is_tensor(x) else x for x in arguments]


def simulate():
    """Numba's simulator lacks warp operations. A block is one warp here, so barriers serve."""
    from numba.cuda.simulator.kernelapi import FakeCUDAModule

    if hasattr(os, "sched_setaffinity"):  # its threads take turns, which is slow between cores
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    barrier, lanes = threading.Barrier(gpu.WARP, timeout=60), [None] * gpu.WARP

    def exchange(module, value):
        lanes[module.laneid] = value
        barrier.wait()
        everyones = list(lanes)
        barrier.wait()
        return everyones

    FakeCUDAModule.any_sync = lambda self, _, value: any(exchange(self, value))
    FakeCUDAModule.shfl_xor_sync = lambda self, _, value, bit: exchange(self, value)[
        self.laneid ^ bit
    ]
    gpu.launch = lambda kernel, blocks, threads, *more: kernel[blocks, threads](*arrays(more))

    # Thick enough to need a second batch, to reach the cap on alpha and to stop pixels early.
    gaussians, camera = twin.random_gaussians(60, 3, log_scale=-0.8), twin.tilted_camera(17, 7)
    gaussians.opacity_logits[::7] = 12
    (ours, our_gradients), (true, gradients) = (
        values_and_gradients(canvas_of(each, camera), gaussians)
        for each in (RASTERISER, CpuRasteriser())
    )
    depths = [each.depth(gaussians, camera) for each in (RASTERISER, CpuRasteriser())]
    pairs = {"canvas": (ours, true), "depth": depths}
    pairs |= {name: (our_gradients[name], value) for name, value in gradients.items()}
    errors = {name: float((a - b).norm() / b.norm()) for name, (a, b) in pairs.items()}
    nothing = float(RASTERISER(twin.random_gaussians(0), camera).alpha.sum())
    return {"errors": errors, "nothing": nothing, "probe": why_not(lambda: RASTERISER)}


def compile_to_ptx():
    """For the very types that each launch passes."""
    programs, card = {}, SimpleNamespace(compute_capability=(7, 5))
    cuda.dispatcher.get_current_device = lambda: card  # which only a driver could tell it

    def launch(kernel, blocks, threads, *arguments):
        types = tuple(map(numba.typeof, arrays(arguments)))
        ptx, _ = cuda.compile_ptx(kernel.py_func, types, fastmath=True, cc=card.compute_capability)
        programs[kernel.py_func.__name__] = ptx
        if kernel.py_func.__name__ == "project":  # later stages need something to be in view
            CpuRasteriser().run(projection.project, *arguments)

    from mvedit_core.splats.kernels import projection

    gpu.launch = launch
    values_and_gradients(canvas_of(RASTERISER, twin.tilted_camera()), twin.random_gaussians(50, 3))
    return programs


print(json.dumps(simulate() if sys.argv[1] == "simulate" else compile_to_ptx()))
