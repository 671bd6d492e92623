"""What installing the pack, and starting ComfyUI with it, may cost."""

import subprocess
import sys

from comfy_server import PACK
from get_comfyui import ROOT
from packaging.requirements import Requirement


def test_with_none_of_its_libraries_the_pack_loads_and_a_node_names_what_it_lacks(tmp_path):
    command = [sys.executable, PACK / "tests/loading_alone.py", tmp_path]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "Train Splat needs the Python library numba" in printed


def test_no_requirement_has_an_upper_bound_and_torch_has_none_at_all():
    for requirement in map(Requirement, (PACK / "requirements.txt").read_text().splitlines()):
        assert {bound.operator for bound in requirement.specifier} <= {">="}
        assert not (requirement.name.startswith("torch") and requirement.specifier)
