"""A job's contact sheet: some views before and after the edit, and its worst regions enlarged."""

from collections.abc import Iterable
from pathlib import Path

from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from ..capture.camera import Camera
from ..capture.views import Views, evenly
from ..evaluation.regions import Region
from ..host import Host
from ..imaging.operations import from_pil, to_pil
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render
from .showcase import CELL, COLUMNS, table, write_tables

_MARK, _MARK_WIDTH = "#ff2d55", 2


def write_job_sheet(
    sets: dict[str, Views],  # the photos first, and the result last
    splat: Gaussians | None,
    cameras: list[Camera],  # in the splat's frame
    regions: list[Region],
    path: Path,
    host: Host,
) -> None:
    photos, *_, edited = sets.values()
    shown = evenly(len(edited), COLUMNS)
    rows: dict[str, Iterable[Tensor]] = {
        name.capitalize(): [each[index].pixels() for index in shown] for name, each in sets.items()
    }
    if splat is not None:
        canvases = render(splat, [cameras[index] for index in shown], host)
        rows["Edited splat"] = [canvas[:3] for canvas in canvases]
    tables = [table(rows, [edited[index].name for index in shown])]
    for rank, region in enumerate(regions, 1):
        view = edited[region.view]
        layers = view.layers()
        images = {"Before": photos[region.view].pixels(), "After": layers.image}
        if splat is not None:
            (canvas,) = render(splat, [cameras[region.view]], host)
            images["Edited splat"] = layers.on_background(canvas[:3], canvas[3:])
        row = [_marked(layers.image, region), *(_enlarged(x, region) for x in images.values())]
        title = f"Worst region {rank}, score {region.score:.1f}: {view.name}"
        tables.append(table({title: row}, ["Where it is", *images]))
    write_tables(tables, path)


def _marked(image: Tensor, region: Region) -> Tensor:  # [3, H, W] -> [3, h, w]
    picture = ImageOps.contain(to_pil(image), (CELL, CELL))
    box = [side * picture.width / image.shape[2] for side in region.box]
    ImageDraw.Draw(picture).rectangle(box, outline=_MARK, width=_MARK_WIDTH)
    return from_pil(picture)


def _enlarged(image: Tensor, region: Region) -> Tensor:  # [3, H, W] -> [3, h, w]
    crop = to_pil(image).crop(region.box)
    return from_pil(ImageOps.contain(crop, (CELL, CELL), Image.Resampling.LANCZOS))
