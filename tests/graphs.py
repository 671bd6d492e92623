"""Graphs to post to the server, and reading what comes back."""

import io

import torch
from comfy_server import example, node
from PIL import Image

from mvedit_core.imaging.operations import from_pil
from mvedit_core.splats.files import read_splat

PRACTICE = node("MVEditPracticeEditor")
PROMPT = example("first_run")["5"]["inputs"]["prompt"]


def pictures(server, result, node_id):
    files = map(server.download, result["outputs"][node_id]["images"])
    return torch.stack([from_pil(Image.open(io.BytesIO(file))) for file in files])


def exported(server, result, folder):
    (folder / "got.ply").write_bytes(server.download(result["outputs"]["7"]["3d"][0]))
    return read_splat(folder / "got.ply")


def cached(result):
    return set(dict(result["status"]["messages"])["execution_cached"]["nodes"])


def edit_graph(capture="garden", size=512, loader=PRACTICE, **sampler):
    """The first-run example on a stored capture and splat, up to the edited pictures."""
    graph = {
        key: value
        for key, value in example("first_run").items()
        if key not in {"6", "7", "8", "20"}
    }
    graph["1"] = node("LoadMultiView", capture=capture, size=size)
    graph["2"], graph["4"] = node("MVEditLoadSplat", file="garden.ply"), loader
    graph["5"]["inputs"] |= sampler
    graph["9"]["inputs"]["max_views"] = 0
    return graph


def view_graph(capture):
    graph = {key: edit_graph(capture)[key] for key in ("1", "9", "10")}
    graph["9"]["inputs"]["views"] = ["1", 0]
    return graph


def copy_graph(file, prefix="copy"):
    export = node("ExportPLY", splat=["2", 0], filename_prefix=prefix)
    return {"2": node("MVEditLoadSplat", file=file), "7": export}
