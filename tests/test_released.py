"""What users made with 0.2.0 still works. The files in released/ are that version's own."""

import json
from pathlib import Path

import pytest
import torch
from browser import front_end
from comfy_server import node
from graphs import exported
from scenes import mean_psnr

from mvedit_core.capture.edits import load_edits
from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.garden.scene import garden_views
from mvedit_core.runtime.progress import Progress
from mvedit_core.splats.files import read_splat

RELEASED = Path(__file__).with_name("released")


def workflow(name):
    return json.loads((RELEASED / f"workflows/{name}.json").read_text())


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED.glob("workflows/*.json")))
def test_an_api_workflow_is_valid(server, stand_ins, name):
    server.run({"1": node("Validate", graph=json.dumps(workflow(name)))})


def test_the_first_api_workflow_runs(server, tmp_path, host):
    graph = workflow("first_run")
    graph["1"]["inputs"] |= {"count": 8, "size": 48}
    graph["2"]["inputs"]["steps"], graph["6"]["inputs"]["epochs"] = 200, 10
    splat = exported(server, server.run(graph), tmp_path)
    assert 8 < mean_psnr(splat, garden_views(host, 8, 48)) < 19  # the garden, but edited


def test_a_saved_workflow_opens_with_its_values(server, stand_ins):
    with front_end(server) as page:
        text = (RELEASED / "saved_workflow.json").read_text()
        page.evaluate("async text => { await app.loadGraphData(JSON.parse(text)) }", text)
        queued = page.evaluate("async () => (await app.graphToPrompt()).output")
    for key, entry in workflow("splat_only").items():
        entry["inputs"].pop("viewport_state", None)
        assert entry["inputs"].items() <= queued[key]["inputs"].items()
    assert (queued["5"]["inputs"]["noise"], queued["7"]["inputs"]["upright"]) == ("ComfyUI", False)


def test_the_program_of_the_manual_runs(captures, garden, tmp_path, monkeypatch):
    program = (RELEASED / "library_program.txt").read_text().replace("size=256", "size=32")
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans/statue").symlink_to(captures / "garden")
    monkeypatch.chdir(tmp_path)
    exec(program.replace("(photos, host)", "(photos, host, 300)"), names := {})
    assert mean_psnr(read_splat(tmp_path / "snowy.ply"), names["edited"]) > 20


def test_the_other_names_of_the_manual_are_where_they_were():
    from mvedit_core.capture.sfm import with_cameras
    from mvedit_core.editing import harmonize_views
    from mvedit_core.job import run_job
    from mvedit_core.selection.carrying import select_in_views
    from mvedit_core.sparse.matching import match_by_flow
    from mvedit_core.sparse.path import camera_path, filled_views

    named = (with_cameras, harmonize_views, run_job, select_in_views, match_by_flow)
    assert all(map(callable, (*named, camera_path, filled_views)))


def test_an_output_folder_opens_whole_and_can_be_worked_on(mvedit, host, tmp_path):
    out, garden = RELEASED / "output", garden_views(host, 8, 48)
    views = load_views(read_capture(out), host)
    assert (len(views), len(views.points), views.edit.agree) == (8, 400, True)
    assert all(a.is_like(b) for a, b in zip(views.cameras, garden.cameras, strict=True))
    write_transforms(garden, tmp_path / "garden", Progress())
    edits, _ = load_edits(read_capture(tmp_path / "garden"), out, host, 48)
    assert torch.equal(edits[3].image(), views[3].image())
    mvedit("finetune", out, "--splat", out / "splat.ply", "--out", tmp_path / "again.ply")
    before, after = (read_splat(path) for path in (out / "splat.ply", tmp_path / "again.ply"))
    assert mean_psnr(after, views) > mean_psnr(before, views) > 18
