"""`mvedit doctor`, and the commands that install a missing library."""

import shlex
import sys
from dataclasses import replace
from importlib import metadata
from unittest.mock import patch

import pytest
import torch

from mvedit_core.diagnostics import doctor, selftest
from mvedit_core.editors.loading import load_sampler
from mvedit_core.runtime.libraries import install_commands


def diagnose(host):
    return doctor.diagnose(
        host, lambda prompt, host: load_sampler("practice", prompt, host), "tests"
    )


@pytest.fixture
def no_self_test():
    with patch.object(doctor, "self_test", lambda *_: "left out"):
        yield


def test_the_command_reports_a_healthy_install(mvedit):
    report = mvedit("doctor")
    assert report.startswith("No problems found.")
    for line in (f"torch {metadata.version('torch')}", "Rasteriser: ", "Self-test: passed in"):
        assert line in report
    assert "Model vgg16.tv_in1k.safetensors: " in report
    assert "vgg16.tv_in1k.safetensors: not downloaded" not in report


def test_each_problem_has_its_fix(host, no_self_test, tmp_path, monkeypatch):
    (tmp_path / "lpips.py").write_text("raise OSError('a DLL is missing')")
    (tmp_path / "file").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lpips", raising=False)
    for module in ("gsply", "romatch"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(doctor.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    report = diagnose(replace(host, weight_folders=(tmp_path / "file/models",)))
    missing, broken, card, folder = report.problems
    assert install_commands(["gsply"])[0] in missing
    assert "lpips is installed but cannot start (a DLL is missing)" in broken
    assert "pip install --upgrade lpips torch==" in broken
    assert "Install a CUDA build" in card
    assert "cannot be written" in folder
    assert 'pip install --no-deps "romatch>=0.1.2"' in report.advice[0]


def test_the_self_test_fails_where_fine_tuning_does_nothing(host):
    with patch.object(selftest, "finetune_splat", lambda splat, *_: splat):
        (problem,) = diagnose(host).problems
    assert "The self-test failed. The edited splat has only" in problem


def test_a_command_keeps_what_comfyui_relies_on(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my folder/python")
    usual, alone = map(shlex.split, install_commands(["romatch", "diffusers", "cv2"]))
    assert usual[:4] == ["/my folder/python", "-m", "pip", "install"]
    kept = ("torch", "numpy", "transformers", "huggingface_hub")
    pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in kept]
    assert usual[4:] == ["opencv-python-headless", "diffusers>=0.35", *pins]
    assert alone[4:] == ["--no-deps", "romatch>=0.1.2"]
