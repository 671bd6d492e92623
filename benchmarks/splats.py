"""Rendering and writing a splat on the CPU, beside ComfyUI's own nodes.

With --files: the peak memory and the time of `mvedit inspect` and `mvedit convert`, on Linux.
"""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer
from common import row, timed
from get_comfyui import ROOT
from twin import random_gaussians

from mvedit_core.capture.camera import Camera, look_at
from mvedit_core.splats.files import FORMATS, write_splat
from mvedit_core.splats.render.kernels.cpu import CpuRasteriser

# The command, then its own peak. A child's ru_maxrss would include this process's.
MEASURED = """
import time
from pathlib import Path
from mvedit_core.cli import main
try:
    main()
finally:
    print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0], time.process_time())
"""


def best(function: Callable[[], object], tries: int) -> float:
    return min(timed(function)[1] for _ in range(tries))


def measure_files(count: int, degree: int, folder: Path) -> None:
    splat = random_gaussians(count, degree, log_scale=-4.6)
    splat.means[:: max(2, count // 10)] = torch.nan  # a few that cannot be rendered
    write_splat(splat, source := folder / "in.ply")
    del splat
    commands = ["inspect in.ply"]
    commands += [f"convert in.ply out.{kind}" for kind in FORMATS]
    commands += [f"convert in.ply upright.{kind} --upright --up 0.3,-1,0.2" for kind in FORMATS]
    commands += [f"inspect out.{kind}" for kind in FORMATS if kind != "ply"]
    row("Command", "Peak, GB", "Peak / PLY's size", "CPU, s", "Wall, s")
    for command in commands:
        program = [sys.executable, "-c", MEASURED, *command.split()]
        run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
        finished, seconds = timed(run, program)
        kibibytes, cpu_seconds = map(float, finished.stdout.split()[-2:])
        peak = 1024 * kibibytes
        row(f"`{command}`", peak / 1e9, peak / source.stat().st_size, cpu_seconds, seconds)


def main(count: int = 200_000, size: int = 512, degree: int = 0, files: bool = False) -> None:
    if files:
        with tempfile.TemporaryDirectory() as folder:
            return measure_files(count, degree, Path(folder))
    sys.path.insert(0, str(ROOT))
    from comfy.cli_args import args

    args.cpu = True
    from comfy_api.latest import Types
    from comfy_extras import nodes_gaussian_splat as stock

    g = random_gaussians(count, degree, log_scale=-4.6)
    parts = (g.means, g.log_scales.exp(), g.unit_quats, g.opacity_logits.sigmoid()[:, None], g.sh)
    splat = Types.SPLAT(*(part[None] for part in parts))
    pose = look_at(np.array([0, 0, -6.0]), np.zeros(3), np.array([0, -1.0, 0]))
    camera = Camera(size, size, size, size, size / 2, size / 2, pose)
    same_camera = {
        "position": {"x": 0, "y": 0, "z": 6},
        "target": {"x": 0, "y": 0, "z": 0},
        "fov": np.degrees(2 * np.arctan(0.5)),
    }
    widgets = stock.RenderSplat.define_schema().inputs
    options = {w.id: w.default for w in widgets if getattr(w, "default", None) is not None}
    options |= {"width": size, "height": size, "camera_info": same_camera, "render_style": "color"}
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        paths = (Path(folder, f"{number}.ply") for number in itertools.count())
        pairs = {
            "Render": (
                lambda: CpuRasteriser()(g, camera),
                lambda: stock.RenderSplat.execute(splat, **options),
            ),
            "Write a PLY": (
                lambda: write_splat(g, next(paths)),
                lambda: stock.SplatToFile3D.execute(splat).args[0].save_to(str(next(paths))),
            ),
        }
        row("Task", "Ours, s", "ComfyUI, s", "Ratio")
        for name, (ours, theirs) in pairs.items():
            seconds = best(ours, 10), best(theirs, 2)
            row(name, *seconds, seconds[1] / seconds[0])


if __name__ == "__main__":
    typer.run(main)
