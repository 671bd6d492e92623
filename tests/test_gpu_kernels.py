"""The GPU kernels, without a GPU: in Numba's simulator, and compiled to PTX."""

import json
import re
import subprocess
import sys
from pathlib import Path


def without_a_gpu(way):
    script = Path(__file__).with_name("gpu_stand_ins.py")
    return json.loads(subprocess.check_output([sys.executable, script, way], timeout=900))


def test_in_the_simulator_they_agree_with_the_cpu_kernels():
    result = without_a_gpu("simulate")
    assert len(result["errors"]) == 8
    assert all(error < 1e-3 for error in result["errors"].values()), result
    assert (result["nothing"], result["probe"]) == (0, None)


def test_they_compile_to_single_precision_ptx():
    programs = without_a_gpu("compile")
    assert len(programs) == 7
    for name, ptx in programs.items():
        assert ".entry" in ptx
        assert not re.findall(r".*\.f64.*", ptx), name
    assert "shfl.sync.bfly" in programs["composite_backward"]
