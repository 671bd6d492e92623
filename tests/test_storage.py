"""The cache, whole writes, and weight downloads."""

import gc
import hashlib
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from mvedit_core.weights import DINOV2, ROMA, VGG16, Weights

from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.files import require_unused, staged
from mvedit_core.matching.roma import RoMaMatcher
from mvedit_core.perceptual import Perceptual
from mvedit_core.progress import Progress
from mvedit_core.store import Scratch, Store


def entry(value):
    return lambda: {"x": torch.full((250,), float(value))}


def test_a_damaged_entry_is_rebuilt(tmp_path):
    store = Store(tmp_path)
    store.get("a", entry(1))
    assert store.get("a", entry(2))["x"][0] == 1
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:200])
    assert store.get("a", entry(3))["x"][0] == 3
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert store.get("a", entry(4))["x"][-1] == 4
    path.write_bytes(bytes(4))
    assert store.get("a", entry(5))["x"][-1] == 5


def test_the_cache_keeps_to_its_budget_and_to_what_is_in_use(tmp_path):
    store = Store(tmp_path, budget=30_000)
    for number in range(100):
        store.get(str(number), entry(number))
        assert store.get("0", entry(-1))["x"][0] == 0
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= store.budget


def test_scratch_files_last_as_long_as_their_readers(tmp_path):
    read = Scratch(tmp_path).keep("a", entry(4)())
    gc.collect()
    assert read()["x"][0] == 4
    del read
    gc.collect()
    assert not any(tmp_path.iterdir())


def test_an_interrupted_write_leaves_nothing(tmp_path):
    def interrupted():
        with staged(tmp_path / "result") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not any(tmp_path.iterdir())


def test_a_result_that_appeared_during_the_work_is_kept(tmp_path):
    def overtaken():
        with staged(tmp_path / "result") as draft:
            draft.write_text("ours")
            (tmp_path / "result").write_text("theirs")

    with pytest.raises(MVEditError, match="already exists"):
        overtaken()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


class Publisher(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path not in {"/cut", "/stalled"}:
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "5000000")
        self.end_headers()
        self.wfile.write(bytes(2_000_000))
        return time.sleep(5 * (self.path == "/stalled"))


@pytest.fixture
def publisher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("publisher")
    (folder / "w.bin").write_bytes(b"weights")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Publisher, directory=folder)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}"
        web.shutdown()


def test_weights_download_once_into_the_first_folder(publisher, host, tmp_path):
    weights = Weights("w.bin", f"{publisher}/w.bin", hashlib.sha256(b"weights").hexdigest())
    assert weights.fetch(replace(host, weight_folders=(tmp_path / "a",))).read_bytes() == b"weights"
    later = replace(host, weight_folders=(tmp_path / "b", tmp_path / "a"))
    assert replace(weights, url=f"{publisher}/gone").fetch(later) == tmp_path / "a/w.bin"


@pytest.mark.parametrize(
    ("route", "sha256"), [("gone", None), ("cut", None), ("", None), ("w.bin", "0" * 64)]
)
def test_a_failed_download_names_the_address_and_the_place(
    publisher, host, tmp_path, route, sha256
):
    with pytest.raises(MVEditError) as caught:
        Weights("w.bin", f"{publisher}/{route}", sha256).fetch(
            replace(host, weight_folders=(tmp_path,))
        )
    assert f"Get it from {publisher}/{route} and save it as {tmp_path / 'w.bin'}" in str(
        caught.value
    )
    assert not any(tmp_path.iterdir())


def test_a_stalled_download_can_be_cancelled(publisher, host, tmp_path):
    class Cancel(Progress):
        def poll(self):
            if any(path.stat().st_size for path in tmp_path.iterdir()):
                raise KeyboardInterrupt

    host = replace(host, progress=Cancel(), weight_folders=(tmp_path,))
    with pytest.raises(KeyboardInterrupt):
        Weights("w.bin", f"{publisher}/stalled").fetch(host)
    assert not any(tmp_path.iterdir())


def test_weights_that_were_put_in_place_or_changed_are_checked_too(host, tmp_path):
    weights = Weights("w.bin", "its address", hashlib.sha256(b"weights").hexdigest())
    host = replace(host, weight_folders=(tmp_path,))
    (tmp_path / "w.bin").write_bytes(b"weights")
    assert weights.fetch(host) == tmp_path / "w.bin"
    (tmp_path / "w.bin").write_bytes(b"weightz!")
    with pytest.raises(MVEditError, match="is damaged"):
        weights.fetch(host)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_weights_runs_no_code(host, garden, tmp_path):
    for name in (ROMA["indoor"].filename, DINOV2.filename, "model.ckpt"):
        torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / name)
    host = replace(host, weight_folders=(tmp_path,))
    with pytest.raises(MVEditError, match="is damaged"):
        RoMaMatcher(host, "indoor").match(garden[0], garden[1])
    with pytest.raises(MVEditError, match="Could not load"):
        load_sampler(str(tmp_path / "model.ckpt"), "snow", host)
    assert not (tmp_path / "ran").exists()


def test_damaged_weights_are_named(host, tmp_path):
    (tmp_path / VGG16.filename).write_text("<html>Sign in</html>")
    with pytest.raises(MVEditError, match=r"vgg16.* is damaged.*huggingface"):
        Perceptual(replace(host, weight_folders=(tmp_path,)))


def test_a_place_that_cannot_take_the_result_is_refused_up_front(tmp_path):
    require_unused(tmp_path)
    (tmp_path / "file").touch()
    require_unused(tmp_path / "new/folder")
    with pytest.raises(MVEditError, match="not a writable folder"):
        require_unused(tmp_path / "file/out")
