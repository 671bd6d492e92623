"""What other systems, older versions and a real card do differently."""

import json
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from comfy_server import PACK, node
from get_comfyui import ROOT
from graphs import edit_graph
from torch.overrides import TorchFunctionMode

from mvedit_core.capture.distortion import MODELS, camera_model
from mvedit_core.guidance.fast import pull_toward
from mvedit_core.host import Host
from mvedit_core.imaging.operations import area_resize
from mvedit_core.imaging.perceptual import Perceptual

COLMAP = """
import json, sys, zlib, numpy, pycolmap
name, parameters, rays = json.load(sys.stdin)
camera = pycolmap.Camera(model=name, width=1, height=1, params=parameters)
print(json.dumps([int(camera.model), camera.img_from_cam(numpy.array(rays)).tolist()]))
"""


def test_the_device_is_found_without_what_torch_2_6_lacks():
    with patch.object(torch.accelerator, "current_accelerator", lambda: torch.device("cuda")):
        assert Host().device.type == ("cuda" if torch.cuda.is_available() else "cpu")


def test_loading_a_capture_never_imports_pycolmap(data):
    program = f"""
import sys
from pathlib import Path
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.host import Host
for name in ("bear", "banana"):
    capture = read_capture(Path({str(data)!r}, name))
    assert not capture.photos[0].lens.is_pinhole
    load_views(capture, Host(), 32)
assert "pycolmap" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_each_camera_model_equals_pycolmaps(model):
    generator = np.random.default_rng(0)
    coefficients = generator.uniform(0.02, 0.12, model.coefficients).tolist()
    points = np.vstack([generator.uniform(-0.8, 0.8, (20, 2)), [0, 0]])
    given = [
        model.name,
        [1] * model.focal_lengths + [0, 0, *coefficients],
        [[*p, 1] for p in points],
    ]
    printed = subprocess.check_output(
        [sys.executable, "-c", COLMAP], input=json.dumps(given).encode()
    )
    number, expected = json.loads(printed)
    assert camera_model(number) == model
    np.testing.assert_allclose(
        model.distort(torch.tensor(points), coefficients), expected, atol=1e-9
    )


class LikeMps(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        is_area = func is F.interpolate and (kwargs or {}).get("mode") == "area"
        assert not is_area
        assert func is not F.adaptive_avg_pool2d
        return func(*args, **(kwargs or {}))


def test_guidance_pools_to_sizes_that_do_not_divide_without_adaptive_pooling(shared_host):
    weight, lpips = torch.rand(1, 45, 70), Perceptual(shared_host)
    torch.testing.assert_close(area_resize(weight, 9, 11), F.adaptive_avg_pool2d(weight, (11, 9)))
    with LikeMps():
        target = torch.rand(3, 45, 70)
        assert lpips.to_target(target, weight)(target) == 0
        pull_toward(torch.zeros(1, 4, 5, 8), weight[None])


def test_gradients_pass_through_weights_that_comfyui_has_offloaded():
    subprocess.run([sys.executable, PACK / "tests/offloaded_weights.py"], cwd=ROOT, check=True)


def test_the_vae_is_loaded_again_after_lpips_has_pushed_it_out(server, pair):
    graph = edit_graph("pair", steps=2, refine=2, vae=["tight", 0])
    graph["tight"] = node("ShortOfMemory", vae=["4", 2])
    try:
        server.run(graph)
    finally:
        server.run({"1": node("PlentyOfMemory")})
