"""ComfyUI as the library's host."""

from functools import cache
from pathlib import Path

import comfy.model_management as memory
import comfy.utils
import folder_paths
from torch import Tensor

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

    def poll(self) -> None:
        memory.throw_exception_if_processing_interrupted()


@cache
def _store() -> Store:
    return Store(Path(folder_paths.get_system_user_directory("cache")) / "mvedit")


def comfy_host() -> Host:
    device = memory.get_torch_device()
    return Host(
        device,
        ComfyProgress(),
        _store(),
        tuple(map(Path, folder_paths.get_folder_paths(MODELS))),
        Path(folder_paths.get_temp_directory()),
        reserve=lambda size: memory.free_memory(size, device),
    )
