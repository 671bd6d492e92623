"""The whole job, with full-size InstructPix2Pix and RoMa on random weights.

It needs no capture and no download, so it runs on a bare GPU machine.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import diffusers
import numpy as np
import torch
import typer
from common import fresh_host, row
from torch.utils.flop_counter import FlopCounterMode
from training import compare_training

from mvedit_core import job
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views
from mvedit_core.editing import edit_views
from mvedit_core.editors.ip2p import InstructPix2Pix
from mvedit_core.editors.sampler import DiffusersSampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.garden.scene import garden_views
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.host import Host
from mvedit_core.matching.depth import rough_geometry
from mvedit_core.matching.match_set import match_views
from mvedit_core.matching.roma import SIZES, RoMaMatcher
from mvedit_core.runtime.memory_cache import budget_for
from mvedit_core.runtime.models import DINOV2_LARGE, ROMA
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.render.rasterisers import choose_rasteriser
from mvedit_core.splats.training import train_splat

_FROM_A_SPLAT = ("matching", "editing", "fine-tuning", "output")
_UNGUIDED_VIEWS = 17  # one alone, then whole batches


class Meter(job.Stopwatch):
    """Prints each stage's seconds, how busy the GPU was, and the most that torch had on it."""

    def __init__(self) -> None:
        super().__init__()
        self.busy: dict[str, float] = {}
        row("Stage", "Seconds", "GPU busy, %", "Peak VRAM, GB")

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        if not torch.cuda.is_available():
            with super().__call__(stage):
                yield
            row(stage, self.seconds[stage], "", "")
            return
        query = "--query-gpu=utilization.gpu --format=csv,noheader,nounits --id=0 -lms 100"
        with subprocess.Popen(["nvidia-smi", *query.split()], stdout=subprocess.PIPE) as watcher:
            torch.cuda.reset_peak_memory_stats()
            try:
                with super().__call__(stage):
                    yield
                    torch.cuda.synchronize()
            finally:
                watcher.terminate()
            self.busy[stage] = fmean(map(float, watcher.communicate()[0].split() or [b"nan"]))
        row(stage, self.seconds[stage], self.busy[stage], torch.cuda.max_memory_allocated() / 1e9)

    def total(self, name: str, stages: tuple[str, ...]) -> None:
        seconds = [self.seconds[stage] for stage in stages]
        busy = np.average([self.busy[s] for s in stages], weights=seconds) if self.busy else ""
        row(name, sum(seconds), busy, "")


def networks(inputs: int = 8, text: int = 768) -> tuple[Any, Any]:
    unet = diffusers.UNet2DConditionModel(in_channels=inputs, cross_attention_dim=text)
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512), layers_per_block=2,
    )  # fmt: skip
    return unet, vae


def tflop(function: Any, *arguments: object) -> float:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        function(*arguments)
    return counter.get_total_flops() / 1e12


def flops_of_parts() -> dict[str, float]:
    """TFLOP for one pass at 512 px."""
    with torch.device("meta"):
        (unet, vae), latent = networks(), torch.empty(1, 8, 64, 64)
        return {
            "unet": tflop(unet, latent, torch.ones(1), torch.empty(1, 77, 768)),
            "encode": tflop(vae.encode, torch.empty(1, 3, 512, 512)),
            "decode": tflop(vae.decode, latent[:, :4]),
        }


def random_sampler(host: Host, steps: int) -> DiffusersSampler:
    dtype = torch.float16 if host.device.type == "cuda" else torch.float32
    with host.device:
        unet, vae = (network.to(dtype) for network in networks())
    text_encoder = torch.nn.Sequential(torch.nn.Embedding(1, 768)).to(host.device, dtype)
    text_encoder.register_forward_hook(lambda module, tokens, text: [text])
    pipeline = SimpleNamespace(
        unet=unet,
        vae=vae,
        scheduler=diffusers.EulerAncestralDiscreteScheduler(1000, 0.00085, 0.012, "scaled_linear"),
        tokenizer=lambda *_, **__: SimpleNamespace(input_ids=torch.zeros(3, 77, dtype=torch.long)),
        text_encoder=text_encoder,
    )
    return DiffusersSampler(InstructPix2Pix(pipeline, "snow"), SamplerSettings(steps=steps))


def random_roma() -> Any:
    import romatch

    with patch.object(torch.nn.Module, "load_state_dict"):  # keep the initial weights
        return romatch.roma_outdoor("cpu", {}, {}, symmetric=False, use_custom_corr=False)


def flops_of_roma() -> dict[str, float]:
    """TFLOP for DINOv2 and for VGG on one view, and for the decoder on one pair."""
    (small, large), counts, model = SIZES, {}, random_roma().to("meta").eval()
    with torch.device("meta"), patch.object(torch, "autocast", lambda *_, **__: nullcontext()):
        cnn, dinov2 = model.encoder.cnn, model.encoder.dinov2_vitl14[0].to("meta", torch.float32)
        images = [torch.empty(1, 3, size, size) for size in SIZES]
        counts["dinov2"] = tflop(dinov2.forward_features, images[0])
        counts["vgg"] = sum(tflop(cnn, image) for image in images)
        coarse, fine = map(cnn, images)
        coarse[16] = torch.empty(1, 1024, small // 14, small // 14)
        start = {"flow": torch.empty(1, 2, large, large), "certainty": torch.empty(1, 1, 1, 1)}
        refine = partial(model.decoder, upsample=True, **start)
        return counts | {
            "decoder": tflop(model.decoder, coarse, coarse) + tflop(refine, fine, fine)
        }


def write_random_roma(folder: Path) -> None:
    model = random_roma()
    torch.save(model.state_dict(), folder / ROMA["outdoor"].name)
    torch.save(model.encoder.dinov2_vitl14[0].state_dict(), folder / DINOV2_LARGE.name)


def whole_job(photos: Views, steps: int, base_steps: int | None, roma: Path | None) -> None:
    """RoMa's random matches are only timed. The depth matcher's guide the edit."""
    host, meter = fresh_host(), Meter()
    with meter("base splat"):
        splat = train_splat(photos, host, base_steps)
    if roma:
        with meter("RoMa, in place of matching"):
            match_with_roma(photos, splat, replace(fresh_host(), weight_folders=(roma,)))
    settings = job.JobSettings(prompt="make it snowy", model="practice", matcher="depth")
    with patch.object(job, "load_sampler", lambda *_: random_sampler(host, steps)):
        job.run_job(photos, settings, host.temporary_folder / "out", host, splat, meter)
    meter.total(f"From a splat of {len(splat):,} Gaussians", _FROM_A_SPLAT)
    meter.total("With base training", ("base splat", *_FROM_A_SPLAT))


def match_with_roma(photos: Views, splat: Gaussians, host: Host) -> None:
    geometry = rough_geometry(photos, splat, host)
    match_views(photos, RoMaMatcher(host, geometry=geometry), host)


def unguided(photos: Views, steps: int) -> None:
    host, some = fresh_host(), photos.covering(_UNGUIDED_VIEWS)
    sampler, start = random_sampler(host, steps), time.perf_counter()
    edit_views(some, None, sampler, host, GuidanceSettings(mode="off"))
    seconds = (time.perf_counter() - start) / len(some) * len(photos)
    print(f"Editing each view alone would take {seconds:.1f} s, going by {len(some)} views.")


def main(
    views: int = 65,
    size: int = 512,
    steps: int = 20,
    base_steps: int | None = None,
    roma: bool = True,
    training: bool = True,
    gigabytes: float = 8,
    capture: Path | None = None,
) -> None:
    """On a GPU, the job then runs again with its memory capped at GIGABYTES; 0 leaves that out.

    A CAPTURE takes the generated scene's place. TRAINING is compared with a plain gsplat loop.
    """
    host = fresh_host()
    print("Rasteriser:", choose_rasteriser(host).name)
    if capture:
        photos = load_views(read_capture(capture), host, size).covering(views)
    else:
        photos = garden_views(host, views, size)
    with tempfile.TemporaryDirectory() if roma else nullcontext() as name:
        if folder := Path(name) if name else None:
            write_random_roma(folder)
        whole_job(photos, steps, base_steps, folder)
        unguided(photos, steps)
        if training:
            compare_training(photos, base_steps)
        if gigabytes and torch.cuda.is_available():
            print(f"With {gigabytes:g} GB:")
            host.memory.shrink_to(0)
            host.memory.budget = budget_for(int(gigabytes * 1e9))
            torch.cuda.empty_cache()
            total = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(1, gigabytes * 1e9 / total))
            whole_job(photos, steps, base_steps, folder)


if __name__ == "__main__":
    typer.run(main)
