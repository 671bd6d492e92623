"""Images that show where edited views disagree."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..capture.views import Views
from ..imaging.operations import box_blur
from ..matching.match_set import Matches
from ..output.lettering import legible
from .pixels import MATCHED, warp_error

_FULL_SCALE = 0.25  # of the error, as a root mean square
_NAMED, _NAME_SIZE = 3, 8


def error_heat_map(edited: Views, matches: Matches, index: int) -> Tensor:  # [4, H, W], with alpha
    """Bright where the view's partner shows something else."""
    from matplotlib import colormaps

    camera = edited[index].camera
    if (other := matches.partner(index)) is None:
        return torch.zeros(4, camera.height, camera.width)
    match = matches.between(index, other)
    error = warp_error(edited[index], edited[other], match) * (match.confidence > MATCHED)
    heat = (box_blur(error[None], 1).sqrt() / _FULL_SCALE).clamp(max=1).cpu()
    colours = torch.tensor(colormaps["inferno"](heat[0].numpy())).movedim(-1, 0)[:3].float()
    return torch.cat([colours, (2 * heat).clamp(max=1)])


def heat_map(edited: Views, matches: Matches, index: int) -> Tensor:  # [3, H, W]
    """That glow, over the view in dim grey."""
    colours, alpha = error_heat_map(edited, matches, index).split([3, 1])
    return (0.4 * edited[index].image().mean(0, keepdim=True)).lerp(colours, alpha)


def plot(rows: list[dict[str, Any]]) -> Tensor:  # [3, H, W]
    """Each view's warp PSNR beside its photo's. The views that lost most are named."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure((10, 4), dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel="View", ylabel="Warp PSNR, dB")
    unedited, edited = (
        np.array([row[name] for row in rows], float) for name in ("unedited_warp_psnr", "warp_psnr")
    )
    axes.plot(unedited, ".-", color="grey", label="Unedited")
    axes.plot(edited, ".-", label="Edited")
    for rank, index in enumerate(np.argsort(edited - unedited)[:_NAMED]):
        place = (float(index), float(edited[index]))
        name, font = legible(rows[index]["name"], _NAME_SIZE)
        axes.annotate(
            name,
            place,
            (6, 10 * rank),
            textcoords="offset points",
            font=Path(font.path),
            fontsize=_NAME_SIZE,
            parse_math=False,
        )
    axes.legend()
    (canvas := FigureCanvasAgg(figure)).draw()
    return torch.tensor(np.asarray(canvas.buffer_rgba())).movedim(-1, 0)[:3] / 255
