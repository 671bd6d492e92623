"""The library on a second device: a pretend GPU, and a real one where there is one."""

import json
import shlex
from contextlib import nullcontext
from dataclasses import replace

import pytest
import romatch
import torch
from conftest import ROMA_SIZES, host_in
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pretend_gpu import CARD, MixedDevices, pretend_gpu
from small_ip2p import small_pipeline
from small_turbo import write_small_turbo
from typer.testing import CliRunner

from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.cli import app
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import box_blur, dilated, from_pil, psnr, resize
from mvedit_core.job import JobSettings, run_job
from mvedit_core.matching import roma
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.output import showcase
from mvedit_core.runtime.digests import digest
from mvedit_core.runtime.models import SAM, VGG16
from mvedit_core.splats.finetuning import FinetuneSettings

SMALL = "--splat {splat} --size 48 --max-views 4 --epochs 1"
EDIT = f"edit {{garden}} {SMALL}"
SNOW = '--prompt "make it snowy" --steps 2'
PRACTICE = f"{EDIT} {SNOW} --model practice --matcher depth"
COMMANDS = {
    "compared, at full size": f"{PRACTICE} --compare --full-size --geometry free",
    "paper": f"{PRACTICE} --guidance paper --patches 1 --schedule paper --max-views 2",
    "second round": f"{PRACTICE} --second-round --refine 1 --geometry grow",
    "masks": f"{PRACTICE} --masks {{masks}} --geometry frozen",
    "click": f"{PRACTICE} --click 50%,50% --max-views 2 --epochs 0",
    "new shapes": f"{PRACTICE} --reshape --matcher flow --epochs 0",
    "tries": f"{PRACTICE} --tries 2",
    "half precision": f"{EDIT} {SNOW} --model {{ip2p}} --matcher depth --refine 1 --epochs 0",
    "one step": f"{EDIT} --prompt jade --model pix2pix-turbo --matcher depth --seed-steps 1",
    "anchors": f"{EDIT} --anchors {{anchors}}",
    "paint": f"{EDIT} --anchors {{paint}}",
    "harmonize": f"harmonize {{garden}} --edited {{edits}} {SMALL} --prefer 1",
    "splat alone": f"edit {{splat}} {SNOW} --model practice --size 48 --max-views 4 --epochs 1",
    "few views": f"edit {{few}} {SNOW} --model practice --matcher flow --base-steps 20",
    "evaluate": "evaluate {garden} --edited {edits} --size 32 --steps 20 --no-features",
}


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    return pretend_gpu if request.param == "pretend" else nullcontext


@pytest.fixture(scope="module")
def files(captures, garden, shared_host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "models").mkdir()
    for weights in (VGG16, SAM):
        path = weights.fetch(shared_host)
        (folder / "models" / path.name).symlink_to(path)
    write_small_turbo(folder / "models")
    small_pipeline().save_pretrained(folder / "ip2p")
    write_transforms(garden.subset([0, 1, 2]), folder / "few", shared_host.progress)
    generator, square = torch.Generator().manual_seed(0), torch.zeros(1, 96, 128)
    square[:, 35:60, 50:80] = 1
    for view in garden:  # which share no detail with their photos
        drawn = resize(torch.rand(3, 24, 32, generator=generator), 128, 96)
        save_picture(view.image().lerp(drawn, 0.7), folder / "edits" / view.name)
        save_picture(square, folder / "masks" / view.name)
    first = garden[0]
    save_picture(first.image().flip(0), folder / "anchors" / first.name)
    save_picture(first.image().lerp(torch.ones(3, 1, 1), square), folder / "paint" / first.name)
    found = {path.name: path for path in folder.iterdir()}
    return found | {"garden": captures / "garden", "splat": captures / "garden.ply"}


@pytest.fixture
def command(files, tmp_path, monkeypatch):
    (tmp_path / "models").symlink_to(files["models"])
    monkeypatch.setenv("MVEDIT_HOME", str(tmp_path))
    monkeypatch.setattr(showcase, "tour", lambda cameras, frames: cameras[:2])

    def run(line):
        words = [word.format(**files) for word in shlex.split(line)]
        done = CliRunner().invoke(
            app, [*words, "--out", str(tmp_path / "out")], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


def test_the_pretend_gpu_refuses_what_a_real_one_does(gpu):
    with gpu():
        there, here = torch.ones(3, device=CARD), torch.ones(3)
        for mixed in (
            lambda: there + here,
            lambda: there.numpy(),
            lambda: here[there > 0],
            lambda: torch.rand(3, device=CARD, generator=torch.Generator()),
        ):
            with pytest.raises((MixedDevices, RuntimeError, TypeError)):
                mixed()
        assert (there[here > 0] * here.sum()).is_cuda


def test_the_pretend_gpu_counts_transfers_and_waits():
    with pretend_gpu() as counts:
        there = torch.ones(100).to(CARD, non_blocking=True)
        assert (there + 1).half().cpu().sum() == float(there.sum()) * 2
    assert [counts.total_of(kind) for kind in ("bytes up", "bytes down", "waits")] == [400, 200, 2]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_way_through_the_command_keeps_to_one_device(gpu, command, name):
    with gpu():
        report = command(COMMANDS[name])
    assert report["edited"]["strength"] > 0.05 if name == "evaluate" else report["device"] == "cuda"


@pytest.mark.parametrize("name", ["masks", "paint", "harmonize"])
def test_a_card_that_cannot_run_the_kernels_still_does_the_rest(command, name):
    with pretend_gpu(kernels_on_card=False):
        assert command(COMMANDS[name])["device"] == "cuda"


@pytest.mark.slow
def test_roma_on_the_card_matches_only_the_planned_pairs(
    gpu, command, files, random_roma, monkeypatch
):
    monkeypatch.setattr(roma, "SIZES", ROMA_SIZES)
    monkeypatch.setattr(roma.RoMaMatcher, "overlap", None)  # the splat says how views overlap
    if gpu is pretend_gpu:  # it has no autocast, and a CPU takes minutes in half precision
        make = romatch.roma_indoor
        single = {"amp_dtype": torch.float32}
        monkeypatch.setattr(romatch, "roma_indoor", lambda *a, **named: make(*a, **named | single))
    for path in random_roma[1].iterdir():
        (files["models"] / path.name).unlink(missing_ok=True)
        (files["models"] / path.name).symlink_to(path)
    with gpu():
        report = command(f"{PRACTICE} --matcher roma --scene indoor --max-views 3 --epochs 0")
    assert report["device"] == "cuda"


def test_the_job_stays_on_the_card_and_gives_what_the_cpu_does(captures, garden_splat, tmp_path):
    settings = JobSettings(
        prompt="make it snowy",
        model="practice",
        matcher="depth",
        sampler=SamplerSettings(steps=2),
        finetune=FinetuneSettings(epochs=0),
    )

    def job(name, size, **options):
        host = replace(host_in(tmp_path / name), **options)
        photos = load_views(read_capture(captures / "garden"), host, size).subset([*range(8)])
        run_job(photos, settings, tmp_path / name / "out", host, garden_splat)
        paths = sorted((tmp_path / name / "out/images").iterdir())
        return torch.stack([from_pil(Image.open(path)) for path in paths])

    expected, values, copied = job("cpu", 128, device=torch.device("cpu")), [], []
    for size in (96, 128):
        with pretend_gpu() as counts:
            values.append((found := job(f"card-{size}", size)).numel())
        copied.append(counts.total_of("bytes down"))
    assert psnr((found - expected) ** 2) > 45
    assert counts.total_of("waits") < 100 * len(found), counts.largest("waits")
    # Pixels come back only as bytes: for their files, for the cache and for the contact sheet.
    assert copied[1] - copied[0] < 8 * (values[1] - values[0]), counts.largest("bytes down")


def test_operations_that_have_a_form_for_the_gpu_give_the_same(gpu):
    image = torch.rand(2, 13, 9, generator=torch.Generator().manual_seed(0))
    for operation in (box_blur, dilated):
        for radius in (0, 1, 4, 20):
            with gpu():
                found = operation(image.to(CARD), radius).cpu()
            torch.testing.assert_close(found, operation(image, radius))


def test_romas_input_on_the_card_is_pillows(gpu, garden):
    image = garden[0].image()
    with gpu():
        found = roma.squared(image.to(CARD), 140).cpu()
    error = 255 * (found - roma.squared(image, 140)).abs()
    assert error.max() < 2.5
    assert error.mean() < 0.02


@given(st.integers(1, 70_000), st.data())
def test_a_digest_on_the_card_notices_any_bit_and_any_swap(length, data):
    values = torch.randint(256, (length,), generator=torch.Generator().manual_seed(0)).byte()
    changed, swapped = values.clone(), values.roll(4)
    changed[data.draw(st.integers(0, length - 1))] ^= 1 << data.draw(st.integers(0, 7))
    longer = torch.cat([values, values.new_zeros(1)])
    with pretend_gpu() as counts:
        keys = [digest(x.to(CARD)) for x in (values, values.clone(), changed, longer, swapped)]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 4 - values.equal(swapped)
    assert counts.total_of("bytes down") < 500


def test_a_card_that_does_not_repeat_itself_resumes_but_is_never_stale(
    gpu, captures, garden_splat, tmp_path
):
    def edit(noise, prompt="make it snowy", text_scale=7.5, nudge=0.0, gain=1.0):
        settings = SamplerSettings(steps=4, text_scale=text_scale)
        sampler, calls = load_sampler("practice", prompt, host, settings), []
        sampler.editor.denoiser.last.bias += nudge

        def rounded(module, inputs, denoised):
            calls.append(len(denoised))
            error = noise * torch.randn(denoised.shape).to(denoised)
            return denoised.lerp(inputs[0], error) * gain

        sampler.editor.denoiser.register_forward_hook(rounded)
        return edit_views(photos, matches, sampler, host).key, sum(calls) // (3 * 4)

    with gpu():
        host = host_in(tmp_path)
        photos = load_views(read_capture(captures / "garden"), host, 48).subset([0, 3, 6, 9])
        matches = match_by_depth(photos, garden_splat, host)
        first, views = edit(1e-3)
        assert views > 1
        assert edit(1e-3) == (first, 1)
        # A change that the key names may be as small as it likes. The gain is one that it does not.
        changes = (
            {"prompt": "make it autumn"},
            {"text_scale": 7.51},
            {"nudge": 1e-5},
            {"gain": 0.9},
        )
        for change in changes:
            key, again = edit(1e-3, **change)
            assert (key != first, again) == (True, views), change
