"""The files behind the view inspector."""

import json
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..capture.views import Views
from ..evaluation import warp_psnr
from ..evaluation.charts import error_heat_map
from ..host import Host
from ..imaging.operations import to_pil
from ..matching.match_set import Matches
from ..matching.warp import Match
from .capture_preview import floor_plan, main_axes

_PICTURE_SIDE, _WARP_SIDE, _NEIGHBOURS = 768, 128, 3
_NO_MATCH = -(2**15)


def _save(image: Tensor, path: Path) -> None:  # [3 or 4, H, W]
    picture = to_pil(image)
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(path, quality=90, compress_level=1)


def _coarse(match: Match) -> Tensor:  # [_WARP_SIDE, _WARP_SIDE, 2] int16
    warp = match.packed()["warp_ab"].masked_fill(match.confidence < 0.3, _NO_MATCH)
    small = F.interpolate(warp[None].float(), (_WARP_SIDE,) * 2, mode="nearest-exact")
    return small[0].movedim(0, -1).short().cpu()


def write_inspection(edited: Views, matches: Matches, folder: Path, host: Host) -> None:
    """index.json, and for view N: N-before.jpg, N-after.jpg, N-heat.png and N-warps.bin.

    The last holds a square grid of little-endian int16 (x, y) for each of the view's neighbours.
    """
    matches.require_for(edited)
    photos, pairs = edited.unedited or matches.views, edited.guides
    records = edited.edit.views if edited.edit else {}
    places = (
        floor_plan(edited.cameras)
        if edited.has_cameras
        else edited.separations @ main_axes(edited.separations).T
    )
    turns, rows = {name: turn for turn, name in enumerate(records, start=1)}, []
    folder.mkdir()
    try:
        for index in host.progress.track("Preparing the inspector", range(len(edited))):
            name, guides = edited[index].name, [b for a, b in pairs if a == index]
            partner = matches.partner(index)
            near = [n for n in dict.fromkeys((partner, *guides)) if n is not None][:_NEIGHBOURS]
            found = [(index, other, matches.between(index, other)) for other in near]
            _save(photos[index].image(), folder / f"{index}-before.jpg")
            _save(edited[index].image(), folder / f"{index}-after.jpg")
            _save(error_heat_map(edited, matches, index), folder / f"{index}-heat.png")
            warps = b"".join(_coarse(match).numpy().astype("<i2").tobytes() for *_, match in found)
            (folder / f"{index}-warps.bin").write_bytes(warps)
            rows.append({
                "name": name, "place": list(places[index][:2]), "turn": turns.get(name),
                "role": records[name].role if name in records else None,
                "guides": guides, "neighbours": near,
                "overlaps": np.flatnonzero(matches.overlap[index, :index] > 0.3).tolist(),
                "psnr": warp_psnr([edited], found[:1])[0],
            })  # fmt: skip
    finally:
        matches.matcher.release()
    (folder / "index.json").write_text(json.dumps({"warpSide": _WARP_SIDE, "views": rows}))
