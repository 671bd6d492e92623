"""The input folder of ViewCrafter's sparse mode, which runs in an environment of its own."""

from pathlib import Path

from ..capture.views import Views
from ..imaging.files import save_picture
from ..imaging.placement import Placement, size_of
from .path import in_path_order

SIZE = (1024, 576)


def write_viewcrafter_input(views: Views, folder: Path) -> None:
    """Whole numbers as names, in the path's order, and its own shape, so that it crops nothing."""
    for number, view in enumerate(in_path_order(views)):
        crop = Placement.padded(size_of(image := view.image()), 1).refits(SIZE)[0]
        save_picture(crop.take(image), folder / f"{number}.png")
