"""Training from scratch: seconds and held-out PSNR, beside a plain gsplat loop."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import torch
import torch.nn.functional as F
import typer
from common import fresh_host, row, timed
from torch import Tensor

from mvedit_core.capture.camera import spread
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views
from mvedit_core.evaluation.held_out import split
from mvedit_core.evaluation.renders import renders_and_targets
from mvedit_core.garden.scene import garden_views
from mvedit_core.host import Host, gradients
from mvedit_core.imaging.operations import psnr
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.optim.loop import LEARNING_RATES
from mvedit_core.splats.optim.seeding import seed_gaussians
from mvedit_core.splats.optim.ssim import C1, C2, RADIUS, TAPS
from mvedit_core.splats.render.rasterisers import choose_rasteriser, gsplat_is_built, why_not_gsplat
from mvedit_core.splats.training import default_length, train_splat

GSPLAT_NAMES = {"log_scales": "scales", "opacity_logits": "opacities"}
WARM_UP_STEPS = 20


def usual_ssim(device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:  # [1, 3, H, W] twice
    """The fused-ssim package, as in gsplat's trainer. Without it, convolutions, as in 3DGS's."""
    if find_spec("fused_ssim"):
        from fused_ssim import fused_ssim

        return fused_ssim
    taps = torch.tensor(TAPS, device=device)
    window = taps.outer(taps).repeat(3, 1, 1, 1)

    def ssim(a: Tensor, b: Tensor) -> Tensor:
        mean_a, mean_b, squares, product = (
            F.conv2d(maps, window, padding=RADIUS, groups=3)
            for maps in (a, b, a * a + b * b, a * b)
        )
        cross, own = mean_a * mean_b, mean_a**2 + mean_b**2
        structure = (2 * (product - cross) + C2) / (squares - own + C2)
        return ((2 * cross + C1) / (own + C1) * structure).mean()

    return ssim


def train_with_gsplat(views: Views, host: Host, steps: int) -> Gaussians:
    """The defaults of gsplat's simple_trainer, from the points that we start with.

    The views stay on the card, and densification ends halfway, as in the 30,000-step schedule.
    """
    import gsplat

    device, generator = host.device, torch.Generator().manual_seed(0)
    extent, ssim = 1.1 * spread(views.cameras), usual_ssim(device)
    start = seed_gaussians(views, 3, default_length(views, host)[1] // 2, generator).to(device)
    parameters, optimisers = {}, {}
    for ours, value in start.tensors().items():
        name, rate = GSPLAT_NAMES.get(ours, ours), LEARNING_RATES[ours]
        parameters[name] = torch.nn.Parameter(value)
        rate *= extent if name == "means" else 1
        optimisers[name] = torch.optim.Adam([parameters[name]], rate, eps=1e-15, fused=True)
    decay = torch.optim.lr_scheduler.ExponentialLR(optimisers["means"], 0.01 ** (1 / steps))
    strategy = gsplat.DefaultStrategy(refine_stop_iter=steps // 2)
    strategy.check_sanity(parameters, optimisers)
    state = strategy.initialize_state(scene_scale=extent)
    images = [view.pixels().to(device)[None] for view in views]
    poses = [start.means.new_tensor(camera.world_to_camera)[None] for camera in views.cameras]
    intrinsics = [start.means.new_tensor(camera.intrinsics)[None] for camera in views.cameras]

    order: list[int] = []
    for step in range(steps):
        order = order or torch.randperm(len(views), generator=generator).tolist()
        index = order.pop()
        colours, _, info = gsplat.rasterization(
            parameters["means"],
            parameters["quats"],
            parameters["scales"].exp(),
            parameters["opacities"].sigmoid(),
            torch.cat([parameters["sh_dc"][:, None], parameters["sh_rest"]], dim=1),
            poses[index],
            intrinsics[index],
            views[index].camera.width,
            views[index].camera.height,
            sh_degree=min(step // 1000, 3),
            packed=False,
        )
        strategy.step_pre_backward(parameters, optimisers, state, step, info)
        image, target = colours.permute(0, 3, 1, 2).contiguous(), images[index]
        (0.8 * F.l1_loss(image, target) + 0.2 * (1 - ssim(image, target))).backward()
        for optimiser in optimisers.values():
            optimiser.step()
            optimiser.zero_grad()
        decay.step()
        strategy.step_post_backward(parameters, optimisers, state, step, info, packed=False)
    trained = (parameters[GSPLAT_NAMES.get(name, name)] for name in start.tensors())
    return Gaussians(*trained).map(Tensor.detach)


def compare_training(views: Views, steps: int | None = None, build_gsplat: bool = False) -> None:
    """Print a table. Our shorter runs show how soon gsplat's PSNR is reached."""
    (kept, held_out), host = split(views), fresh_host()
    steps = steps or default_length(kept, host)[0]

    def measure(name: str, train: Callable[..., Gaussians], length: int) -> None:
        with gradients():
            train(kept, fresh_host(), WARM_UP_STEPS)
            # Bringing the splat to the CPU waits for the card to finish.
            splat, seconds = timed(lambda: train(kept, fresh_host(), length).to("cpu"))
        pairs = renders_and_targets(splat, held_out, host)
        score = fmean(psnr((image - target) ** 2) for image, target in pairs)
        row(name, length, seconds, 1000 * seconds / length, len(splat), score)

    row("Trainer", "Steps", "Seconds", "A step, ms", "Gaussians", "Held-out PSNR")
    ours = f"MVEdit, {choose_rasteriser(host).name}"
    measure(ours, train_splat, steps)
    if host.device.type != "cuda":
        print("The gsplat loop is skipped: it needs an NVIDIA card.")
    elif not (build_gsplat or gsplat_is_built()):
        print("The gsplat loop is skipped: gsplat is not built. Pass --build-gsplat to compile it.")
    elif reason := why_not_gsplat(host.device):
        print(f"The gsplat loop is skipped: gsplat cannot run ({reason}).")
    else:
        kind = "fused-ssim" if find_spec("fused_ssim") else "SSIM by convolution"
        measure(f"gsplat, {kind}", train_with_gsplat, steps)
        for share in (2, 4):
            measure(ours, train_splat, steps // share)


def main(
    capture: Path | None = None,
    views: int = 65,
    size: int = 512,
    steps: int | None = None,
    build_gsplat: bool = False,
) -> None:
    """On a CAPTURE, or else on the generated scene. Every eighth view is held out."""
    host = fresh_host()
    if capture:
        photos = load_views(read_capture(capture), host, size).covering(views)
    else:
        photos = garden_views(host, views, size)
    compare_training(photos, steps, build_gsplat)


if __name__ == "__main__":
    typer.run(main)
