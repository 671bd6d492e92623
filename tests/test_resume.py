"""A job that is killed, or that fills the disk, goes on and gives what an unbroken one does."""

import json
import multiprocessing
import os
import resource
import signal
from dataclasses import replace

import pytest
import torch
from conftest import host_in

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.errors import MVEditError
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.job import JobSettings, run_job
from mvedit_core.runtime.progress import Progress
from mvedit_core.splats.finetuning import FinetuneSettings, finetune_splat

SETTINGS = JobSettings(
    prompt="make it snowy",
    model="practice",
    matcher="depth",
    max_views=6,
    base_steps=420,
    finetune=FinetuneSettings(epochs=3, geometry="free"),
)
# The second stop in training falls between two rounds of densification.
STOPS = [
    ("Loading photos", 5),
    ("Training the splat", 50),
    ("Training the splat", 150),
    ("Measuring overlap", 4),
    ("Matching", 3),
    ("Editing", 2),
    ("Mapping colours", 4),
    ("Fine-tuning the splat", 8),
    ("Saving views", 3),
    ("Fly-through", 70),
]


class Stopper(Progress):
    """Notes where each stage began."""

    def __init__(self, folder, stop, how):
        self.folder, self.stop, self.how, self.starts = folder, stop, how, {}

    def update(self, stage, done, total):
        self.starts.setdefault(stage, done)
        if (stage, done) == self.stop:
            (self.folder / "starts.json").write_text(json.dumps(self.starts))
            self.how()


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))


def job(capture, folder, stop=None, how=kill):
    progress = Stopper(folder, stop, how)
    host = replace(host_in(folder), progress=progress, checkpoint_seconds=0 if stop else 5)
    try:
        run_job(load_views(read_capture(capture), host, 48), SETTINGS, folder / "out", host)
    except MVEditError as error:
        (folder / "error.txt").write_text(str(error))


def in_a_process(*arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["mvedit_core.job", "diffusers.schedulers.scheduling_euler_ancestral_discrete", "lpips"]
    )
    process = context.Process(target=job, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def results(folder):
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    return {p.relative_to(folder): p.read_bytes() for p in files if p.name != "report.json"}


@pytest.fixture(scope="module")
def unbroken(captures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert in_a_process(captures / "garden", folder) == 0
    assert len(results(folder)) == 20  # with six images, and their six weights
    return results(folder)


def assert_finishes_cleanly(captures, folder, unbroken):
    assert in_a_process(captures / "garden", folder) == 0
    assert results(folder) == unbroken
    assert not list(folder.glob("**/.mvedit-*")) + list(folder.glob("**/*checkpoint*"))


def test_a_job_killed_in_every_stage_equals_an_unbroken_one(captures, unbroken, tmp_path):
    starts = []
    for stop in STOPS:
        assert in_a_process(captures / "garden", tmp_path, stop) == -signal.SIGKILL, stop
        assert not (tmp_path / "out").exists()
        starts.append(json.loads((tmp_path / "starts.json").read_text()))
        for draft in tmp_path.glob("cache/.mvedit-*"):  # they are cleared once they are old
            os.utime(draft, (0, 0))
    assert [start.get("Training the splat") for start in starts[1:5]] == [0, 50, 150, None]
    assert (starts[7]["Mapping colours"], starts[8]["Fine-tuning the splat"]) == (4, 8)
    assert_finishes_cleanly(captures, tmp_path, unbroken)
    assert not list(tmp_path.glob("mvedit-scratch-*"))


def test_a_full_disk_is_a_message_and_the_job_goes_on(captures, unbroken, tmp_path):
    (tmp_path / "out").mkdir()
    for stop in (STOPS[1], STOPS[5], STOPS[8], ("Fly-through", 0)):
        assert in_a_process(captures / "garden", tmp_path, stop, fill_the_disk) == 0
        assert "Could not write" in (tmp_path / "error.txt").read_text()
        (tmp_path / "error.txt").unlink()
        assert not any((tmp_path / "out").iterdir())
    assert_finishes_cleanly(captures, tmp_path, unbroken)


def test_the_colour_solve_goes_on_too(garden, garden_splat, host, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    views, frozen = garden.subset([0, 4, 8]), FinetuneSettings(geometry="frozen")
    stopping = replace(host_in(tmp_path), checkpoint_seconds=0)
    for done in (2, 7):
        with pytest.raises(KeyboardInterrupt):
            finetune_splat(
                garden_splat,
                views,
                replace(stopping, progress=Stopper(tmp_path, ("Solving colours", done), interrupt)),
                frozen,
            )
    assert json.loads((tmp_path / "starts.json").read_text())["Solving colours"] == 2
    resumed, whole = (
        finetune_splat(garden_splat, views, each, frozen) for each in (stopping, host)
    )
    assert resumed.key == whole.key


def test_finished_views_are_reused_but_never_after_a_change(
    garden, garden_matches, tmp_path_factory
):
    def edit(
        host, views=garden, prompt="make it snowy", steps=3, consistency=1.0, seed=0, nudge=0.0
    ):
        sampler = load_sampler("practice", prompt, host, SamplerSettings(steps=steps))
        sampler.editor.denoiser.last.bias += nudge
        sample, calls = sampler.sample, []
        sampler.sample = lambda *args, **options: calls.extend(args[1]) or sample(*args, **options)
        settings = GuidanceSettings(consistency=consistency)
        return edit_views(views, garden_matches, sampler, host, settings, seed).key, len(calls)

    used = host_in(tmp_path_factory.mktemp("used"))
    original, calls = edit(used)
    assert (calls, edit(used)) == (len(garden), (original, 1))

    late = garden_matches.plan()[10].view
    items = list(garden)
    items[late] = items[late].with_image(torch.zeros(3, 96, 128), used.scratch())
    for change in (
        {"views": replace(garden, items=tuple(items))},
        {"prompt": "make it autumn"},
        {"steps": 4},
        {"consistency": 0.5},
        {"seed": 1},
        {"nudge": 1e-4},
    ):
        fresh = host_in(tmp_path_factory.mktemp("fresh"))
        assert original != edit(used, **change)[0] == edit(fresh, **change)[0], change
