"""A real ComfyUI server under faults: Cancel, memory, paths and a library that cannot load."""

import asyncio
import io
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from statistics import median

import aiohttp
import psutil
import pytest
import torch
from comfy_server import example, node, serve
from graphs import cached, copy_graph, edit_graph, exported, pictures, view_graph
from PIL import Image
from spots import transforms, write


def test_only_the_allowed_folders_are_read_and_written(server, captures, pair):
    shutil.copytree(captures / "pair", server.base / "private")
    shutil.copy(captures / "garden.ply", server.base / "private")
    for place in ("../private", str(server.base / "private"), "a/../../private", "..\\private"):
        for graph in (view_graph(place), copy_graph(f"{place}/garden.ply")):
            answer = server.post("/prompt", {"prompt": graph})
            assert answer.status_code == 400
            assert "extra_model_paths.yaml" in answer.text
    assert "outside the output folder" in server.error_of(copy_graph("garden.ply", "../private/x"))
    server.run(view_graph(str(captures / "pair")))


def whole_graph(capture="garden", size=512, epochs=1, **sampler):
    graph = example("first_run") | edit_graph(capture, size, **sampler)
    graph["6"]["inputs"] |= {"epochs": epochs, "schedule": "paper"}
    return graph


def cancel(server, graph, target, delay=0.0, preview=False):
    """Cancel `delay` seconds after the node first shows progress, or a preview. Returns that."""

    async def run():
        async with aiohttp.ClientSession() as session:
            socket = await session.ws_connect(
                f"{server.url}/ws?clientId={(client := uuid.uuid4())}"
            )
            job, running = server.queue(graph, str(client)), False
            while True:
                message = await socket.receive(timeout=300)
                if message.type == aiohttp.WSMsgType.BINARY:
                    if running and message.data[:4] == b"\0\0\0\1":  # a picture, and not text
                        return job, Image.open(io.BytesIO(message.data[8:]))
                    continue
                event = message.json()
                assert event["type"] not in {"execution_error", "execution_success"}, event
                if event["type"] == ("progress" if preview else "executing"):
                    running = event["data"]["node"] == target
                    if running and not preview:
                        return job, None

    try:
        job, picture = asyncio.run(run())
        time.sleep(delay)
    finally:
        start = time.monotonic()
        server.post("/interrupt", {})
    messages = dict(server.wait(job, seconds=60)["status"]["messages"])
    print(f"Cancel took {time.monotonic() - start:.2f} s")
    assert time.monotonic() - start < 2
    assert messages["execution_interrupted"]["node_id"] == target
    server.run(view_graph("pair"))
    return picture


@pytest.mark.parametrize("stage", ["2", "5", "6"], ids=["training", "editing", "fine-tuning"])
def test_long_nodes_show_previews_and_cancel(server, pair, stage):
    graph = whole_graph(epochs=1000, steps=200 if stage == "5" else 2)
    if stage == "2":
        graph["2"] = node("MVEditTrainSplat", views=["1", 0], steps=100_000)
    picture = cancel(server, graph, stage, preview=True)
    assert picture.width / picture.height == pytest.approx(4 / 3)


def test_loading_matching_and_solving_colours_cancel(server, captures, pair):
    (folder := captures / "many").mkdir()
    Image.effect_noise((2000, 1500), 40).save(folder / "0.png")
    for number in range(1, 200):
        os.link(folder / "0.png", folder / f"{number}.png")
    document = transforms([f"{number}.png" for number in range(200)])
    for number, frame in enumerate(document["frames"]):
        frame["fl_x"] = 300 + number
    write(folder, document)
    cancel(server, view_graph("many"), "1", delay=0.5)

    graph = whole_graph() | {"1": node("MVEditDemoScene", count=300, size=32)}
    graph["2"] = node("MVEditTrainSplat", views=["1", 0], steps=300)
    cancel(server, graph, "1", delay=0.2)
    cancel(server, graph, "3", delay=0.2)
    graph["6"]["inputs"] |= {"views": ["1", 0], "schedule": "fast"}
    cancel(server, {key: graph[key] for key in "1267"}, "6", delay=0.2)


def test_a_cancelled_job_goes_on_to_the_same_pictures(server, pair):
    graph = edit_graph(seed=11, steps=40)
    cancel(server, graph, "5", delay=0.5, preview=True)
    resumed = pictures(server, server.run(graph), "10")
    shutil.rmtree(server.base / "user/__cache/mvedit")
    server.post("/free", {"free_memory": True})
    server.run(view_graph("pair"))
    assert "5" not in cached(result := server.run(graph))
    assert torch.equal(resumed, pictures(server, result, "10"))


def report(server, graph=None, **inputs):
    probe = node("Report", salt=uuid.uuid4().hex, **inputs)
    return json.loads(server.run((graph or {}) | {"report": probe})["outputs"]["report"]["text"][0])


@pytest.mark.parametrize("guidance", ["fast", "paper"])
def test_nodes_change_neither_their_inputs_nor_torch(server, pair, guidance):
    graph = whole_graph("pair", 48, guidance=guidance, steps=2, paper=["paper", 0])
    paper = {"matches": 99, "patches": 1, "patch_size": 16, "lpips_weight": 2, "guided_below": 1000}
    paper |= {"backward_steps": 1, "forward_weight": 0.05, "backward_rate": 0.05}
    graph["paper"] = node("MVEditPaperSettings", **paper)
    loaders = {key: graph[key] for key in "124"}
    inputs = {"views": ["1", 0], "splat": ["2", 0], "model": ["4", 0]}
    before = report(server, loaders, **inputs)
    assert cached(server.run(graph)) >= loaders.keys()
    after = report(server, loaders, **inputs)
    assert (after["torch"], after["inputs"]) == (before["torch"], before["inputs"])
    assert after["alive"] == []


def test_out_of_memory_splits_the_batch_and_then_names_the_setting(server, pair):
    def limited(rows):
        graph = edit_graph("pair", steps=3, model=["small", 0])
        return graph | {"small": node("LimitBatch", model=["4", 0], rows=rows)}

    whole, split = (pictures(server, server.run(limited(rows)), "10") for rows in (3, 1))
    torch.testing.assert_close(split, whole, atol=1.01 / 255, rtol=0)
    assert "Out of memory while editing; retrying" in (server.base / "log.txt").read_text()
    assert "Lower the size" in server.error_of(limited(0))


def roma_graph(server, weights):
    (folder := server.base / "models/mvedit").mkdir(parents=True, exist_ok=True)
    for path in weights.iterdir():
        (folder / path.name).symlink_to(path)
    matcher = node("RoMaMatch", views=["1", 0], scene="indoor", certainty=0.05)
    return edit_graph("pair", steps=2) | {"3": matcher}


@pytest.mark.slow
def test_roma_cancels_and_leaves_memory_through_comfyui(server, pair, random_roma):
    graph, before = roma_graph(server, random_roma[1]), report(server)
    for delay in (0.5, 3, 7):  # while it loads, is built, and runs
        cancel(server, graph, "3", delay)
        assert report(server)["alive"] == []
    server.run(graph)
    after = report(server)
    assert (after["alive"], after["torch"]) == ([], before["torch"])
    assert "Requested to load ModuleList" in (server.base / "log.txt").read_text()


@pytest.mark.slow
def test_the_pack_works_where_opencv_cannot_load_libgl(
    captures, pair, random_roma, tmp_path, monkeypatch
):
    """The GUI build of OpenCV, which romatch asks for, meets a libGL that is no library."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "opencv-python", "--target"]
    subprocess.run([*pip, tmp_path / "gui"], check=True)
    (tmp_path / "gui/libGL.so.1").touch()
    for variable in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(variable, str(tmp_path / "gui"), prepend=os.pathsep)
    with serve(tmp_path / "comfyui", captures, options=["--cpu"]) as server:
        message = server.error_of(roma_graph(server, random_roma[1]))
        assert "libGL.so.1" in message
        assert "pip install --force-reinstall --no-deps opencv-python-headless" in message
        assert len(exported(server, server.run(whole_graph("pair", 48, steps=2)), tmp_path))


@pytest.mark.slow
def test_50_jobs_leave_the_servers_memory_flat(server, pair):
    process, sizes, files = psutil.Process(server.pid), [], []
    for seed in range(60):
        graph = whole_graph("pair", 128, steps=2, seed=seed)
        server.run({key: graph[key] for key in graph.keys() - {"8"}})
        sizes.append(process.memory_info().rss / 1e6)
        files.append(process.num_fds())
    print("Megabytes after each tenth job:", [round(size) for size in sizes[9::10]])
    # ComfyUI keeps each job's outputs until memory runs short. Here they are under 1 MB.
    assert median(sizes[-10:]) - median(sizes[5:15]) < 100
    assert max(files[-10:]) <= max(files[:10]) + 2
