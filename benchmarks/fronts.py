"""One job through the library, the command and ComfyUI, each starting with an empty cache."""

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
from mvedit_core.job import JobSettings, run_job
from mvedit_core.splats.finetuning import FinetuneSettings
from mvedit_core.store import Store
from mvedit_core.weights import VGG16

PROMPT = "make it autumn"


def main(capture: Path, size: int = 256, base_steps: int = 500, epochs: int = 5) -> None:
    capture = capture.absolute()
    VGG16.fetch(Host())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def library() -> None:
            host = Host(store=Store(folder / "library-cache"))
            settings = JobSettings(
                PROMPT,
                "practice",
                "depth",
                base_steps=base_steps,
                finetune=FinetuneSettings(epochs),
            )
            run_job(load_views(read_capture(capture), host, size), settings, folder / "a", host)

        def command() -> None:
            (folder / "models").symlink_to(home() / "models")
            options = f"--size={size} --base-steps={base_steps} --epochs={epochs} --model=practice"
            words = [capture, *options.split(), "--matcher=depth", f"--prompt={PROMPT}"]
            subprocess.run(
                [Path(sys.executable).with_name("mvedit"), "edit", *words, "--out", folder / "b"],
                env=os.environ | {"MVEDIT_HOME": name},
                capture_output=True,
                check=True,
            )

        graph = example("first_run") | {"1": node("LoadMultiView", capture=capture.name, size=size)}
        graph["2"]["inputs"]["steps"], graph["6"]["inputs"]["epochs"] = base_steps, epochs
        row("Library", "Command", "ComfyUI")
        seconds = [timed(library)[1], timed(command)[1]]
        options = [] if torch.cuda.is_available() else ["--cpu"]
        with serve(folder / "comfyui", capture.parent, options=options) as server:
            row(*seconds, timed(server.run, graph)[1])


if __name__ == "__main__":
    typer.run(main)
