"""The images that show a result: a contact sheet and a fly-through."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..capture.camera import Camera
from ..capture.tour import FRAME_RATE, FRAMES, tour
from ..host import Host
from ..imaging.operations import from_pil, to_pil
from ..runtime.progress import overlapped
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render
from .lettering import legible, shortened

CELL, COLUMNS = 256, 6
_GAP, _LABEL, _CAPTION = 4, 28, 22  # in pixels; the last two are the heights of lines of text
_LABEL_SIZE, _CAPTION_SIZE = 17, 13
_BACKGROUND = "#1c1c1e"


def labelled(image: Tensor, text: str) -> Tensor:  # [3, H, W]
    picture = to_pil(image)
    font = ImageFont.load_default(max(12, picture.width // 14))
    ImageDraw.Draw(picture).text((6, 4), text, "white", font, stroke_width=2, stroke_fill="black")
    return from_pil(picture)


def table(
    rows: Mapping[str, Iterable[Tensor]],  # images [3, H, W]
    columns: Sequence[str] = (),
) -> Image.Image:
    """One labelled row of images for each entry. Each image has its column's name above it."""
    cells = [
        [ImageOps.contain(to_pil(image), (CELL, CELL)) for image in row] for row in rows.values()
    ]
    above = _LABEL + (_CAPTION if columns else 0)
    width = max(cell.width for row in cells for cell in row) + _GAP
    height = max(cell.height for row in cells for cell in row) + _GAP + above
    sheet = Image.new("RGB", (width * max(map(len, cells)) + _GAP, height * len(rows)), _BACKGROUND)
    draw = ImageDraw.Draw(sheet)

    def write(text: str, left: int, top: int, room: int, size: int, colour: str) -> None:
        text, font = legible(text, size)
        draw.text((left + _GAP, top), shortened(text, font, room - 2 * _GAP), colour, font)

    for line, (label, row) in enumerate(zip(rows, cells, strict=True)):
        top = line * height
        write(label, _GAP, top + _GAP, sheet.width - _GAP, _LABEL_SIZE, "white")
        for column, cell in enumerate(row):
            left = _GAP + column * width
            sheet.paste(cell, (left, top + above))
            if columns:
                write(columns[column], left, top + _LABEL, width, _CAPTION_SIZE, "lightgrey")
    return sheet


def write_tables(tables: Sequence[Image.Image], path: Path) -> None:
    """One below the other."""
    size = max(each.width for each in tables), sum(each.height for each in tables)
    sheet, top = Image.new("RGB", size, _BACKGROUND), 0
    for each in tables:
        sheet.paste(each, (0, top))
        top += each.height
    sheet.save(path, "JPEG", quality=92)


def write_sheet(rows: Mapping[str, Iterable[Tensor]], path: Path) -> None:  # images [3, H, W]
    write_tables([table(rows)], path)


def write_flythrough(
    splat: Gaussians, cameras: list[Camera], path: Path, host: Host, frames: int = FRAMES
) -> None:
    import av

    route = tour(cameras, frames)
    with av.open(str(path), "w", format="mp4") as video:
        stream = video.add_stream("h264", FRAME_RATE, options={"crf": "20", "preset": "veryfast"})
        # H.264 in the form that every player takes needs even sides.
        stream.width, stream.height = (
            side + side % 2 for side in (route[0].width, route[0].height)
        )
        stream.pix_fmt = "yuv420p"

        def add(picture: Image.Image) -> None:
            video.mux(stream.encode(av.VideoFrame.from_image(picture)))

        with overlapped(1) as start:
            for canvas in render(splat, host.progress.track("Fly-through", route), host):
                start(add, to_pil(canvas[:3]))
        video.mux(stream.encode())
