"""The example workflows, in a real browser."""

import json
import shutil

import pytest
from browser import front_end, open_template, set_widget
from comfy_server import PACK, example, node
from graphs import cached, exported

from mvedit_core.splats.files import read_splat

NAMES = sorted(path.stem for path in (PACK / "example_workflows").glob("*.json"))


@pytest.fixture(scope="module")
def page(server, stand_ins):
    with front_end(server) as page:
        yield page


def settings(graph):
    """Each node's type and inputs, without the viewer's state, which the browser owns."""
    return {
        key: (
            node["class_type"],
            {k: v for k, v in node["inputs"].items() if k != "viewport_state"},
        )
        for key, node in graph.items()
    }


@pytest.mark.parametrize("name", NAMES)
def test_an_example_opens_from_the_templates_as_its_valid_api_twin(server, page, name):
    open_template(page, name)
    queued = page.evaluate("async () => (await app.graphToPrompt()).output")
    assert settings(queued) == settings(example(name))
    assert not page.errors
    server.run({"1": node("Validate", graph=json.dumps(example(name)))})
    assert (
        server.get(f"/api/workflow_templates/comfyui-mvedit/{name}.jpg").content[:2] == b"\xff\xd8"
    )


@pytest.mark.parametrize("name", NAMES)
def test_an_example_tells_its_viewer_how_to_stand_and_frame_the_splat(name):
    graph = example(name)
    (viewer,) = (n["inputs"] for n in graph.values() if n["class_type"] == "PreviewGaussianSplat")
    export = viewer["model_3d"][0]
    assert (viewer.get("model_3d_info"), viewer.get("camera_info")) == ([export, 1], [export, 2])


def test_the_first_run_is_queued_by_a_click_and_gives_the_same_again_when_reloaded(server, page):
    def run():
        before = set(server.get("/history").json())
        page.get_by_test_id("queue-button").click()
        page.wait_for_function("() => app.nodeOutputs['8']", timeout=600_000)
        while not (new := set(server.get("/history").json()) - before):
            page.wait_for_timeout(100)
        return server.wait(new.pop())

    open_template(page, "first_run")
    for key, name, value in (
        (1, "count", 10),
        (1, "size", 64),
        (2, "steps", 300),
        (6, "epochs", 1),
    ):
        set_widget(page, key, name, value)
    with page.expect_response(lambda r: ".ply" in r.url and r.ok, timeout=600_000):  # by the viewer
        first = run()
    saved = server.download(first["outputs"]["7"]["files"][0])
    server.post("/free", {"free_memory": True})
    server.run({"1": node("End", anything=1)})
    shutil.rmtree(server.base / "user/__cache/mvedit")
    page.evaluate("async text => { await app.loadGraphData(JSON.parse(text)) }", saved.decode())
    again = run()
    assert not cached(again)
    assert len({server.download(result["outputs"]["7"]["3d"][0]) for result in (first, again)}) == 1


@pytest.mark.parametrize(
    "name", ["paint_one_view", "harmonize", "video_to_edited_splat", "sparse_views"]
)
def test_an_example_that_needs_no_large_model_runs(server, stand_ins, name, tmp_path):
    graph, smaller = example(name), {"size": 96, "epochs": 1, "length": 13}
    for entry in graph.values():
        entry["inputs"] |= {key: smaller[key] for key in smaller.keys() & entry["inputs"].keys()}
        if entry["class_type"] == "MVEditTrainSplat":
            entry["inputs"]["steps"] = 300
    result = server.run(graph)
    assert len(exported(server, result, tmp_path)) > 300
    assert result["outputs"]["8"]["result"][0].endswith(".ply")


def test_every_node_has_a_help_page_and_every_input_a_tooltip(server):
    nodes = server.get("/object_info").json()
    ours = {name: info for name, info in nodes.items() if info["category"] == "3d/MVEdit"}
    assert ours.keys() == {path.stem for path in (PACK / "web/docs").glob("*.md")}
    for name, info in ours.items():
        assert server.get(f"/extensions/comfyui-mvedit/docs/{name}.md").text
        inputs = info["input"].get("required", {}) | info["input"].get("optional", {})
        assert all(options["tooltip"] for _, options in inputs.values()), name


def test_the_program_in_the_manual_runs(captures, tmp_path, monkeypatch):
    program = (PACK / "docs/library.md").read_text().split("```")[1].removeprefix("python")
    program = program.replace("size=256", "size=32").replace(
        "(photos, host)", "(photos, host, 300)"
    )
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/statue").symlink_to(captures / "garden")
    monkeypatch.chdir(tmp_path)
    exec(program)
    assert len(read_splat(tmp_path / "snowy.ply")) > 100
