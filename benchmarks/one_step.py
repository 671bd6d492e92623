"""Seed optimisation: the fast loss beside the paper's, on two real photos."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import typer
from common import fresh_host, row, timed
from full_size import networks
from small_turbo import write_small_turbo
from torch.utils.flop_counter import FlopCounterMode

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.guidance.loss import ConsistencyLoss, target_loss
from mvedit_core.guidance.settings import SEED_STEPS, GuidanceSettings, PaperSettings
from mvedit_core.guidance.target import Neighbour
from mvedit_core.host import Host
from mvedit_core.imaging.perceptual import Perceptual
from mvedit_core.matching.flow import FlowMatcher
from mvedit_core.matching.match_set import match_views


def tflop(run: Callable[[], object]) -> float:
    with FlopCounterMode(display=False) as counter:
        run()
    return counter.get_total_flops() / 1e12


def costs(host: Host) -> dict[str, float]:
    """TFLOP for a key view at 512 px with two neighbours, on networks of SD-Turbo's size."""
    lpips, paper = Perceptual(host), PaperSettings()
    with torch.device("meta"):
        unet, vae = (network.requires_grad_(False) for network in networks(4, 1024))
        seed, text = torch.empty(1, 4, 64, 64, requires_grad=True), torch.empty(1, 77, 1024)
        model = tflop(
            lambda: vae.decode(unet(seed, torch.ones(1), text).sample).sample.sum().backward()
        )
    patch, picture = torch.rand(1, 3, 64, 64, requires_grad=True), torch.rand(3, 512, 512)
    patches = 2 * paper.patches * tflop(lambda: lpips(patch, patch.detach()).sum().backward())
    whole = target_loss(picture, picture[:1], lpips)
    losses = {"fast": tflop(lambda: whole(picture)), "paper": patches}
    return {mode: (SEED_STEPS[mode] + 1) * (model + loss) for mode, loss in losses.items()}


def main(capture: Path, size: int = 128, patches: int = 96) -> None:
    """96 patches cover 128 px as often as the paper's 1,500 cover 512 px."""
    host, stored = fresh_host(), read_capture(capture)
    write_small_turbo(folder := host.temporary_folder / "models")
    host = replace(host, weight_folders=(folder, *host.weight_folders))
    photos = load_views(replace(stored, photos=stored.photos[:2]), host, size)
    matches = match_views(photos, FlowMatcher(host), host)
    matches, paper = replace(matches, keys=matches.order), PaperSettings(patches=patches)
    (a, (b,)), cost = (
        next((s.view, s.neighbours) for s in matches.plan() if s.neighbours),
        costs(host),
    )
    kinds = {
        "off": GuidanceSettings(mode="off"),
        "paper": GuidanceSettings(mode="paper", paper=paper, seed_steps=SEED_STEPS["paper"]),
        "fast": GuidanceSettings(seed_steps=SEED_STEPS["fast"]),
        "fast, by descent alone": GuidanceSettings(consistency=1e-3, seed_steps=SEED_STEPS["fast"]),
    }
    row("Model", "Guidance", "Seconds", "The paper's loss, on other patches", "TFLOP at full size")
    for model in ("practice", "pix2pix-turbo"):
        editor = load_sampler(model, "splash it with paint", host, SamplerSettings(steps=1))
        for name, settings in kinds.items():
            edited, seconds = timed(edit_views, photos, matches, editor, host, settings)
            neighbour = Neighbour(None, edited[b].image(), matches.between(a, b))
            loss = ConsistencyLoss(
                [neighbour], paper, Perceptual(host), host, torch.Generator().manual_seed(0)
            )
            row(model, name, seconds, loss(edited[a].image())[0], cost.get(settings.mode, ""))


if __name__ == "__main__":
    typer.run(main)
