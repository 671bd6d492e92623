"""Each stage of two jobs through the library, the command and ComfyUI, from an empty cache."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
import typer
from common import fresh_host, row, timed
from comfy_server import example, node, serve

from mvedit_core.capture.edits import load_edits
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.host import Host, home
from mvedit_core.job import Artwork, JobSettings, Stopwatch, run_job
from mvedit_core.runtime.cache import Store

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


def library(
    capture: Path, size: int, steps: int, folder: Path, edits: Path | None
) -> dict[str, float]:
    host, watch = Host(store=Store(folder / "library-cache")), Stopwatch()
    with watch("loading"):
        views = load_views(read_capture(capture), host, size)
        artwork = Artwork(drafts=edits and load_edits(views.capture, edits, host, size)[0])
    settings = JobSettings(
        prompt=PROMPT, model=None if edits else "practice", matcher="depth", base_steps=steps
    )
    return run_job(views, settings, folder / "library", host, None, watch, artwork)["seconds"]


def command(
    capture: Path, size: int, steps: int, folder: Path, edits: Path | None
) -> dict[str, float]:
    (folder / "models").symlink_to(home() / "models")
    options = f"--size={size} --base-steps={steps} --matcher=depth".split()
    job = (
        ["harmonize", "--edited", edits]
        if edits
        else ["edit", "--model=practice", f"--prompt={PROMPT}"]
    )
    words = [*job, capture, *options, "--out", folder / "command"]
    printed = subprocess.check_output(
        [Path(sys.executable).with_name("mvedit"), *words],
        env=os.environ | {"MVEDIT_HOME": str(folder)},
        stderr=subprocess.DEVNULL,
    )
    return json.loads(printed)["seconds"]


def comfyui(
    capture: Path, size: int, steps: int, folder: Path, edits: Path | None
) -> tuple[dict[str, float], float]:
    """Each job adds a stage, and finds the earlier ones in ComfyUI's own cache."""
    whole = example("first_run") | {"1": node("LoadMultiView", capture=capture.name, size=size)}
    whole["2"]["inputs"]["steps"], graph, seconds = steps, {}, {}
    if edits:
        shutil.copytree(edits, folder / "comfyui/input/edits")
        whole["4"] = node("MVEditLoadEdits", views=["1", 0], folder="edits")
        inputs = {"views": ["1", 0], "matches": ["3", 0], "edits": ["4", 0], "consistency": 1.0}
        whole["5"] = node("MVEditHarmonize", **inputs)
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
    for capture in captures:
        edits = None  # the first job's output is what the second harmonizes
        for name in ("edit", "harmonize"):
            folder = fresh_host().temporary_folder
            job = (capture.absolute(), size, base_steps, folder, edits)
            results = [timed(library, *job), timed(command, *job), comfyui(*job)]
            row(f"{capture.name}, {name}", *STAGES, "Total")
            for front, (stages, total) in zip(
                ("Library", "Command", "ComfyUI"), results, strict=True
            ):
                row(front, *(round(stages[stage], 1) for stage in STAGES), round(total, 1))
            edits = folder / "library"


if __name__ == "__main__":
    typer.run(main)
