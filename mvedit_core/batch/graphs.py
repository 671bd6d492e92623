"""Graphs in ComfyUI's API format: the usual job, and putting a row's cells into any graph."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import limits
from ..editors import turbo
from ..errors import MVEditError, parsing
from .table import LABELS, Row, parsed

Graph = dict[str, Any]
CHECKPOINT = "instruct-pix2pix-00-22000.safetensors"
_KINDS = {"INT": int, "FLOAT": float, "BOOLEAN": bool}
_FILES = {
    *(("LoadMultiView", "capture"), ("MVEditLoadSplat", "file"), ("MVEditLoadEdits", "folder")),
    *(("LoadImage", "image"), ("LoadVideo", "file")),
}
# Where the usual job has the columns whose names do not say it alone.
_USUAL_PLACES = {
    "steps": "edit.steps",
    "base_steps": "base.steps",
    "splat": "base.file",
    "seed": "edit.seed",
}


def read_graph(path: Path) -> Graph:
    with parsing(path):
        limits.TABLE.check(path.stat().st_size, path)
        graph = json.loads(path.read_bytes())
        if not all(
            isinstance(node, dict) and {"class_type", "inputs"} <= node.keys()
            for node in graph.values()
        ):
            raise ValueError("it is not in API format. In ComfyUI, choose File, Export (API)")
        return graph


def _node(kind: str, **inputs: object) -> Graph:
    return {"class_type": kind, "inputs": inputs}


def usual_job(row: Row) -> tuple[Graph, dict[str, str]]:
    """The graph, and the cells that are still to be put into it."""
    cells = {_USUAL_PLACES.get(name, name): cell for name, cell in row.cells.items()}
    if missing := [name for name in ("capture", "prompt") if name not in cells]:
        raise MVEditError(f"It has no {missing[0]}.")
    model, matcher = cells.pop("model", CHECKPOINT), cells.pop("matcher", "roma")
    views, edited = ["load", 0], ["edit", 0]
    matchers = {
        "roma": _node("RoMaMatch", views=views),
        "flow": _node("MVEditFlowMatch", views=views),
        "depth": _node("MVEditDepthMatch", views=views, splat=["base", 0]),
    }
    if matcher not in matchers:
        raise MVEditError(f'matcher is "{matcher}". It must be one of {", ".join(matchers)}.')
    common = {"views": views, "matches": ["match", 0]}
    graph = {
        "load": _node("LoadMultiView"),
        "base": _node("MVEditLoadSplat")
        if "base.file" in cells
        else _node("MVEditTrainSplat", views=views),
        "match": matchers[matcher],
        "model": _node("MVEditPracticeEditor")
        if model == "practice"
        else _node("CheckpointLoaderSimple", ckpt_name=model),
        "edit": _node(
            "GuidedIP2PSampler", model=["model", 0], clip=["model", 1], vae=["model", 2], **common
        ),
        "save": _node("MVEditSaveCapture", views=edited),
    }
    if model == turbo.NAME:
        graph["model"] = _node("MVEditLoadTurbo")
        graph["edit"] = _node("TurboSeedOptimize", turbo=["model", 0], **common)
    if "epochs" in cells and parsed(cells["epochs"], int, "epochs") == 0:
        del cells["epochs"]
    else:
        graph["tune"] = _node("SplatFinetune", splat=["base", 0], views=edited)
        graph["export"] = _node("ExportPLY", splat=["tune", 0])
    return graph, cells


def filled_in(
    graph: Graph,
    cells: dict[str, str],
    schemas: dict[str, Any],  # the server's /object_info
    upload: Callable[[str], str],  # a cell that names a file -> its name on the server
) -> Graph:
    """A heading is an input's name, or NODE.input with a node's id or title."""
    graph, widgets = copy.deepcopy(graph), []
    for key, node in graph.items():
        if (schema := schemas.get(node["class_type"])) is None:
            raise MVEditError(f"The server has no node {node['class_type']}. Install its pack.")
        required, optional = (schema["input"].get(part, {}) for part in ("required", "optional"))
        for name, (kind, *more) in (required | optional).items():
            options = more[0] if more else {}
            if name in required and (
                defaults := [options["default"]] if "default" in options else options.get("options")
            ):
                node["inputs"].setdefault(name, defaults[0])
            is_widget = isinstance(kind, list) or kind in {*_KINDS, "STRING", "COMBO"}
            if is_widget and not isinstance(node["inputs"].get(name), list):
                title = node.get("_meta", {}).get("title", key)
                spellings = {text.casefold() for text in (name, f"{key}.{name}", f"{title}.{name}")}
                widgets.append((spellings, key, name, _KINDS.get(str(kind), str)))
    for heading, cell in cells.items():
        if heading in LABELS:
            continue
        found = [widget[1:] for widget in widgets if heading.casefold() in widget[0]]
        if len(found) != 1:
            choices = " or ".join(f"{key}.{name}" for key, name, _ in found)
            raise MVEditError(
                f"The column {heading} could be {choices}. Name one."
                if found
                else f"No node has an input for the column {heading}. Name it NODE.input, with a "
                "node's id or title."
            )
        for key, name, kind in found:
            is_file = (graph[key]["class_type"], name) in _FILES
            graph[key]["inputs"][name] = upload(cell) if is_file else parsed(cell, kind, heading)
    return graph
