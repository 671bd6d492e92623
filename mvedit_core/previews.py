"""What a page needs to show a capture, or to inspect an edit."""

import base64
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from .capture.camera import Camera
from .capture.stored import Capture, Photo
from .capture.views import Views, evenly
from .evaluation import warp_psnr
from .evaluation.charts import glow
from .host import Host
from .images import to_pil
from .matching.match import Match
from .matching.matches import Matches

_THUMBNAILS, _THUMBNAIL_SIDE = 48, 96
_PICTURE_SIDE, _WARP_SIDE, _NEIGHBOURS = 768, 128, 3
_NO_MATCH = -(2**15)


def _flat(points: np.ndarray) -> np.ndarray:  # [N, D] -> [2, D]
    """The two directions in which they spread most."""
    return np.linalg.eigh(np.cov(np.vstack([points, points]).T))[1][:, :-3:-1].T


def floor_plan(cameras: list[Camera]) -> list[list[float]]:
    """Each camera's place and heading in their own plane: x, y, and the direction's x, y."""
    centres, forwards = np.array([(c.centre, c.forward) for c in cameras]).transpose(1, 0, 2)
    axes = _flat(centres).T
    return np.hstack([centres @ axes, forwards @ axes]).round(5).tolist()


def _thumbnail(photo: Photo) -> str:
    to_pil(photo.upright(_THUMBNAIL_SIDE)).save(data := io.BytesIO(), "JPEG")
    return f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"


def capture_preview(capture: Capture) -> dict[str, Any]:
    photos = capture.photos
    shown = [photos[index] for index in evenly(len(photos), _THUMBNAILS)]
    return {
        "count": len(photos),
        "thumbnails": [{"name": photo.name, "url": _thumbnail(photo)} for photo in shown],
        "cameras": floor_plan([photo.camera for photo in photos]) if capture.has_cameras else [],
        "remarks": capture.remarks(),
    }


def _save(image: Tensor, path: Path) -> None:  # [3 or 4, H, W]
    picture = to_pil(image)
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(path, quality=90, compress_level=1)


def _coarse(match: Match) -> Tensor:  # [_WARP_SIDE, _WARP_SIDE, 2] int16
    warp = match.packed()["warp_ab"].masked_fill(match.confidence[..., None] < 0.3, _NO_MATCH)
    small = F.interpolate(
        warp.movedim(-1, 0)[None].float(), (_WARP_SIDE,) * 2, mode="nearest-exact"
    )
    return small[0].movedim(0, -1).short()


def write_inspection(edited: Views, matches: Matches, folder: Path, host: Host) -> None:
    """index.json, and for view N: N-before.jpg, N-after.jpg, N-heat.png and N-warps.bin.

    The last holds a square grid of little-endian int16 (x, y) for each of the view's neighbours.
    """
    matches.require_for(edited)
    photos, steps = edited.unedited or matches.views, {s.view: s for s in matches.plan()}
    places = (
        floor_plan(edited.cameras)
        if edited.has_cameras
        else edited.separations @ _flat(edited.separations).T
    )
    order, rows = {view: turn for turn, view in enumerate(steps, start=1)}, []
    folder.mkdir()
    try:
        for index in host.progress.track("Preparing the inspector", range(len(edited))):
            partner = matches.partner(index)
            near = [n for n in dict.fromkeys((partner, *steps[index].neighbours)) if n is not None][
                :_NEIGHBOURS
            ]
            found = [(index, other, matches.between(index, other)) for other in near]
            _save(photos[index].image(), folder / f"{index}-before.jpg")
            _save(edited[index].image(), folder / f"{index}-after.jpg")
            _save(glow(edited, matches, index), folder / f"{index}-heat.png")
            warps = b"".join(_coarse(match).numpy().astype("<i2").tobytes() for *_, match in found)
            (folder / f"{index}-warps.bin").write_bytes(warps)
            rows.append({
                "name": edited[index].name, "place": list(places[index][:2]), "turn": order[index],
                "isKey": steps[index].is_key, "guides": steps[index].neighbours, "neighbours": near,
                "overlaps": np.flatnonzero(matches.overlap[index, :index] > 0.3).tolist(),
                "psnr": warp_psnr([edited], found[:1])[0],
            })  # fmt: skip
    finally:
        matches.matcher.release()
    (folder / "index.json").write_text(json.dumps({"warpSide": _WARP_SIDE, "views": rows}))
