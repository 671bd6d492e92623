"""The job on the generated scene, with full-size InstructPix2Pix and RoMa on random weights.

It needs neither captures, pycolmap nor PyAV, so it runs on a bare GPU machine.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import diffusers
import torch
import typer
from common import row, timed
from safetensors.torch import save_file
from torch.utils.flop_counter import FlopCounterMode

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views
from mvedit_core.editing import edit_views
from mvedit_core.editors.ip2p import InstructPix2Pix
from mvedit_core.editors.sampler import DiffusersSampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.garden.scene import garden_views
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.matching.match_set import match_views
from mvedit_core.matching.roma import RoMaMatcher
from mvedit_core.runtime.cache import Store
from mvedit_core.runtime.models import DINOV2_LARGE, ROMA, VGG16
from mvedit_core.splats import finetuning
from mvedit_core.splats.files import write_splat
from mvedit_core.splats.render.rasterisers import choose_rasteriser
from mvedit_core.splats.training import train_splat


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
    unet, vae = (network.to(host.device, dtype) for network in networks())
    pipeline = SimpleNamespace(
        unet=unet,
        vae=vae,
        scheduler=diffusers.EulerAncestralDiscreteScheduler(1000, 0.00085, 0.012, "scaled_linear"),
        tokenizer=lambda *_, **__: SimpleNamespace(input_ids=torch.zeros(3, 77)),
        text_encoder=lambda tokens: [torch.randn(3, 77, 768).to(host.device, dtype)],
    )
    return DiffusersSampler(InstructPix2Pix(pipeline, "snow"), SamplerSettings(steps=steps))


def write_random_weights(folder: Path, roma: bool) -> None:
    import torchvision

    save_file(
        torchvision.models.vgg16().features.state_dict(prefix="features."), folder / VGG16.name
    )
    if roma:
        import romatch

        with patch.object(torch.nn.Module, "load_state_dict"):  # keep the initial weights
            model = romatch.roma_outdoor("cpu", {}, {}, symmetric=False, use_custom_corr=False)
        torch.save(model.state_dict(), folder / ROMA["outdoor"].name)
        torch.save(model.encoder.dinov2_vitl14[0].state_dict(), folder / DINOV2_LARGE.name)


def print_roma_flops(photos: Views, host: Host) -> None:
    matcher, (a, b) = RoMaMatcher(host), photos.items[:2]
    first, again = (tflop(matcher.overlap, a, b) for _ in range(2))  # the first encodes both
    dense = tflop(matcher.own_matches, [a], b)
    print(f"TFLOP: {(first - again) / 2:.2f} a view, {again:.2f} an overlap, {dense:.2f} a match.")
    matcher.release()


def main(
    views: int = 65,
    size: int = 512,
    steps: int = 20,
    roma: bool = True,
    gigabytes: float = 0,
    own_kernels: bool = False,
    capture: Path | None = None,
) -> None:
    """GIGABYTES caps the GPU's memory. OWN_KERNELS passes gsplat over.

    A CAPTURE takes the generated scene's place. `off` is timed on 17 views: one, and four batches.

    RoMa's random matches are only timed. The depth matcher's guide the edit.
    """
    with (
        tempfile.TemporaryDirectory() as name,
        patch("mvedit_core.imaging.perceptual.VGG16", replace(VGG16, sha256=None)),
    ):
        folder = Path(name)
        host = Host(store=Store(folder / "cache"), weight_folders=(folder,))
        on_gpu = host.device.type == "cuda"
        if gigabytes:
            torch.cuda.set_per_process_memory_fraction(
                gigabytes * 1e9 / torch.cuda.mem_get_info()[1]
            )
        if own_kernels:
            os.environ["MVEDIT_RASTERISER"] = "builtin"
        print("Rasteriser:", choose_rasteriser(host).name)
        write_random_weights(folder, roma)

        def stage(name: str, function: Any, *arguments: object) -> Any:
            if on_gpu:
                torch.cuda.reset_peak_memory_stats()
            result, seconds = timed(function, *arguments)
            row(
                name,
                seconds,
                seconds / len(result if isinstance(result, Views) else photos),
                torch.cuda.max_memory_allocated() / 1e9 if on_gpu else "",
            )
            return result

        row("Stage", "Seconds", "A view", "Peak GPU memory, GB")
        photos = (
            load_views(read_capture(capture), host, size)
            if capture
            else garden_views(host, views, size)
        )
        splat = stage("Base splat", train_splat, photos, host, None if on_gpu else 1500)
        if roma:
            print_roma_flops(photos, replace(host, store=Store(folder / "counted")))
            stage("RoMa", match_views, photos, RoMaMatcher(host), host)
        matches, sampler = (
            stage("Depth matches", match_by_depth, photos, splat, host),
            random_sampler(host, steps),
        )
        stage(
            "Editing, off",
            edit_views,
            photos.covering(17),
            None,
            sampler,
            host,
            GuidanceSettings(mode="off"),
        )
        edited = stage("Editing, fast", edit_views, photos, matches, sampler, host)
        del sampler
        write_splat(
            stage("Fine-tuning", finetuning.finetune_splat, splat, edited, host),
            folder / "splat.ply",
        )


if __name__ == "__main__":
    typer.run(main)
