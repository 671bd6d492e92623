"""Training a splat, and fitting it to edits: our schedule beside the paper's, on held-out views."""

import tempfile
from dataclasses import replace
from pathlib import Path

import torch
import typer
from common import row, timed

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.views import Views
from mvedit_core.evaluation.held_out import render_scores, split
from mvedit_core.host import Host
from mvedit_core.imaging.operations import box_blur
from mvedit_core.runtime.cache import Store
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat
from mvedit_core.splats.gaussians import Gaussians
from mvedit_core.splats.render.rasterisers import choose_rasteriser, render
from mvedit_core.splats.training import train_splat


def main(capture: Path, edited: Path, size: int = 256) -> None:
    with tempfile.TemporaryDirectory() as folder:
        host, stored = Host(store=Store(Path(folder))), read_capture(capture)
        photos = load_views(stored, host, size)
        edits = replace(load_views(stored.with_pictures(edited), host, size), unedited=photos)

        def scores(splat: Gaussians, views: Views) -> list[float]:
            return list(render_scores(splat, split(views)[1], host).values())

        choose_rasteriser(host)
        row("Task", "Seconds", "Held-out PSNR", "SSIM", "LPIPS")
        splat, seconds = timed(train_splat, split(photos)[0], host)
        row("From scratch", seconds, *scores(splat, photos))
        for name, views, schedule in (
            ("Unedited", photos, "fast"),
            ("Ours", edits, "fast"),
            ("Paper", edits, "paper"),
        ):
            settings = FinetuneSettings(schedule=schedule)
            tuned, seconds = timed(finetune_splat, splat, split(views)[0], host, settings)
            row(name, seconds, *scores(tuned, views))

        small, scratch = load_views(stored, host, size // 4), host.scratch()
        swapped = tuple(view.with_image(view.image().roll(1, 0), scratch) for view in small)
        sharpness = []
        for each in (splat, finetune_splat(splat, Views(swapped, unedited=small), host)):
            images = torch.cat([c[:3] for c in render(each, split(photos)[1].cameras, host)])
            sharpness.append(float((images - box_blur(images, 1)).abs().mean()))
        print(f"Recoloured at {size // 4} px: {sharpness[1] / sharpness[0]:.0%} of the sharpness.")


if __name__ == "__main__":
    typer.run(main)
