"""The cache, and whole writes."""

import gc
import threading
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import twin

from mvedit_core.errors import MVEditError
from mvedit_core.runtime import cache, digests
from mvedit_core.runtime.cache import Store
from mvedit_core.runtime.files import require_unused, staged
from mvedit_core.runtime.memory_cache import MemoryCache
from mvedit_core.runtime.scratch import Scratch


def entry(value):
    return lambda: {"x": torch.full((250,), float(value))}


def test_a_damaged_entry_is_rebuilt(tmp_path):
    store = Store(tmp_path)
    store.get("a", entry(1))
    assert store.get("a", entry(2))["x"][0] == 1
    store.flush()
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:200])
    assert store.get("a", entry(3))["x"][0] == 3
    store.flush()
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert store.get("a", entry(4))["x"][-1] == 4
    store.flush()
    path.write_bytes(bytes(4))
    assert store.get("a", entry(5))["x"][-1] == 5


def test_the_cache_keeps_to_its_budget_and_to_what_is_in_use(tmp_path):
    store = Store(tmp_path, budget=30_000)
    for number in range(100):
        store.get(str(number), entry(number))
        assert store.get("0", entry(-1))["x"][0] == 0
        store.flush()
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= store.budget


def test_a_job_does_not_wait_for_the_disk_but_hears_of_its_errors(tmp_path):
    def slow_and_full(*_):
        assert may_write.wait(30)
        raise MVEditError("The disk is full.")

    store, may_write = Store(tmp_path), threading.Event()
    with patch.object(cache, "write_entry", slow_and_full):
        store.get("a", entry(1))["x"].zero_()
        assert store.get("a", entry(2))["x"][0] == 1
        may_write.set()
        with pytest.raises(MVEditError, match="full"):
            store.flush()
    assert store.find("a") is None


def test_scratch_values_go_to_disk_only_when_memory_is_short(tmp_path):
    memory = MemoryCache(torch.device("cpu"), budget=3000)
    scratch = Scratch(tmp_path, memory)
    readers = [scratch.keep(entry(number)()) for number in range(3)]
    assert not any(scratch.folder.iterdir())
    readers += [scratch.keep(entry(number)()) for number in range(3, 10)]
    assert len(list(scratch.folder.iterdir())) == 7
    for _ in range(2):
        assert [int(read()["x"][0]) for read in readers] == list(range(10))
        assert memory.size == 3000
    assert memory.shrink_to(0) == 3000
    assert readers[9]()["x"][0] == 9


def test_scratch_values_last_as_long_as_their_readers(tmp_path):
    memory = MemoryCache(torch.device("cpu"), budget=3000)
    read = Scratch(tmp_path, memory).keep(entry(4)())
    gc.collect()
    assert read()["x"][0] == 4
    del read
    gc.collect()
    memory.shrink_to(memory.budget)
    assert (memory.size, list(tmp_path.iterdir())) == (0, [])


def test_a_splat_is_hashed_again_only_after_a_change():
    splat = twin.random_gaussians(50)
    key = splat.key
    with patch.object(digests, "digest", side_effect=AssertionError):
        assert splat.to("cpu").key == key
    splat.sh_dc[7, 1] += 1e-3
    assert splat.key != key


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


def test_a_digest_goes_by_values_and_not_by_how_they_lie_in_memory():
    table = torch.arange(12.0).view(3, 4)
    for part in (table.T, table[:1, 2], table[1, 2], table[:0, 1], table[:, :1].expand(3, 2)):
        assert digests.digest(part) == digests.digest(torch.tensor(part.tolist()))
    assert len({digests.digest(x) for x in (table, table.T, table.flatten(), table.half())}) == 4
