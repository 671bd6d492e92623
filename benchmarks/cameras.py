"""Recovering cameras, beside pycolmap's default settings and the captures' own cameras."""

import tempfile
from pathlib import Path

import pycolmap
import typer
from common import fresh_host, row, timed
from footage import degrees_apart, write_video
from scenes import mean_psnr

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.capture.sfm import with_cameras
from mvedit_core.evaluation.held_out import split
from mvedit_core.imaging.files import read_picture
from mvedit_core.splats.training import train_splat


def by_default(photos: Path) -> int:
    pycolmap.logging.minloglevel = 2
    with tempfile.TemporaryDirectory() as name:
        pycolmap.extract_features(database := Path(name, "database"), photos)
        pycolmap.match_exhaustive(database)
        models = pycolmap.incremental_mapping(database, photos, name)
    return max((model.num_reg_images() for model in models.values()), default=0)


def main(captures: list[Path], video: bool = False, steps: int = 1500) -> None:
    """With VIDEO, each capture's photos become a video, which goes on to a splat at 128 px."""
    for path in captures:
        truth, host = read_capture(path), fresh_host()
        images = [read_picture(p.path, (p.camera.width, p.camera.height)) for p in truth.photos]
        if video:
            write_video(images, file := host.temporary_folder / "video.mp4")
            bare, reading = timed(read_capture, file, host)
            true = {f"frame_{number:05}.png": photo for number, photo in enumerate(truth.photos)}
        else:
            folder = truth.photos[0].path.parent
            bare, reading = timed(read_capture, folder, host)
            true = {photo.name: photo for photo in truth.photos}
        found, seconds = timed(with_cameras, bare, host)
        pairs = ((photo.camera, true[photo.name].camera) for photo in found.photos)
        row("Capture", "Placed", "Worst turn, degrees", "Reading, s", "Recovering, s", "Again, s")
        again = timed(with_cameras, bare, host)[1]
        placed = f"{len(found.photos)} of {len(bare.photos)}"
        row(path.name, placed, degrees_apart(*zip(*pairs, strict=True)), reading, seconds, again)
        if video:
            for name, capture in (("recovered", found), ("its own", truth)):
                kept, held = split(load_views(capture, host, 128))
                splat, seconds = timed(train_splat, kept, host, steps)
                row(
                    f"A splat with {name} cameras: held-out PSNR, s",
                    mean_psnr(splat, held),
                    seconds,
                )
        else:
            row("pycolmap's defaults: placed, s", *timed(by_default, folder))


if __name__ == "__main__":
    typer.run(main)
