"""Installs the pack as ComfyUI Manager does, into an old ComfyUI environment, and runs it there.

    python tests/install_as_manager.py FOLDER

FOLDER gets a virtual environment of about 6 GB, with the oldest torch that the manual promises
and a year-old transformers and hub. It needs tests/get_comfyui.py to have run.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from comfy_server import PACK, example, node, serve
from get_comfyui import ROOT

KEPT = {
    "torch": "2.6.0",
    "torchvision": "0.21.0",
    "torchaudio": "2.6.0",
    "numpy": "1.26.4",
    "transformers": "4.57.3",
    "huggingface-hub": "0.36.0",
}
IMPORTS = "import cv2, romatch; from diffusers import StableDiffusionInstructPix2PixPipeline"


def pip(python, *words):
    return subprocess.check_output([python, "-m", "pip", *words], text=True)


def installed(python):
    packages = json.loads(pip(python, "list", "--format=json"))
    return {each["name"].lower().replace("_", "-"): each["version"] for each in packages}


def report_changes(python, before, step):
    after = installed(python)
    changed = {
        name: (old, after.get(name)) for name, old in before.items() if after.get(name) != old
    }
    print(f"{step}: added {sorted(after.keys() - before.keys())}; changed {changed}", flush=True)
    assert not {name for name in changed if name in KEPT or name.startswith("nvidia")}
    assert not {"wandb", "opencv-python"} & after.keys()


def doctor_after_the_first_template(python):
    pip(python, "uninstall", "-y", "triton")  # this old one stops ComfyUI where there is no card
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder), folder, options=["--cpu"], python=python) as server,
    ):
        (saved,) = server.run(example("first_run"))["outputs"]["7"]["3d"]
        print(f"first_run saved a splat of {len(server.download(saved)):,} bytes", flush=True)
        (report,) = server.run({"1": node("MVEditDoctor")})["outputs"]["1"]["text"]
    print(report, flush=True)
    assert report.startswith("No problems found.")
    return report


def main(folder):
    venv.create(folder, with_pip=True, symlinks=sys.platform != "win32")
    python = str(folder / ("Scripts" if sys.platform == "win32" else "bin") / "python")
    comfyui = (ROOT / "requirements.txt").read_text().splitlines()
    comfyui = [line for line in comfyui if re.match(r"\w", line) and "templates" not in line]
    pip(python, "install", *comfyui, *(f"{name}=={version}" for name, version in KEPT.items()))
    before = installed(python)

    for line in (PACK / "requirements.txt").read_text().splitlines():
        if requirement := line.partition("#")[0].strip():
            pip(python, "install", requirement)
    report_changes(python, before, "requirements.txt")
    report = doctor_after_the_first_template(python)

    commands = [line for line in report.splitlines() if " -m pip install " in line]
    assert commands
    for command in commands:
        subprocess.run(
            shlex.split(command, posix=sys.platform != "win32"),
            check=True,
            stdout=subprocess.DEVNULL,
        )
    report_changes(python, before, "the doctor's commands")
    subprocess.run([python, "-c", IMPORTS], check=True)
    assert "Not installed" not in doctor_after_the_first_template(python)

    pip(python, "install", "typer", "platformdirs")
    program = "from mvedit_core.cli import main; main()"
    subprocess.run([python, "-c", program, "doctor"], check=True, cwd=PACK)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
