import itertools
import os
import platform
import re
import time
from dataclasses import replace

import numba
import numpy as np
import pytest
import torch
import twin

from mvedit_core.capture.camera import Camera
from mvedit_core.errors import MVEditError
from mvedit_core.imaging.operations import psnr
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.render import rasterisers
from mvedit_core.splats.render.kernels import cpu_compositing, gpu
from mvedit_core.splats.render.kernels.autograd import Project
from mvedit_core.splats.render.kernels.cpu import CpuRasteriser
from mvedit_core.splats.render.kernels.gpu import GpuRasteriser
from mvedit_core.splats.render.kernels.projection import packed
from mvedit_core.splats.render.probe import why_not
from mvedit_core.splats.render.rasterisers import (
    GsplatRasteriser,
    choose_rasteriser,
    explain_rasteriser,
    why_not_gsplat,
)

CARDS = itertools.count(10)  # the choice is remembered for each card


def values_and_gradients(draw, gaussians):
    gaussians = gaussians.map(lambda value: value.clone().requires_grad_())
    canvas = draw(gaussians)
    weights = torch.randn(canvas.shape, generator=torch.Generator().manual_seed(1))
    (canvas * weights.to(canvas)).sum().backward()
    return canvas.detach(), {name: value.grad for name, value in gaussians.tensors().items()}


def canvas_of(rasteriser, camera):
    def draw(gaussians):
        rendering = rasteriser(gaussians.to(rasteriser.device), camera)
        return torch.cat([rendering.image, rendering.alpha]).cpu()

    return draw


@pytest.mark.parametrize(
    ("count", "degree", "log_scale", "size"),
    [
        (300, 0, -2.2, (70, 45)),
        (300, 1, -3.5, (33, 64)),  # smaller than a pixel
        (300, 2, -2.2, (7, 5)),
        (900, 3, -1.0, (70, 45)),  # thick enough for pixels and whole tiles to stop early
    ],
)
def test_values_and_gradients_equal_the_twins(count, degree, log_scale, size):
    gaussians = twin.random_gaussians(count, degree, degree, log_scale)
    gaussians.opacity_logits[::7] = 12  # reaches the cap on alpha
    camera = twin.tilted_camera(*size)
    ours, our_gradients = values_and_gradients(canvas_of(CpuRasteriser(), camera), gaussians)
    true, true_gradients = values_and_gradients(
        lambda g: twin.render(g, camera), gaussians.map(torch.Tensor.double)
    )
    assert true[3].max() > 0.5
    torch.testing.assert_close(ours.double(), true, atol=2e-4, rtol=0)
    for name, expected in true_gradients.items():
        if expected.numel():
            assert (our_gradients[name] - expected).norm() < 1e-3 * expected.norm(), name


def test_projection_equals_gsplats():
    g, camera = twin.random_gaussians(2000), twin.tilted_camera()
    g.opacity_logits.fill_(20)
    parameters = g.tensors().values()
    gaussians2d, depths, _ = Project.apply(CpuRasteriser().run, packed(camera), True, *parameters)
    means2d, conics = gaussians2d[:, :2], gaussians2d[:, 2:5]
    visible, *expected = twin.project(g.map(torch.Tensor.double), camera)
    ours = depths > 0
    # gsplat rounds its boxes outward, so it keeps a few more at the picture's edge.
    assert not (ours & ~visible).any()
    assert ours.sum() > 0.95 * visible.sum() > 500
    for value, true in zip((means2d, depths, conics), expected, strict=True):
        torch.testing.assert_close(value[ours], true[ours].float(), atol=1e-5, rtol=1e-5)


def test_broken_gaussians_are_not_drawn():
    gaussians, camera = twin.random_gaussians(100, degree=1), twin.tilted_camera()
    invisible = torch.cat([torch.full((5,), -30.0), gaussians.opacity_logits[5:]])
    expected = CpuRasteriser()(replace(gaussians, opacity_logits=invisible), camera).image
    gaussians.means[0], gaussians.means[1] = torch.nan, torch.inf
    gaussians.log_scales[2], gaussians.quats[3] = 200, torch.nan
    gaussians.opacity_logits[4] = torch.nan
    assert torch.equal(CpuRasteriser()(gaussians, camera).image, expected)


def test_nothing_in_view_is_transparent():
    rendering = CpuRasteriser()(twin.random_gaussians(0), twin.tilted_camera())
    assert rendering.alpha.shape == (1, 45, 70)
    assert not rendering.alpha.any()


def test_depth_ignores_haze_in_front_and_what_shows_through():
    means = torch.tensor([[0, 0, 0.5], [0, 0, 4], [0, 0, 50]])
    sheets = torch.tensor([100, 100, 0.01]).expand(3, 3)
    upright, opacities = torch.eye(4)[:1].expand(3, 4), torch.tensor([0.15, 0.6, 0.9])
    layers = Gaussians.from_activated(means, sheets, upright, opacities, torch.zeros(3, 1, 3))
    camera = Camera(16, 16, 16, 16, 8, 8, np.eye(4))
    torch.testing.assert_close(CpuRasteriser().depth(layers, camera), torch.full((16, 16), 4.0))
    assert not CpuRasteriser().depth(layers.map(lambda value: value[:1]), camera).any()


def test_the_probe_passes_kernels_that_run_and_explains_those_that_do_not(host):
    class WrongGradients(CpuRasteriser):
        def composite(self, gaussians2d, *more):
            return super().composite(1.1 * gaussians2d - 0.1 * gaussians2d.detach(), *more)

    assert why_not(CpuRasteriser) is None
    assert "differ from the CPU's" in why_not(WrongGradients)
    assert choose_rasteriser(host).name == "Numba on the CPU"


@pytest.fixture
def on_a_card(host, monkeypatch, tmp_path):
    """A host whose device is CUDA, with the two GPU rasterisers as spies on the CPU's."""

    class Spy(CpuRasteriser):
        def __init__(self, device):
            tried.append(self.name)
            self.device = device
            if faults:
                raise faults.pop()

    def probe(make, *more):
        def on_the_cpu():
            make()
            return CpuRasteriser()

        return why_not(on_the_cpu, *more)

    tried, faults = [], []
    monkeypatch.setattr(rasterisers, "why_not", probe)
    monkeypatch.setattr(rasterisers, "GsplatRasteriser", type("Gsplat", (Spy,), {"name": "gsplat"}))
    monkeypatch.setattr(gpu, "GpuRasteriser", type("Gpu", (Spy,), {"name": "ours"}))
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    return replace(host, device=torch.device("cuda", next(CARDS))), tried, faults


def test_a_gpu_that_cannot_be_used_leaves_the_cpu_and_the_reasons(host, caplog):
    rasteriser, reason = explain_rasteriser(replace(host, device=torch.device("cuda", 99)))
    assert rasteriser.device.type == "cpu"
    assert reason.startswith("the GPU kernels cannot run (")
    assert "Splats will train on the CPU" in caplog.text


@pytest.mark.parametrize(
    ("ours_run", "age", "setting", "expected"),
    [
        (True, 0, "", ["ours"]),
        (True, None, "gsplat", ["gsplat"]),
        (False, 0, "", ["ours", "gsplat"]),
        (False, None, "", ["ours", "Numba on the CPU"]),
        (False, 10**9, "", ["ours", "Numba on the CPU"]),  # built before torch was updated
        (False, 0, " Builtin", ["ours", "Numba on the CPU"]),
    ],
)
def test_gsplat_is_touched_only_if_it_is_asked_for_or_is_built_and_needed(
    on_a_card, monkeypatch, tmp_path, ours_run, age, setting, expected
):
    host, tried, faults = on_a_card
    faults += [] if ours_run else [OSError("no driver")]
    monkeypatch.setenv("MVEDIT_RASTERISER", setting)
    if age is not None:
        (binary := tmp_path / "gsplat_cuda/gsplat_cuda.so").parent.mkdir()
        binary.touch()
        os.utime(binary, (time.time() - age,) * 2)
    assert choose_rasteriser(host).name == expected[-1]
    assert set(tried) == set(expected) - {"Numba on the CPU"}


def test_running_out_of_memory_in_the_probe_is_not_remembered(on_a_card):
    host, _, faults = on_a_card
    faults += [torch.OutOfMemoryError("CUDA out of memory.")] * 2
    with pytest.raises(MVEditError, match="Out of memory while testing the rasteriser"):
        choose_rasteriser(host)
    assert choose_rasteriser(host).name == "ours"


def test_a_rasteriser_that_is_asked_for_and_cannot_be_had_is_an_error(host, monkeypatch):
    for setting, message in (("gsplat", "needs an NVIDIA card"), ("fastest", "must be one of")):
        monkeypatch.setenv("MVEDIT_RASTERISER", setting)
        with pytest.raises(MVEditError, match=message):
            choose_rasteriser(host)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
def test_the_inner_loops_are_vector_code():
    CpuRasteriser()(twin.random_gaussians(5), twin.tilted_camera())
    fresh = numba.njit(cpu_compositing.composite.py_func)  # cached code cannot be inspected
    fresh.compile(cpu_compositing.composite.signatures[0])
    assembly = fresh.inspect_asm(fresh.signatures[0])
    packed, scalar = (len(re.findall(rf"(mul|madd\d*){kind}\b", assembly)) for kind in ("ps", "ss"))
    assert packed > 3 * scalar
    assert packed > 10


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [GsplatRasteriser, GpuRasteriser])
def test_gpu_rasterisers_agree_with_the_cpu_kernels(kind):
    if kind is GsplatRasteriser and not rasterisers.gsplat_is_built():
        pytest.skip("gsplat is not built")
    rasteriser = kind(torch.device("cuda"))
    is_ours = kind is GpuRasteriser
    assert not (why_not(lambda: rasteriser) if is_ours else why_not_gsplat(rasteriser.device))
    gaussians, camera = twin.random_gaussians(2000, degree=3), twin.tilted_camera(200, 150)
    ours, our_gradients = values_and_gradients(canvas_of(CpuRasteriser(), camera), gaussians)
    theirs, their_gradients = values_and_gradients(canvas_of(rasteriser, camera), gaussians)
    assert psnr((ours - theirs) ** 2) > 45
    for name, expected in their_gradients.items():
        assert (our_gradients[name] - expected).norm() < 0.02 * expected.norm(), name
