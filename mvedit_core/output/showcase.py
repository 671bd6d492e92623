"""The images that show a result: a contact sheet and a fly-through."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..capture.camera import Camera
from ..capture.tour import FRAME_RATE, FRAMES, tour
from ..host import Host
from ..imaging.operations import from_pil, to_pil
from ..splats.gaussians import Gaussians
from ..splats.render.rasterisers import render

_CELL, _GAP, _LABEL = 256, 4, 28


def labelled(image: Tensor, text: str) -> Tensor:  # [3, H, W]
    picture = to_pil(image)
    font = ImageFont.load_default(max(12, picture.width // 14))
    ImageDraw.Draw(picture).text((6, 4), text, "white", font, stroke_width=2, stroke_fill="black")
    return from_pil(picture)


def write_sheet(rows: Mapping[str, Iterable[Tensor]], path: Path) -> None:  # images [3, H, W]
    """One labelled row of images for each entry."""
    cells = [
        [ImageOps.contain(to_pil(image), (_CELL, _CELL)) for image in row] for row in rows.values()
    ]
    width = max(cell.width for row in cells for cell in row) + _GAP
    height = max(cell.height for row in cells for cell in row) + _GAP + _LABEL
    sheet = Image.new("RGB", (width * max(map(len, cells)) + _GAP, height * len(rows)), "#1c1c1e")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(17)
    for line, (label, row) in enumerate(zip(rows, cells, strict=True)):
        draw.text((2 * _GAP, line * height + _GAP), label, "white", font)
        for column, cell in enumerate(row):
            sheet.paste(cell, (_GAP + column * width, line * height + _LABEL))
    sheet.save(path, "JPEG", quality=92)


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
        for canvas in render(splat, host.progress.track("Fly-through", route), host):
            video.mux(stream.encode(av.VideoFrame.from_image(to_pil(canvas[:3]))))
        video.mux(stream.encode())
