"""Digests of ComfyUI's models, from the files and the patches that they were made of."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from comfy.weight_adapter import WeightAdapterBase
from torch import Tensor, nn

from ...mvedit_core.runtime.digests import digest
from ...mvedit_core.runtime.files import stamp


def key_of(*values: object) -> str | None:
    """None if any part is an object that cannot be compared, such as a ControlNet or a function."""
    try:
        return digest(*(part for value in values for part in _parts(value)))
    except TypeError:
        return None


def patcher_key(patcher: Any) -> str | None:
    """None if its loader did not say where it came from, or if code was attached to it."""
    if (loading := getattr(patcher, "cached_patcher_init", None)) is None:
        return None
    paths = loading[1][0] if isinstance(loading[1][0], list) else [loading[1][0]]
    attached = (*patcher.wrappers.values(), *patcher.callbacks.values(), patcher.additional_models)
    of_others = [value for by_key in attached for key, value in by_key.items() if key != "mvedit"]
    return key_of(
        [stamp(Path(path)) for path in paths if Path(path).is_file()] or object(),
        loading[1][1:],
        of_others,
        (patcher.patches, patcher.object_patches, patcher.model_options, patcher.injections),
        (patcher.weight_wrapper_patches, patcher.hook_patches, patcher.model_dtype()),
    )


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, Tensor):
        yield value.cpu()
    elif isinstance(value, dict):
        yield from _parts(list(value.items()))
    elif isinstance(value, list | tuple):
        yield len(value)
        for each in value:
            yield from _parts(each)
    elif isinstance(value, WeightAdapterBase):  # a LoRA
        yield from _parts((value.name, value.weights))
    elif isinstance(value, nn.Module) and hasattr(value, "percent_to_sigma"):  # a schedule
        settings = {name: each for name, each in vars(value).items() if not name.startswith("_")}
        kinds = [kind.__name__ for kind in type(value).__mro__]
        yield from _parts((kinds, settings, value.state_dict()))
    elif isinstance(value, str | int | float | torch.dtype | torch.device | None):
        yield value
    else:
        raise TypeError(type(value))
