"""ComfyUI as the library's host."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import comfy.model_management as memory
import comfy.utils
import folder_paths
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn

from ...mvedit_core.host import Host, Load
from ...mvedit_core.imaging.operations import to_pil
from ...mvedit_core.runtime.cache import Store
from ...mvedit_core.runtime.progress import Progress
from ..support.status import send_status
from .memory import manage_cache

MODELS = "mvedit"  # a folder in ComfyUI's models, and a key of extra_model_paths.yaml
_PREVIEW_SIZE = 512
_STAGE_INTERVAL = 0.25  # seconds between two reports on one stage


class ComfyProgress(Progress):
    """The running node's bar, stage name and live preview. Every call answers Cancel."""

    def __init__(self, previews: bool) -> None:
        self._previews = previews
        self._bar: comfy.utils.ProgressBar | None = None
        self._stage, self._reported = "", 0.0

    def update(self, stage: str, done: int, total: int) -> None:
        self.poll()
        if self._bar is None or done < self._bar.current:  # a bar never reports going backward
            self._bar = comfy.utils.ProgressBar(total)
        if not total:
            return
        self._bar.update_absolute(done, total)
        if stage != self._stage or time.monotonic() > self._reported + _STAGE_INTERVAL:
            self._stage, self._reported = stage, time.monotonic()
            send_status("stage", f"{stage}: {done:,} of {total:,}")

    def preview(self, image: Tensor) -> None:  # [3, H, W]
        if self._bar and self._previews:
            preview = ("JPEG", to_pil(image), _PREVIEW_SIZE)
            self._bar.update_absolute(self._bar.current, preview=preview)

    def say(self, text: str) -> None:
        super().say(text)
        send_status("notice", text)

    def forecast(self, text: str) -> None:
        super().say(text)
        send_status("forecast", text)

    def poll(self) -> None:
        memory.throw_exception_if_processing_interrupted()


@cache
def _store() -> Store:
    return Store(Path(folder_paths.get_system_user_directory("cache")) / "mvedit")


@torch.inference_mode()  # as ComfyUI's models were made
def _reserve(size: int) -> None:
    memory.free_memory(size, memory.get_torch_device())


def managed(module: nn.Module) -> ModelPatcher:
    return ModelPatcher(module, memory.get_torch_device(), memory.unet_offload_device())


@torch.inference_mode()
def load_model(patcher: ModelPatcher, working_bytes: int, whole: bool = True) -> None:
    memory.load_models_gpu([patcher], working_bytes, force_full_load=whole)


@contextmanager
def _manage(module: nn.Module, working_bytes: int) -> Iterator[Load]:
    patcher = managed(module)
    try:
        yield lambda: load_model(patcher, working_bytes)
    finally:
        memory.unload_model_and_clones(patcher)


def comfy_host(previews: bool = True) -> Host:
    """A node that shows images asks for no `previews`: the page keeps the last one on top."""
    host = Host(
        memory.get_torch_device(),
        ComfyProgress(previews),
        _store(),
        tuple(map(Path, folder_paths.get_folder_paths(MODELS))),
        Path(folder_paths.get_temp_directory()),
        _reserve,
        _manage,
    )
    manage_cache(host.memory)
    return host
