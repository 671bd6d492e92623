"""The library's memory cache, as something that ComfyUI's memory manager can unload."""

from functools import cache
from typing import Any

import comfy.model_management as management
import torch
from comfy.model_patcher import ModelPatcher

from ...mvedit_core.runtime.memory_cache import MemoryCache


class MVEditViews(torch.nn.Module):
    """ComfyUI's log names a model by its class."""


class _CachePatcher(ModelPatcher):
    def __init__(self, memory: MemoryCache) -> None:
        super().__init__(MVEditViews(), memory.device, management.unet_offload_device())
        self.memory = memory

    def model_size(self) -> int:
        return self.memory.size

    loaded_size = model_size

    def partially_load(self, *arguments: Any, **named: Any) -> int:
        return 0  # entries come back when they are read

    def partially_unload(
        self, device_to: Any, memory_to_free: float = 0, *_: Any, **__: Any
    ) -> int:
        return self.memory.shrink_to(self.memory.size - int(memory_to_free))

    def detach(self, unpatch_all: bool = True) -> Any:
        self.memory.shrink_to(0)
        return self.model

    def enlist(self) -> None:
        """`load_models_gpu` would unload other models, which a node may be about to use."""
        if not any(loaded.model is self for loaded in management.current_loaded_models):
            (loaded := management.LoadedModel(self)).model_load()
            management.current_loaded_models.append(loaded)


@cache
def manage_cache(memory: MemoryCache) -> None:
    memory.on_growth = _CachePatcher(memory).enlist
