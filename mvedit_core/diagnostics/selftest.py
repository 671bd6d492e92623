"""A whole job on a tiny generated scene, with a check after each stage."""

from pathlib import Path
from statistics import fmean

from ..capture.views import Views
from ..editing import edit_views
from ..errors import MVEditError
from ..garden.scene import garden_views
from ..guidance.sampling import Editor
from ..host import Host
from ..imaging.operations import psnr
from ..matching.depth import match_by_depth
from ..splats.files import read_splat, write_splat
from ..splats.finetuning import FinetuneSettings, finetune_splat
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render
from ..splats.training import train_splat

PROMPT = "make it snowy"
_VIEWS, _SIZE, _STEPS = 8, 48, 200
_LEAST_PSNR = 19.0  # of a splat against its views. A working install gets about 23
_MOST_PSNR = 25.0  # of the edited views against the photos. Above it, nothing was edited


def _mean_psnr(splat: Gaussians, views: Views, host: Host) -> float:
    pairs = zip(render(splat, views.cameras, host), views, strict=True)
    return fmean(psnr((canvas[:3] - view.pixels()) ** 2) for canvas, view in pairs)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise MVEditError(f"{fault}. Please send this text in a bug report.")


def self_test(editor: Editor, host: Host, folder: Path) -> str:
    """Train, match, edit, fine-tune, save and load. It returns the figures, or raises."""
    photos = garden_views(host, _VIEWS, _SIZE)
    base = train_splat(photos, host, _STEPS)
    trained = _mean_psnr(base, photos, host)
    _require(trained > _LEAST_PSNR, f"The trained splat has only {trained:.1f} dB")

    edited = edit_views(photos, match_by_depth(photos, base, host), editor, host)
    likeness = psnr((edited[0].image() - photos[0].image()) ** 2)
    _require(likeness < _MOST_PSNR, "The practice editor left the photos as they were")

    write_splat(
        finetune_splat(base, edited, host, FinetuneSettings(epochs=10)), folder / "splat.ply"
    )
    fitted = _mean_psnr(read_splat(folder / "splat.ply", host), edited, host)
    _require(fitted > _LEAST_PSNR, f"The edited splat has only {fitted:.1f} dB")
    return f"trained to {trained:.1f} dB, and fitted to the edit at {fitted:.1f} dB"
