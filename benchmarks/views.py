"""Time for each view against the number of views, on the generated scene."""

import resource
import tempfile
from pathlib import Path

import torch
import typer
from common import row, timed

from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.garden.scene import garden_views
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.runtime.cache import Store
from mvedit_core.splats.align.check import require_transform
from mvedit_core.splats.training import train_splat


def main(size: int = 128) -> None:
    with tempfile.TemporaryDirectory() as folder:
        host = Host(store=Store(Path(folder)))
        splat = train_splat(garden_views(host, 24, size), host, 700)
        sampler = load_sampler("practice", "make it snowy", host)
        row("Views", "Keys", "Matching, ms a view", "Editing, ms a view", "Peak, GB")
        for count in (35, 100, 350):
            photos = garden_views(host, count, size)
            require_transform(splat, photos, host)  # whose cost does not depend on the count
            matches, matching = timed(match_by_depth, photos, splat, host)
            editing = timed(edit_views, photos, matches, sampler, host)[1]
            on_gpu = host.device.type == "cuda"
            peak = (
                torch.cuda.max_memory_allocated()
                if on_gpu
                else 1e3 * resource.getrusage(0).ru_maxrss
            )
            row(
                count,
                len(matches.keys),
                1000 * matching / count,
                1000 * editing / count,
                peak / 1e9,
            )


if __name__ == "__main__":
    typer.run(main)
