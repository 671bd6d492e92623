"""Tables of jobs: here, on the real ComfyUI server, and on a Dask cluster."""

import csv
import json
import shutil
import threading
import time
from unittest.mock import patch

import pytest
import websocket
from comfy_server import PACK
from graphs import edit_graph
from PIL import Image

from mvedit_core.batch.running import by_capture
from mvedit_core.batch.server import Server
from mvedit_core.batch.table import parsed, read_table
from mvedit_core.errors import MVEditError
from mvedit_core.splats.files import read_splat

HOSTILE = '=1+1 <b>"x"</b>'


def save_table(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def results(folder):
    with (folder / "results.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def six(captures, pair, tmp_path):
    """Six rows on two captures. The third has a prompt that the practice editor does not know."""
    for name in ("garden", "pair"):
        shutil.copytree(captures / name, tmp_path / f"scans é/{name}")
    shutil.copy(captures / "garden.ply", tmp_path)
    rows = [
        [
            "Capture",
            "Prompt",
            "Seed",
            "Model",
            "Matcher",
            "Splat",
            "Size",
            "Steps",
            "Epochs",
            "Text scale",
        ]
    ]
    prompts = [
        "make it snowy",
        "make it autumn",
        HOSTILE,
        "cover it in moss",
        "make it snowy",
        "make it snowy",
    ]
    for number, prompt in enumerate(prompts):
        capture = "scans é\\" + ("garden", "pair")[number % 2]
        rows.append(
            [
                capture,
                prompt,
                number,
                "practice",
                "depth",
                "garden.ply",
                48,
                3,
                int(number == 1),
                "6,5",
            ]
        )
    return save_table(tmp_path / "jobs.csv", rows, "cp1252", delimiter=";")


def check_five_of_six(out):
    rows = results(out)
    assert [row["status"] for row in rows] == ["done"] * 2 + ["failed"] + ["done"] * 3
    assert rows[2]["prompt"] == f"'{HOSTILE}"
    assert "does not know" in rows[2]["message"]
    assert len(read_splat(next((out / rows[1]["folder"]).glob("splat*.ply")))) > 1000
    assert len(list((out / rows[0]["folder"]).rglob("images/garden_*.png"))) == 16
    assert Image.open(out / "sheet.jpg").height > 6 * 100
    return rows


@pytest.mark.parametrize(
    ("encoding", "delimiter", "title"),
    [
        ("utf-8", ",", []),
        ("utf-8-sig", ";", ["sep=;"]),
        ("cp1252", ";", ["My jobs"]),
        ("utf-16", "\t", []),
    ],
)
def test_a_table_from_any_excel_reads_the_same(tmp_path, encoding, delimiter, title):
    prompt = (
        'à la "Van Gogh"; très\nbleu, 雪' if "utf" in encoding else 'à la "Van Gogh"; très\nbleu, €'
    )
    rows = [
        title,
        ["Capture ", "prompt", "Text-Scale", ""],
        ["bear", prompt, "7,5", ""],
        [],
        ["", "", "", ""],
    ]
    (row,) = read_table(save_table(tmp_path / "a.csv", rows, encoding, delimiter=delimiter))
    assert (row.line, row.fault) == (3, "")
    assert row.cells == {"capture": "bear", "prompt": prompt, "text_scale": "7,5"}


def test_cells_are_read_in_any_locale_or_refused(tmp_path):
    cases = [
        ("7,5", float, 7.5),
        ("512,00", int, 512),
        ("1\xa0024", int, 1024),
        ("WAHR", bool, True),
    ]
    assert [parsed(cell, kind, "") for cell, kind, _ in cases] == [value for *_, value in cases]
    for cell in ("1.024", "1,23457E+11"):
        with pytest.raises(MVEditError, match="seed is"):
            parsed(cell, int, "seed")
    (tmp_path / "a.csv").write_bytes(
        "capture,prompt\nbear,снег\nbear,red, and blue".encode("cp1251")
    )
    good, bad = read_table(tmp_path / "a.csv", "cp1251")
    assert (good.cells["prompt"], "comma outside quotes" in bad.fault) == ("снег", True)


def test_the_papers_table_has_21_rows_on_8_captures():
    assert (
        sorted(map(len, by_capture(read_table(PACK / "docs/paper_jobs.csv")))) == [2] * 3 + [3] * 5
    )


def test_rows_run_on_the_server_and_a_rerun_skips_them(mvedit, server, six):
    command, out = ("batch", six, "--server", server.url), six.with_name("jobs-results")
    before = set(server.get("/history").json())
    assert "1 of 6 rows failed" in mvedit(*command, fails=True)
    rows = check_five_of_six(out)
    made_by = json.loads(next((out / rows[1]["folder"]).glob("*.ply.json")).read_text())
    assert (made_by["edit"]["inputs"]["seed"], made_by["edit"]["inputs"]["text_scale"]) == (1, 6.5)
    jobs = [job for key, job in server.get("/history").json().items() if key not in before]
    reused = {
        graph["edit"]["inputs"]["seed"]: dict(job["status"]["messages"])["execution_cached"]
        for job in jobs
        if "match" in (graph := job["prompt"][2])  # another test's job may have ended meanwhile
    }
    # Only the first row of each capture is matched.
    matched = {seed: "match" not in cached["nodes"] for seed, cached in reused.items()}
    assert matched == {0: True, 4: False, 1: True, 3: False, 5: False}

    six.write_bytes(six.read_bytes().replace(b'"=1+1 <b>""x""</b>"', b"make it autumn"))
    assert mvedit(*command).count("skipped") == 5


def test_a_dropped_websocket_does_not_cancel_the_job(server, pair, tmp_path):
    (row,) = read_table(save_table(tmp_path / "t.csv", [["name", "seed"], ["a", 77]]))
    receive, drops = websocket.WebSocket.recv, [ConnectionResetError()]
    drops.append(websocket.WebSocketConnectionClosedException())

    def dropping(socket):
        if drops:
            raise drops.pop()
        return receive(socket)

    with patch.object(websocket.WebSocket, "recv", dropping):
        Server(server.url, edit_graph(steps=150))(row, tmp_path / "out")
    assert not drops
    assert len(list((tmp_path / "out").rglob("*.png"))) == 16


def test_columns_go_into_the_artists_own_graph(mvedit, server, pair, tmp_path):
    graph = edit_graph("pair", steps=2)
    graph["5"]["_meta"] = {"title": "My Sampler"}
    (tmp_path / "api.json").write_text(json.dumps(graph), "utf-8-sig")
    rows = [
        ["name", "prompt", "my sampler.seed", "1.size", "colour"],
        ["../a", "make it autumn", 4, 40, ""],
        ["b", "", "", "", "red"],
    ]
    table = save_table(tmp_path / "t.csv", rows)
    mvedit("batch", table, "--server", server.url, "--workflow", tmp_path / "api.json", fails=True)
    good, bad = results(out := tmp_path / "t-results")
    assert "column colour" in bad["message"]
    assert (
        json.loads((out / good["folder"] / "workflow_api.json").read_text())["5"]["inputs"]["seed"]
        == 4
    )
    assert [Image.open(p).width for p in (out / good["folder"]).rglob("*.png")] == [40, 40]


@pytest.mark.slow
def test_a_cluster_of_two_finishes_its_rows_when_a_worker_is_lost(
    mvedit, six, tmp_path, shared_host
):
    import psutil
    from distributed import Client, LocalCluster

    (tmp_path / "home").mkdir()
    (tmp_path / "home/models").symlink_to(shared_host.weight_folders[0])
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "env": {"MVEDIT_HOME": str(tmp_path / "home")},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        pids, lost = {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}, []

        def lose_a_busy_worker():
            while not lost:
                time.sleep(0.2)
                lost.extend([worker for worker, tasks in client.processing().items() if tasks][:1])
            psutil.Process(pids[lost[0]]).kill()

        threading.Thread(target=lose_a_busy_worker, daemon=True).start()
        mvedit("batch", six, "--scheduler", cluster.scheduler_address, fails=True)
        assert lost[0] not in client.nthreads()
    check_five_of_six(tmp_path / "jobs-results")
    mvedit("batch", six, fails=True)  # the same rows, here
    assert [row["status"] for row in results(tmp_path / "jobs-results")].count("skipped") == 5
