"""The cache, and whole writes."""

import gc
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from mvedit_core.errors import MVEditError
from mvedit_core.runtime.cache import Store
from mvedit_core.runtime.files import require_unused, staged
from mvedit_core.runtime.scratch import Scratch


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


def test_a_rename_waits_for_an_antivirus_to_let_go(tmp_path):
    refusals, replace = [PermissionError(13, "The file is in use")] * 3, Path.replace

    def locked(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    with patch.object(Path, "replace", locked), staged(tmp_path / "result") as draft:
        draft.write_text("whole")
    assert (tmp_path / "result").read_text() == "whole"


def test_a_place_that_cannot_take_the_result_is_refused_up_front(tmp_path):
    require_unused(tmp_path)
    (tmp_path / "file").touch()
    require_unused(tmp_path / "new/folder")
    with pytest.raises(MVEditError, match="not a writable folder"):
        require_unused(tmp_path / "file/out")
