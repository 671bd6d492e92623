"""Each stage of one job through the library, the command and ComfyUI, from an empty cache."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import typer
from common import row, timed
from comfy_server import example, node, serve

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.host import Host, home
from mvedit_core.job import JobSettings, Stopwatch, run_job
from mvedit_core.store import Store
from mvedit_core.weights import VGG16

PROMPT = "make it snowy"
# Each stage, and the nodes of the first_run example that it adds.
STAGES = {
    "loading": "1",
    "base splat": "2",
    "matching": "3",
    "editing": "45",
    "fine-tuning": "6",
    "output": "7",
}


def library(capture: Path, size: int, steps: int, folder: Path) -> dict[str, float]:
    host, watch = Host(store=Store(folder / "library-cache")), Stopwatch()
    with watch("loading"):
        views = load_views(read_capture(capture), host, size)
    settings = JobSettings(PROMPT, "practice", "depth", base_steps=steps)
    return run_job(views, settings, folder / "library", host, timed=watch)["seconds"]


def command(capture: Path, size: int, steps: int, folder: Path) -> dict[str, float]:
    (folder / "models").symlink_to(home() / "models")
    options = f"--size={size} --base-steps={steps} --model=practice --matcher=depth".split()
    words = ["edit", capture, *options, f"--prompt={PROMPT}", "--out", folder / "command"]
    printed = subprocess.check_output(
        [Path(sys.executable).with_name("mvedit"), *words],
        env=os.environ | {"MVEDIT_HOME": str(folder)},
        stderr=subprocess.DEVNULL,
    )
    return json.loads(printed)["seconds"]


def comfyui(capture: Path, size: int, steps: int, folder: Path) -> tuple[dict[str, float], float]:
    """Each job adds a stage, and finds the earlier ones in ComfyUI's own cache."""
    whole = example("first_run") | {"1": node("LoadMultiView", capture=capture.name, size=size)}
    whole["2"]["inputs"]["steps"], graph, seconds = steps, {}, {}
    options = [] if torch.cuda.is_available() else ["--cpu"]
    with serve(
        folder / "comfyui",
        capture.parent,
        [Path(__file__).parents[1] / "tests/comfy_helper_nodes.py"],
        options,
    ) as server:
        for stage, keys in STAGES.items():
            graph |= {key: whole[key] for key in keys} | {
                "end": node("End", anything=[keys[-1], 0])
            }
            seconds[stage] = timed(server.run, graph)[1]
    return seconds, sum(seconds.values())


def main(captures: list[Path], size: int = 256, base_steps: int = 500) -> None:
    """Give a small capture and a large one. The totals include starting up, except ComfyUI's."""
    VGG16.fetch(Host())
    for capture in captures:
        with tempfile.TemporaryDirectory() as name:
            job = (capture.absolute(), size, base_steps, Path(name))
            results = [timed(library, *job), timed(command, *job), comfyui(*job)]
        row(capture.name, *STAGES, "Total")
        for front, (stages, total) in zip(("Library", "Command", "ComfyUI"), results, strict=True):
            row(front, *(round(stages[stage], 1) for stage in STAGES), round(total, 1))


if __name__ == "__main__":
    typer.run(main)
