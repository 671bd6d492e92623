"""What installing the pack, and starting ComfyUI with it, may cost."""

import subprocess
import sys

import tomli
from comfy_server import PACK
from get_comfyui import ROOT
from packaging.requirements import Requirement

from mvedit_core import __version__
from mvedit_core.runtime.libraries import PACKAGES

PROJECT = tomli.loads((PACK / "pyproject.toml").read_text())["project"]


def test_with_none_of_its_libraries_the_pack_loads_and_a_node_names_what_it_lacks(tmp_path):
    command = [sys.executable, PACK / "tests/loading_alone.py", tmp_path]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "Train Splat: A Python library is missing: numba. To install it, run:" in printed
    assert f'{sys.executable} -m pip install "numba>=0.61" torch==' in printed


def test_no_dependency_has_an_upper_bound_and_torch_has_none_at_all():
    for requirement in map(Requirement, PROJECT["dependencies"]):
        assert {bound.operator for bound in requirement.specifier} <= {">="}
        assert not (requirement.name.startswith("torch") and requirement.specifier)


def test_requirements_hold_nothing_that_breaks_comfyui_when_installed_alone():
    """tests/install_as_manager.py does the install itself."""
    lines = [
        line for line in (PACK / "requirements.txt").read_text().splitlines() if line[0] != "#"
    ]
    assert set(lines) <= set(PROJECT["dependencies"])
    unsafe = {"diffusers", "romatch", "transformers", "huggingface_hub", "numpy", "torch"}
    assert not unsafe & {Requirement(line).name for line in lines}


def test_the_version_and_the_bounds_stand_alike_everywhere():
    assert PROJECT["version"] == __version__
    assert f"## {__version__}\n" in (PACK / "CHANGELOG.md").read_text()
    optional = {"opencv-python-headless", *PROJECT["optional-dependencies"]["dask"]}
    assert set(PACKAGES.values()) <= set(PROJECT["dependencies"]) | optional
