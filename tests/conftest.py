import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from comfy_server import PACK, serve
from footage import write_video
from hypothesis import settings

from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.garden.scene import garden_views, orbit, photograph
from mvedit_core.host import Host, home
from mvedit_core.imaging.files import save_picture
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.runtime.cache import Store
from mvedit_core.runtime.models import VGG16
from mvedit_core.runtime.progress import Progress
from mvedit_core.splats.files import write_splat
from mvedit_core.splats.training import train_splat

ROMA_SIZES = (112, 160)

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--weights", action="store_true", help="download real weights and test on them"
    )


def pytest_configure(config):
    """Each worker gets its share of the cores. More threads than cores slow torch many times."""
    if workers := config.getoption("numprocesses", 0):
        share = str(max(1, torch.get_num_threads() // workers))
        os.environ.update(OMP_NUM_THREADS=share, NUMBA_NUM_THREADS=share)
        VGG16.fetch(Host())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("weights") and not item.config.getoption("--weights"):
        pytest.skip("needs real weights; pass --weights to download them")


def host_in(folder):
    """On the GPU, where there is one."""
    return Host(store=Store(folder / "cache"), temporary_folder=folder)


@pytest.fixture
def host(tmp_path_factory):
    return host_in(tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="session")
def shared_host(tmp_path_factory):
    return host_in(tmp_path_factory.mktemp("shared-host"))


@pytest.fixture(scope="session")
def data():
    if "MVEDIT_TEST_DATA" not in os.environ:
        pytest.skip("needs real captures, which cannot be redistributed; set MVEDIT_TEST_DATA")
    return Path(os.environ["MVEDIT_TEST_DATA"])


@pytest.fixture(scope="session")
def garden(shared_host):
    return garden_views(shared_host, count=16, size=128)


@pytest.fixture(scope="session")
def garden_splat(garden, shared_host):
    return train_splat(garden, shared_host, steps=700)


@pytest.fixture(scope="session")
def garden_matches(garden, garden_splat, shared_host):
    return match_by_depth(garden, garden_splat, shared_host)


@pytest.fixture(scope="session")
def captures(garden, garden_splat, tmp_path_factory):
    """A folder with the capture `garden` and its splat, `garden.ply`."""
    folder = tmp_path_factory.mktemp("captures")
    write_transforms(garden, folder / "garden", Progress())
    write_splat(garden_splat, folder / "garden.ply")
    return folder


@pytest.fixture(scope="session")
def pair(garden, captures):
    write_transforms(garden.subset([0, 1]), captures / "pair", Progress())
    return garden.subset([0, 1])


@pytest.fixture(scope="session")
def random_roma(tmp_path_factory):
    """romatch's model on random weights, and a folder with them in the published files."""
    import romatch

    torch.manual_seed(0)
    with patch.object(torch.nn.Module, "load_state_dict"):  # keep the initial weights
        model = romatch.roma_indoor(
            "cpu", {}, {}, *ROMA_SIZES, symmetric=False, use_custom_corr=False
        )
    folder = tmp_path_factory.mktemp("roma")
    torch.save(model.state_dict(), folder / "roma_indoor.pth")
    torch.save(model.encoder.dinov2_vitl14[0].state_dict(), folder / "dinov2_vitl14_pretrain.pth")
    yield model, folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def server(captures, shared_host, tmp_path_factory):
    VGG16.fetch(shared_host)  # once for all runs, and not into each server's own folder
    helpers = [Path(__file__).with_name(f"comfy_{kind}_nodes.py") for kind in ("helper", "model")]
    # By default ComfyUI drops a running workflow's results when the machine's free memory falls
    # under 2 GB. The other test worker can cause that at any moment.
    options = ["--cache-ram=0.01", *([] if torch.cuda.is_available() else ["--cpu"])]
    with serve(tmp_path_factory.mktemp("comfyui"), captures, helpers, options) as running:
        yield running


@pytest.fixture(scope="session")
def mvedit(tmp_path_factory, shared_host):
    folder = tmp_path_factory.mktemp("home")
    VGG16.fetch(shared_host)
    (folder / "models").symlink_to(home() / "models")

    def run(*arguments, fails=False):
        command = [Path(sys.executable).with_name("mvedit"), *map(str, arguments)]
        environment = os.environ | {"MVEDIT_HOME": str(folder)}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert (done.returncode != 0) == fails, done.stderr[-2000:]
        assert "Traceback" not in done.stderr
        return done.stderr if fails else done.stdout

    return run


@pytest.fixture(scope="session")
def stand_ins(server, captures, garden):
    """The files that the examples name. The large models' are empty."""
    for path in (PACK / "example_workflows").glob("*.json"):
        for entry in json.loads(path.read_text())["nodes"]:
            for model in entry["properties"].get("models", []):
                (folder := server.base / "models" / model["directory"]).mkdir(exist_ok=True)
                (folder / model["name"]).touch()
    shutil.copytree(captures / "garden", server.base / "input/my_capture")
    shutil.copy(captures / "garden.ply", server.base / "input/my_splat.ply")
    write_video([photograph(c) for c in orbit(36, 256)[:7]], server.base / "input/my_video.mp4")
    for view in garden:
        save_picture(view.image().roll(1, 0), server.base / "input/my_edits" / view.name)
