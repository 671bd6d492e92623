"""The nodes, in a real ComfyUI that runs on the pretend GPU."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from comfy_server import example, node, serve
from graphs import edit_graph, exported, pictures
from test_any_model import any_model_graph

from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import psnr


@pytest.fixture(scope="module")
def card(captures, garden, tmp_path_factory):
    names = ("helper_nodes", "model_nodes", "pretend_gpu")
    helpers = [Path(__file__).with_name(f"comfy_{name}.py") for name in names]
    options = ["--cpu", "--cache-ram=0.01"]
    with serve(tmp_path_factory.mktemp("on-a-gpu"), captures, helpers, options) as running:
        shutil.copytree(captures / "garden", running.base / "input/my_capture")
        shutil.copy(captures / "garden.ply", running.base / "input/my_splat.ply")
        for view in garden:
            save_picture(view.image().roll(1, 0), running.base / "input/my_edits" / view.name)
        yield running


def reported(card, graph, after, make_room=False):
    result = card.run(graph | {"card": node("CardReport", after=[after, 0], make_room=make_room)})
    return json.loads(result["outputs"]["card"]["text"][0]), result


def test_views_stay_on_the_card_until_comfyui_wants_the_room(card, server):
    graph = edit_graph(size=64, steps=3, noise="command")
    edit = {key: graph[key] for key in "12345"}
    report, _ = reported(card, edit, "5")
    pixels = 16 * 3 * 64 * 48
    assert report["MVEditViews"] > 2 * pixels

    assert "MVEditViews" not in reported(card, edit, "5", make_room=True)[0]
    report, result = reported(card, graph, "9")
    assert report["MVEditViews"] >= pixels
    expected = pictures(server, server.run(graph), "10")
    assert psnr((pictures(card, result, "10") - expected) ** 2) > 40


@pytest.mark.parametrize("family", ["kontext", "sdxl"])
def test_a_model_in_half_precision_is_guided(card, pair, family):
    graphs = [any_model_graph(family, level) for level in (0.0, 1.0)]
    for graph in graphs:
        graph["1"]["inputs"]["size"] = 48  # a CPU is slow in half precision
    free, guided = map(card.run, graphs)
    latents = [json.loads(result["outputs"]["last"]["text"][0]) for result in (free, guided)]
    target = torch.tensor(latents[1]["encode"])
    before, after = ((torch.tensor(each["decode"]) - target).norm() for each in latents)
    assert after < 0.8 * before


@pytest.mark.parametrize("name", ["first_run", "harmonize", "splat_only", "sparse_views"])
def test_an_example_runs(card, name, tmp_path):
    graph = example(name)
    is_sparse = name == "sparse_views"  # whose photos must be large and close enough to match
    smaller = {"epochs": 1, "length": 5, "steps": 4}
    smaller |= {"size": 96} if is_sparse else {"size": 48, "count": 8}
    for key, entry in list(graph.items()):
        entry["inputs"] |= {key: smaller[key] for key in smaller.keys() & entry["inputs"].keys()}
        if entry["class_type"] == "MVEditTrainSplat" and not is_sparse:
            graph[key] = node("MVEditLoadSplat", file="garden.ply")
    assert len(exported(card, card.run(graph), tmp_path)) > 100


def test_a_models_key_names_its_file_and_its_loras_or_is_unknown(server):
    result = server.run({"keys": node("ModelKeys")})
    keys = json.loads(result["outputs"]["keys"]["text"][0])
    assert (keys["plain"], keys["lora"]) == (keys.pop("cloned"), keys.pop("the same lora"))
    assert [keys.pop(name) for name in ("no file", "with a function")] == [None, None]
    assert None not in keys.values()
    assert len(set(keys.values())) == len(keys) == 7
