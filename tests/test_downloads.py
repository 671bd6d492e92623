"""Downloads, with the real clients in their default settings, from publishers on loopback."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from comfy_server import example, serve
from conftest import ROMA_SIZES
from publishers import CDN, publishing
from small_ip2p import small_pipeline, write_as_published

from mvedit_core.editors.loading import load_sampler
from mvedit_core.errors import MVEditError
from mvedit_core.imaging.perceptual import Perceptual
from mvedit_core.matching.roma import RoMaMatcher
from mvedit_core.runtime import download
from mvedit_core.runtime.digests import sha256_of
from mvedit_core.runtime.models import DINOV2_LARGE, INSTRUCT_PIX2PIX, ROMA, VGG16
from mvedit_core.runtime.progress import Progress
from mvedit_core.runtime.weights import WeightsFile
from mvedit_core.splats.files import read_splat

SIZE = 6 * 10**6
URL = "https://github.com/someone/weights/w.bin"
LOAD = """
from mvedit_core.editors.loading import load_sampler
from mvedit_core.host import Host
print(load_sampler("timbrooks/instruct-pix2pix", "make it snowy", Host()).vae.multiple)
"""
FETCH = f"""
from mvedit_core.host import Host
from mvedit_core.runtime.weights import WeightsFile
print(WeightsFile("w.bin", "{URL}").fetch(Host()))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return write_as_published(small_pipeline(), tmp_path_factory.mktemp("published"))


@pytest.fixture
def web(tmp_path, repository, monkeypatch):
    (tmp_path / "w.bin").write_bytes(os.urandom(SIZE))
    with publishing(tmp_path) as server:
        server.publish(URL, tmp_path / "w.bin")
        server.publish_repository(INSTRUCT_PIX2PIX.repository, repository)
        server.environment["MVEDIT_HOME"] = str(tmp_path / "home")
        for name in ("HTTPS_PROXY", "REQUESTS_CA_BUNDLE"):
            monkeypatch.setenv(name, server.environment[name])
        yield server


@pytest.fixture
def host(host, tmp_path):
    return replace(host, weight_folders=(tmp_path / "home/models",))


def start(web, *words):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*map(str, words)], env=web.environment, **pipes)


def python(web, program):
    printed, errors = start(web, sys.executable, "-c", program).communicate()
    return printed.strip() or errors


def command(web, *words):
    return start(web, Path(sys.executable).with_name("mvedit"), *words)


def shown(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("[!.]*") if p.is_file())


def is_whole(path, tmp_path):
    return sha256_of(path) == sha256_of(tmp_path / "w.bin")


def test_a_hub_model_comes_in_half_precision_and_is_checked(web, tmp_path):
    web.environment["HF_TOKEN"] = "hf_secret"
    assert python(web, LOAD) == "8"
    files = shown(folder := tmp_path / "home/models/instruct-pix2pix")
    assert [name for name in files if not name.endswith((".json", ".txt"))] == [
        "text_encoder/model.fp16.safetensors",
        "unet/diffusion_pytorch_model.fp16.safetensors",
        "vae/diffusion_pytorch_model.fp16.safetensors",
    ]
    assert "Bearer hf_secret" in web.tokens["huggingface.co"]
    assert web.tokens[CDN] == {None}

    damaged = folder / "unet/diffusion_pytorch_model.fp16.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"!")
    web.hangs = True  # what is there needs no network
    assert f"{damaged} is damaged. Delete it" in python(web, LOAD)
    damaged.unlink()
    web.hangs, web.sent = False, {}
    assert python(web, LOAD) == "8"
    assert list(web.sent) == [damaged.name]


@pytest.mark.parametrize("cache", ["ours", "the user's"])
def test_what_the_hubs_client_has_downloaded_with_xet_is_used(web, tmp_path, cache):
    """As 0.2.0 or another program left it."""
    folder = str(tmp_path / "home/models") if cache == "ours" else None
    program = f"""
from huggingface_hub import snapshot_download
print(snapshot_download("timbrooks/instruct-pix2pix", cache_dir={folder!r}))
"""
    unet = Path(python(web, program)) / "unet/diffusion_pytorch_model.safetensors"
    assert unet.resolve().name != sha256_of(unet)  # which 0.2.0 took for damage
    web.hangs = True
    assert python(web, LOAD) == "8"


def test_a_killed_download_goes_on_where_it_stopped(web, host, tmp_path):
    web.stall, folder = 4 * 10**6, host.weight_folders[0]
    process = start(web, sys.executable, "-c", FETCH)
    while sum(path.stat().st_size for path in folder.glob(".*.part")) < 3.5e6:
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.communicate()
    assert shown(folder) == []

    class Bar(Progress):
        def update(self, stage, done, total):
            seen.append((done, total))

    web.stall, web.pause, web.sent, seen = None, 0.02, {}, []
    path = WeightsFile("w.bin", URL).fetch(replace(host, progress=Bar()))
    assert is_whole(path, tmp_path)
    assert web.sent["w.bin"] < SIZE / 2
    assert [done for done, _ in dict.fromkeys(seen)][-3:] == [4, 5, 7]
    assert not list(folder.glob(".*.part"))


def test_a_connection_that_keeps_breaking_is_resumed(web, host, tmp_path):
    web.cut = 2 * 10**6
    assert is_whole(WeightsFile("w.bin", URL).fetch(host), tmp_path)


@pytest.mark.parametrize("change", ["the file is new", "the server cannot resume"])
def test_a_draft_that_cannot_be_continued_is_not_joined_to(web, host, tmp_path, change):
    web.stall = 10**6
    with (
        patch.object(download, "PATIENCE", 0.6),
        patch.object(web, "resumes", False),
        pytest.raises(MVEditError, match="run the job again to resume"),
    ):
        WeightsFile("w.bin", URL).fetch(host)
    web.stall, web.resumes = None, change == "the file is new"
    if web.resumes:
        (tmp_path / "w.bin").write_bytes(os.urandom(SIZE))
        web.publish(URL, tmp_path / "w.bin")
    assert is_whole(WeightsFile("w.bin", URL).fetch(host), tmp_path)


def test_two_processes_share_one_download(web, tmp_path):
    web.pause = 0.04
    both = [start(web, sys.executable, "-c", FETCH) for _ in range(2)]
    for printed, errors in (process.communicate() for process in both):
        assert is_whole(Path(printed.strip()), tmp_path), errors
    assert web.sent["w.bin"] < 1.2 * SIZE


@pytest.mark.parametrize(
    ("url", "sha256", "reason"),
    [(f"{URL}.gone", None, "404"), (URL, "0" * 64, "does not have the published hash")],
)
def test_a_failed_download_names_the_reason_the_address_and_the_place(
    web, host, url, sha256, reason
):
    with pytest.raises(MVEditError, match=reason) as caught:
        WeightsFile("w.bin", url, sha256).fetch(host)
    assert f"Get it from {url} and save it as {host.weight_folders[0] / 'w.bin'}" in str(
        caught.value
    )
    assert shown(host.weight_folders[0]) == []


def test_a_stalled_download_can_be_cancelled(web, host):
    class Cancel(Progress):
        def poll(self):
            if web.sent.get("w.bin", 0) > 2 * web.stall:  # the look at the file, and the download
                raise KeyboardInterrupt

    web.stall = 10**5
    with pytest.raises(KeyboardInterrupt):
        WeightsFile("w.bin", URL).fetch(replace(host, progress=Cancel()))


def test_a_full_disk_is_refused_before_the_download(web, host):
    usage = download.shutil.disk_usage(".")._replace(free=SIZE - 1)
    with (
        patch.object(download.shutil, "disk_usage", lambda _: usage),
        pytest.raises(MVEditError, match="Free some space"),
    ):
        WeightsFile("w.bin", URL).fetch(host)


def test_weights_download_into_the_first_folder_and_are_found_in_any(web, host, tmp_path):
    weights = WeightsFile("w.bin", URL, sha256_of(tmp_path / "w.bin"))
    path = weights.fetch(host)
    later = replace(host, weight_folders=(tmp_path / "other", *host.weight_folders))
    assert replace(weights, url=f"{URL}.gone").fetch(later) == path
    path.write_bytes(bytes(SIZE))
    with pytest.raises(MVEditError, match="is damaged"):
        weights.fetch(host)


def test_a_network_that_hangs_gives_one_message_for_all_files_before_any_work(web, tmp_path):
    """The source is no video at all, so any work on it would have been refused first."""
    (tmp_path / "walk.mp4").write_text("none")
    web.hangs, asked = True, []
    with patch.object(web, "verify_request", lambda *_: not asked.append(time.monotonic())):
        words = ("edit", tmp_path / "walk.mp4", "--prompt", "snow", "--guidance", "paper")
        message = command(web, *words, "--out", tmp_path / "out").communicate()[1]
    assert time.monotonic() - asked[0] < 15
    for weights in (INSTRUCT_PIX2PIX, ROMA["outdoor"], DINOV2_LARGE, VGG16):
        assert f"Get it from {weights.url} and save it as" in message
    assert (message.count("Error:"), message.count("--matcher depth")) == (1, 1)


def test_nothing_downloads_while_one_file_cannot_be_had(web, captures, tmp_path):
    words = ("edit", captures / "garden", "--prompt", "snow", "--out", tmp_path / "out")
    message = command(web, *words).communicate()[1]
    assert "roma_outdoor.pth (the server answered 404" in message
    assert ("instruct-pix2pix" in message, web.sent) == (False, {})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "The prompt is empty"),
        (("--model", "practice", "--prompt", "add a dragon"), 'does not know "add a dragon"'),
        (("--model", "pix2pix-turbo"), "Describe the result"),
        (("--model", "models/mine.safetensors", "--prompt", "snow"), "was not found"),
        (("--anchors", "no such folder"), "no such folder does not exist"),
    ],
)
def test_a_mistake_is_refused_before_the_source_is_read(web, tmp_path, words, message):
    (tmp_path / "walk.mp4").write_text("none")
    process = command(web, "edit", tmp_path / "walk.mp4", *words, "--out", tmp_path / "out")
    assert message in process.communicate()[1]
    assert not web.tokens


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_weights_runs_no_code(host, garden, repository, tmp_path):
    for name in (ROMA["indoor"].name, DINOV2_LARGE.name, "model.ckpt"):
        torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / name)
    (tmp_path / INSTRUCT_PIX2PIX.name).symlink_to(repository)
    host = replace(host, weight_folders=(tmp_path,))
    with pytest.raises(MVEditError, match="is damaged"):
        RoMaMatcher(host, "indoor").match(garden[0], garden[1])
    with pytest.raises(MVEditError, match="Could not load"):
        load_sampler(str(tmp_path / "model.ckpt"), "snow", host)
    assert not (tmp_path / "ran").exists()


def test_damaged_weights_are_named(host, tmp_path):
    (tmp_path / VGG16.name).write_text("<html>Sign in</html>")
    with pytest.raises(MVEditError, match=r"vgg16.* is damaged. Delete it"):
        Perceptual(replace(host, weight_folders=(tmp_path,)))


@pytest.mark.parametrize("fault", [KeyError("ours"), RuntimeError("ours")])
def test_a_fault_of_ours_is_not_blamed_on_the_file(shared_host, fault):
    load = torch.nn.Module.load_state_dict

    def failing(module, state, **options):
        if type(module).__name__ == "vgg16":
            raise fault
        return load(module, state, **options)

    with (
        patch.object(torch.nn.Module, "load_state_dict", failing),
        pytest.raises(type(fault), match="ours"),
    ):
        Perceptual(shared_host)


@pytest.mark.slow
def test_the_default_job_runs_on_a_real_capture_from_an_empty_cache(
    web, data, random_roma, tmp_path
):
    """The default model and matcher. Only sizes, views and steps are lowered."""
    web.publish(ROMA["outdoor"].url, random_roma[1] / ROMA["indoor"].name)
    web.publish(DINOV2_LARGE.url, random_roma[1] / DINOV2_LARGE.name)
    program = f"""
from mvedit_core import cli
from mvedit_core.matching import roma
roma.SIZES = {ROMA_SIZES}
cli.main()
"""
    lowered = ("--size", 64, "--max-views", 3, "--steps", 3, "--base-steps", 200, "--epochs", 2)
    words = (
        "edit",
        data / "bear",
        "--prompt",
        "make it snowy",
        "--out",
        tmp_path / "out",
        *lowered,
    )
    printed, errors = start(web, sys.executable, "-c", program, *words).communicate()
    assert printed, errors[-3000:]
    settings = json.loads(printed)["settings"]
    assert (settings["model"], settings["matcher"]) == ("timbrooks/instruct-pix2pix", "roma")
    assert "Downloading models (MB): 100%" in errors
    assert len(read_splat(tmp_path / "out/splat.ply")) > 1000


def test_comfyui_refuses_at_once_what_it_could_not_download(web, captures, pair, tmp_path):
    """Train Splat comes first in the graph, and would take minutes."""
    graph = example("pix2pix_turbo_with_a_mask")
    graph["1"]["inputs"]["capture"], web.hangs = "pair", True
    with serve(
        tmp_path / "comfyui", captures, options=["--cpu"], environment=web.environment
    ) as server:
        began, message = time.monotonic(), server.refusal_of(graph)
        assert time.monotonic() - began < 15
    for name in ("roma_outdoor.pth", "dinov2_vitl14_pretrain.pth", "sd-turbo", "edge_to_image"):
        assert f"- {name}" in message
    assert "Match Views (Depth)" in message
