"""Graphs in ComfyUI's API format: the usual job, and putting a row's cells into any graph."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast, get_args

from ..editors import turbo
from ..errors import MVEditError, parsing
from ..guidance.settings import GuidanceSettings, Mode
from ..matching.choosing import MatcherName
from ..plan import JobPlan, JobSettings, plan_job
from ..runtime import limits
from ..splats.finetuning import FinetuneSettings
from .table import LABELS, Row, parsed

Graph = dict[str, Any]
CHECKPOINT = "instruct-pix2pix-00-22000.safetensors"
_FINETUNING = {"epochs", "schedule", "geometry"}
_KINDS = {"INT": int, "FLOAT": float, "BOOLEAN": bool}
_FILES = {
    *(("LoadMultiView", "capture"), ("MVEditLoadSplat", "file"), ("MVEditLoadEdits", "folder")),
    *(("LoadImage", "image"), ("LoadVideo", "file")),
}
# Where the usual job has the columns whose names do not say it alone.
_USUAL_PLACES = {"steps": "edit.steps", "splat": "base.file", "seed": "edit.seed"}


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


def _settings_of(cells: dict[str, str]) -> JobSettings:
    """Those that decide the plan. The cells that no node takes are removed."""
    matcher, sparse = cells.pop("matcher", None), cells.pop("sparse", None)
    if matcher not in (None, *get_args(MatcherName)):
        raise MVEditError(f'matcher is "{matcher}". It must be roma, depth or flow.')
    epochs = parsed(cells.get("epochs", str(FinetuneSettings.epochs)), int, "epochs")
    consistency = parsed(cells.get("consistency", "1"), float, "consistency")
    mode = cast(Mode, cells.get("guidance", GuidanceSettings.mode))
    second_round = parsed(cells.pop("second_round", "false"), bool, "second_round")
    return JobSettings(
        second_round=second_round,
        model=cells.pop("model", CHECKPOINT),
        matcher=cast(MatcherName | None, matcher),
        sparse=None if sparse is None else parsed(sparse, bool, "sparse"),
        guidance=GuidanceSettings(mode=mode, consistency=consistency),
        finetune=FinetuneSettings(epochs=epochs),
    )


def usual_job(row: Row, count_photos: Callable[[str], int]) -> tuple[Graph, dict[str, str]]:
    """The graph for the library's plan of the row, and the cells that are still to go into it."""
    cells = {_USUAL_PLACES.get(name, name): cell for name, cell in row.cells.items()}
    if missing := [name for name in ("capture", "prompt") if name not in cells]:
        raise MVEditError(f"It has no {missing[0]}.")
    settings, has_splat = _settings_of(cells), "base.file" in cells
    plan = plan_job(settings, photos=count_photos(cells["capture"]), has_splat=has_splat)
    views, edited = ["load", 0], ["edit", 0]
    graph = {
        "load": _node("LoadMultiView"),
        "base": _node("MVEditLoadSplat") if has_splat else _node("MVEditTrainSplat", views=views),
        "match": _matcher_node(plan, views),
        "save": _node("MVEditSaveCapture", views=edited),
    }
    matches = {"matches": ["match", 0]} if plan.is_guided else {}
    base = {"second_round": ["base", 0]} if settings.second_round else {}
    graph |= _editor_nodes(settings.model, {"views": views} | matches | base)
    if plan.fit == "finetune":
        graph["tune"] = _node("SplatFinetune", splat=["base", 0], views=edited)
    else:  # nothing takes these, as in the command
        cells = {name: cell for name, cell in cells.items() if name not in _FINETUNING}
    if plan.fit == "sparse":
        graph["tune"] = _node("MVEditTrainSplat", views=edited, matches=["match", 0])
    if plan.fit:
        graph["export"] = _node("ExportPLY", splat=["tune", 0])
    if "base_steps" in cells:
        cells["tune.steps" if plan.fit == "sparse" else "base.steps"] = cells.pop("base_steps")
    return graph, cells


def _matcher_node(plan: JobPlan, views: list[Any]) -> Graph:
    kinds = {"depth": "MVEditDepthMatch", "flow": "MVEditFlowMatch", "roma": "RoMaMatch"}
    splat = {"splat": ["base", 0]} if plan.matches_use_splat else {}
    return _node(kinds[plan.settings.matcher or "roma"], views=views, **splat)


def _editor_nodes(model: str | None, links: dict[str, Any]) -> Graph:
    if model == turbo.NAME:
        edit = _node("TurboSeedOptimize", turbo=["model", 0], **links)
        return {"model": _node("MVEditLoadTurbo"), "edit": edit}
    loader = _node("CheckpointLoaderSimple", ckpt_name=model)
    parts = {"model": ["model", 0], "clip": ["model", 1], "vae": ["model", 2]}
    return {
        "model": _node("MVEditPracticeEditor") if model == "practice" else loader,
        "edit": _node("GuidedIP2PSampler", noise="command", **parts, **links),
    }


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
