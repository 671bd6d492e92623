"""ComfyUI as the library's host."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import comfy.model_management as memory
import comfy.utils
import folder_paths
import torch
from comfy.model_patcher import ModelPatcher
from comfy_execution.utils import get_executing_context
from server import PromptServer
from torch import Tensor, nn

from ..mvedit_core.host import Host
from ..mvedit_core.images import to_pil
from ..mvedit_core.progress import Progress
from ..mvedit_core.store import Store
from .folders import MODELS

_PREVIEW_SIZE = 512


class ComfyProgress(Progress):
    """The running node's bar and live preview. Every call answers Cancel."""

    def __init__(self) -> None:
        self._bar: comfy.utils.ProgressBar | None = None

    def update(self, stage: str, done: int, total: int) -> None:
        self.poll()
        if self._bar is None or done < self._bar.current:  # a bar never reports going backward
            self._bar = comfy.utils.ProgressBar(total)
        if total:
            self._bar.update_absolute(done, total)

    def preview(self, image: Tensor) -> None:  # [3, H, W]
        if self._bar:
            preview = ("JPEG", to_pil(image), _PREVIEW_SIZE)
            self._bar.update_absolute(self._bar.current, preview=preview)

    def say(self, text: str) -> None:
        super().say(text)
        if running := get_executing_context():
            server = PromptServer.instance
            server.send_progress_text(text, running.node_id, server.client_id)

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


@contextmanager
def _loaded(module: nn.Module, working_bytes: int) -> Iterator[None]:
    patcher = managed(module)
    memory.load_models_gpu([patcher], working_bytes, force_full_load=True)
    try:
        yield
    finally:
        memory.unload_model_and_clones(patcher)


def comfy_host() -> Host:
    return Host(
        memory.get_torch_device(),
        ComfyProgress(),
        _store(),
        tuple(map(Path, folder_paths.get_folder_paths(MODELS))),
        Path(folder_paths.get_temp_directory()),
        _reserve,
        _loaded,
    )
