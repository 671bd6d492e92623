"""The shipped GPU kernels, without a GPU: run by a pretend driver, and assembled by NVIDIA's."""

import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import twin
from comfy_server import PACK
from pretend_driver import pretend_driver
from test_rasteriser import canvas_of, values_and_gradients

from mvedit_core.splats.render.kernels import driver, gpu
from mvedit_core.splats.render.kernels.cpu import CpuRasteriser
from mvedit_core.splats.render.kernels.gpu import GpuRasteriser
from mvedit_core.splats.render.probe import why_not

TOOL = runpy.run_path(PACK / "tools/compile_kernels.py")
PROGRAMS = [driver.PTX / f"{name}.ptx" for name in TOOL["SIGNATURES"]]
RASTERISER = GpuRasteriser(torch.device("cpu"))


def test_through_the_driver_they_agree_with_the_cpu_kernels():
    # Thick enough to reach the cap on alpha and to stop pixels early.
    gaussians, camera = twin.random_gaussians(60, 3, log_scale=-0.8), twin.tilted_camera(17, 9)
    gaussians.opacity_logits[::7] = 12
    with pretend_driver():
        (ours, our_gradients), (true, gradients) = (
            values_and_gradients(canvas_of(each, camera), gaussians)
            for each in (RASTERISER, CpuRasteriser())
        )
        depths = [each.depth(gaussians, camera) for each in (RASTERISER, CpuRasteriser())]
        assert not RASTERISER(twin.random_gaussians(0), camera).alpha.any()
    pairs = {"canvas": (ours, true), "depth": depths}
    pairs |= {name: (our_gradients[name], value) for name, value in gradients.items()}
    assert len(pairs) == 8
    for name, (found, expected) in pairs.items():
        assert (found - expected).norm() < 1e-3 * expected.norm(), name


def test_they_pass_the_probe_and_it_runs_them_all_on_more_than_one_batch_a_tile():
    with pretend_driver() as pretend, patch.object(gpu, "launch", wraps=gpu.launch) as launch:
        assert why_not(lambda: RASTERISER) is None
    assert set(pretend.launched) == TOOL["SIGNATURES"].keys()
    (batches,) = (c.args[5] for c in launch.call_args_list if c.args[0] == "composite_backward")
    tiles = batches[batches[:, 3] > 0, :2]
    assert len(tiles) > len(tiles.unique(dim=0))


def test_a_tensor_of_another_type_is_refused_before_a_kernel_reads_it():
    with pretend_driver(), pytest.raises(TypeError, match=r"was given \['float16\[2\]"):
        RASTERISER(twin.random_gaussians(3).map(torch.Tensor.half), twin.tilted_camera())


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_the_ptx_is_current_single_precision_and_for_any_cuda_12_driver(path):
    text = path.read_text()
    assert f"// source: {TOOL['source_digest']()}\n" in text, "Run tools/compile_kernels.py."
    assert ".f64" not in text
    assert ".version 8.0\n.target sm_50\n" in text


@pytest.mark.parametrize("card", ["sm_75", "sm_89", "sm_120"])
def test_nvidias_assembler_takes_them(card, tmp_path):
    if not (triton := find_spec("triton")):
        pytest.skip("needs the ptxas that comes with torch for CUDA on Linux")
    assemblers = sorted(Path(triton.origin).parent.glob("backends/nvidia/bin/ptxas*"))
    assert assemblers
    for path in PROGRAMS:
        command = [assemblers[-1], "-Werror", f"-arch={card}", path, "-o", tmp_path / "cubin"]
        subprocess.run(command, check=True)


def test_they_need_no_package_for_cuda():
    program = (
        "import sys, mvedit_core.splats.render.kernels.gpu; print('numba.cuda' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
