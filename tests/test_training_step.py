"""One step of training: what it asks of a GPU, and the kernels for its loss and for Adam."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
import twin
from pretend_driver import pretend_driver
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from mvedit_core.capture.layers import Layers
from mvedit_core.capture.views import View, Views
from mvedit_core.errors import MVEditError
from mvedit_core.splats import training
from mvedit_core.splats.optim import losses, optimiser
from mvedit_core.splats.optim.loop import LEARNING_RATES, Fit, Schedule, against_target
from mvedit_core.splats.optim.optimiser import SplatOptimiser
from mvedit_core.splats.optim.ssim import ssim
from mvedit_core.splats.render import rasterisers
from mvedit_core.splats.render.kernels.cpu import CpuRasteriser
from mvedit_core.splats.render.kernels.gpu import GpuRasteriser

MAPS = ("alpha", "valid", "loss_weight", "selection", "edit_weight")
# Operations whose result the host must read, or whose result's size depends on the data.
WAITS = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal"}
ALLOCATIONS = {"empty", "empty_like", "new_empty", "empty_strided"}


class Counted(TorchDispatchMode):
    """The operations on the card. Only draws from the random generator are on the host."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits, self.on_host = Counter(), Counter(), []

    def is_on_card(self, tensor):
        return tensor.untyped_storage().data_ptr() not in (x.data_ptr() for x in self.on_host)

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        name, result = function.overloadpacket.__name__, function(*arguments, **named or {})
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        if name in {"rand", "randperm", "randint"}:
            self.on_host.append(result)
        elif tensors and not any(map(self.is_on_card, tensors)):
            pass
        elif name in WAITS or (name.startswith("index") and has_a_mask(arguments[1])):
            self.waits[name] += 1
        elif name == "lift_fresh" or not all(map(self.is_on_card, tensors)):
            self.waits["upload"] += 1
        elif not function.is_view and name not in ALLOCATIONS:
            self.launches[name] += 1
        return result


def has_a_mask(indices):
    return isinstance(indices, list) and any(
        x.dtype == torch.bool for x in indices if x is not None
    )


class Transfers(TorchFunctionMode):
    """Those that are no operation at all while both sides are really the CPU."""

    def __init__(self, counted):
        super().__init__()
        self.counted = counted

    def __torch_function__(self, function, types, arguments=(), named=None):
        name = getattr(function, "__name__", "")
        is_download = name in {"cpu", "tolist", "numpy"} and self.counted.is_on_card(arguments[0])
        if is_download or (name == "to" and not self.counted.is_on_card(arguments[0])):
            self.counted.waits[name] += 1
        return function(*arguments, **named or {})


@contextmanager
def counting():
    with Counted() as counted, Transfers(counted):
        yield counted


def tiny_fit(host, rasteriser, maps=(), selected=None, loss=losses.l1_and_ssim):
    """On two views that are held in memory."""
    generator, camera = torch.Generator().manual_seed(0), twin.tilted_camera(6, 4)
    views, scratch = [], host.scratch()
    for name in ("a.png", "b.png"):
        layers = {kind: torch.rand(1, 4, 6, generator=generator) for kind in maps}
        layers = Layers(torch.rand(3, 4, 6, generator=generator), **layers)
        view = View.from_layers(name, camera, layers, scratch)
        views.append(replace(view, read_bytes=view.read_bytes().copy))
    schedule = Schedule(1000, loss, lambda *_: 1.0, budget=100)
    start = twin.random_gaussians(12, degree=1, log_scale=-1)
    return Fit(start, Views(tuple(views)), schedule, rasteriser, host, generator, selected)


def test_the_counter_sees_each_kind_of_wait():
    x, mask = torch.ones(3), torch.ones(3, dtype=torch.bool)
    waits = (
        lambda: x.new_tensor([1.0]),
        lambda: torch.rand(3).to(x.device),
        lambda: x[mask],
        lambda: bool(x[0]),
        x.nonzero,
        x.tolist,
        x.cpu,
    )
    for wait in waits:
        with counting() as counted:
            wait()
        assert counted.waits.total() == 1


@pytest.mark.parametrize(("maps", "selected"), [((), None), (MAPS, torch.arange(12) > 2)])
def test_a_step_on_a_gpu_has_at_most_60_launches_and_one_wait(host, maps, selected):
    rasteriser = GpuRasteriser(torch.device("cpu"))
    fit = tiny_fit(host, rasteriser, maps, selected)
    on_the_card = patch.object(
        rasterisers, "_builtin", lambda _: rasterisers.Choice(rasteriser, "")
    )
    with pretend_driver() as pretend, on_the_card:
        fit.step(1)
        pretend.launched.clear()
        with counting() as counted:
            fit.step(2)
    launches = counted.launches + Counter(pretend.launched)
    assert launches["adam"] == len(LEARNING_RATES)
    assert launches.total() <= 60, launches
    assert counted.waits.total() <= 1, counted.waits


@pytest.fixture(params=["kernels", "torch"])
def either_way(request, monkeypatch):
    """Where gsplat runs and our kernels do not, the loss and Adam are torch operations."""
    if request.param == "torch":
        for module in (losses, optimiser):
            monkeypatch.setattr(module, "kernels_on", lambda device: None)


@pytest.mark.parametrize("shape", [(3, 37, 50), (3, 4, 3), (1, 20, 1)])
def test_the_loss_and_its_gradient_equal_those_in_double_precision(either_way, shape):
    render, target = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    target = render.lerp(target, 0.3)
    target[:, :2] = render[:, :2]
    ours, true = render.clone().requires_grad_(), render.double().requires_grad_()
    found = losses.l1_and_ssim(ours, target)
    expected = 0.8 * (true - target).abs().mean() + 0.2 * (1 - ssim(true, target.double()))
    (3 * found + 3 * expected).backward()
    assert found.item() == pytest.approx(expected.item(), rel=1e-4)
    assert (ours.grad - true.grad).norm() < 1e-4 * true.grad.norm()


def test_adam_equals_torchs_and_leaves_hidden_and_frozen_gaussians_alone(either_way):
    start, numbers = twin.random_gaussians(30, degree=2), torch.arange(30)
    ours = SplatOptimiser(start, LEARNING_RATES, selected=numbers >= 10)
    theirs = start.map(lambda value: value.clone().requires_grad_()).tensors()
    groups = [{"params": [theirs[name]], "lr": rate / 2} for name, rate in LEARNING_RATES.items()]
    adam = torch.optim.Adam(groups, eps=1e-15)
    for seed in range(1, 5):
        for name, gradient in twin.random_gaussians(30, 2, seed).tensors().items():
            ours.parameters[name].grad = theirs[name].grad = gradient
        ours.step(dict.fromkeys(LEARNING_RATES, 0.5), visible=numbers < 20)
        adam.step()
    for name, before in start.tensors().items():
        after = ours.parameters[name].detach()
        assert torch.equal(after[:10], before[:10])
        assert torch.equal(after[20:], before[20:])
        expected = (theirs[name] - before)[10:20]
        assert ((after - before)[10:20] - expected).norm() < 2e-3 * expected.norm(), name


@pytest.mark.parametrize("ask", [Fit.state, Fit.result, lambda fit: fit.step(50)])
def test_nan_is_found_before_it_is_saved_or_returned_and_its_view_is_named(host, ask):
    factors = iter([1, torch.nan, 1, 1])
    fit = tiny_fit(host, CpuRasteriser(), loss=lambda a, b: next(factors) * (a - b).abs().mean())
    fit.step(0)
    name = fit.views[int(fit.order[1])].name
    fit.step(1)
    fit.step(2)
    with pytest.raises(MVEditError, match=f"turned to NaN at {name}"):
        ask(fit)


def test_nan_in_the_gradient_of_a_finite_loss_is_found(host):
    fit = tiny_fit(host, CpuRasteriser(), loss=lambda a, b: (0 * a).sqrt().mean())
    fit.step(1)
    with pytest.raises(MVEditError, match="turned to NaN in its gradients"):
        fit.result()


def test_on_the_cpu_large_views_grow_to_their_size_and_the_sh_degree_rises(host, monkeypatch):
    drawn, draw = [], CpuRasteriser.__call__

    def spy(self, gaussians, camera):
        drawn.append((camera.width, gaussians.sh_degree))
        return draw(self, gaussians, camera)

    rasterisers.choose_rasteriser(host)
    monkeypatch.setattr(CpuRasteriser, "__call__", spy)
    monkeypatch.setattr(training, "_STEPS_PER_DEGREE", 2)
    layers = Layers(torch.full((3, 8, 1024), 0.5), alpha=torch.ones(1, 8, 1024))
    view = View.from_layers("a.png", twin.tilted_camera(1024, 8), layers, host.scratch())
    splat = training.train_splat(Views((view,)), host, steps=10)
    widths, degrees = zip(*drawn, strict=True)
    assert widths == (256,) * 3 + (512,) * 3 + (1024,) * 4
    assert degrees == (0, 0, 1, 1, 2, 2, 3, 3, 3, 3)
    assert splat.sh_rest.any(0).all()


def test_a_scaled_down_target_lines_up_with_the_scaled_down_render(host):
    splat, camera = twin.random_gaussians(40, log_scale=-1.2), twin.tilted_camera(70, 45)
    layers = Layers(CpuRasteriser()(splat, camera).image.clamp(0, 1))
    view = View.from_layers("a.png", camera, layers, host.scratch())
    small = CpuRasteriser()(splat, camera.capped(35))
    image, target = against_target(small, view, torch.Generator())
    assert (image.clamp(0, 1) - target).abs().mean() < (target.roll(1, 2) - target).abs().mean() / 2
