"""The example workflows, in a real browser."""

import pytest
from browser import front_end
from comfy_server import PACK, example

from mvedit_core.splats.files import read_splat

NAMES = sorted(path.stem for path in (PACK / "example_workflows").glob("*.json"))


@pytest.fixture(scope="module")
def page(server):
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
def test_an_example_opens_as_its_api_twin(server, page, name):
    assert name in server.get("/workflow_templates").json()["comfyui-mvedit"]
    workflow = server.get(f"/api/workflow_templates/comfyui-mvedit/{name}.json").json()
    page.evaluate("async workflow => { await app.loadGraphData(workflow) }", workflow)
    queued = page.evaluate("async () => (await app.graphToPrompt()).output")
    assert settings(queued) == settings(example(name))


def test_every_node_has_a_help_page_and_every_input_a_tooltip(server):
    nodes = server.get("/object_info").json()
    ours = {name: node for name, node in nodes.items() if node["category"] == "3d/MVEdit"}
    assert ours.keys() == {path.stem for path in (PACK / "web/docs").glob("*.md")}
    for name, node in ours.items():
        assert server.get(f"/extensions/comfyui-mvedit/docs/{name}.md").text
        inputs = node["input"].get("required", {}) | node["input"].get("optional", {})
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
