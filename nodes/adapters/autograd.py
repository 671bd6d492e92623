"""Gradients through models that ComfyUI loaded for inference."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from comfy.ldm.modules.attention import attention_pytorch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

_LAYERS = {F.linear, F.conv2d, F.group_norm, F.layer_norm}
_IN_PLACE_OPERATORS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"}


class OwnCopies(TorchFunctionMode):
    """Gives autograd its own copy of each weight that meets a tensor with a gradient.

    ComfyUI's weights are inference tensors, which cannot be saved for a backward pass, and become
    so again whenever it moves them. With dynamic VRAM they are also buffers that it reuses.
    It copies an offloaded weight into such a buffer, which is allowed only in inference mode.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        def usable(tensor: Tensor) -> Tensor:
            borrowed = func in _LAYERS or tensor.is_inference() or isinstance(tensor, nn.Parameter)
            return tensor.detach().clone() if borrowed and not _carries_gradient(tensor) else tensor

        if any(map(_carries_gradient, tree_leaves((args, kwargs)))):
            args, kwargs = tree_map_only(Tensor, usable, (args, kwargs))
        elif _writes_in_place(func, kwargs or {}):
            with torch.inference_mode():
                return func(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def _writes_in_place(func: Callable[..., Any], kwargs: dict[str, Any]) -> bool:
    name = getattr(func, "__name__", "")
    is_method = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return is_method or name in _IN_PLACE_OPERATORS or kwargs.get("out") is not None


def _carries_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and not isinstance(value, nn.Parameter)


def with_plain_attention(model_options: dict[str, Any]) -> dict[str, Any]:
    """ComfyUI's faster kinds of attention have no backward pass, or a wrong one."""

    def attention(_: object, *args: Any, **kwargs: Any) -> Tensor:
        return attention_pytorch(*args, **kwargs)

    options = model_options["transformer_options"] | {"optimized_attention_override": attention}
    return model_options | {"transformer_options": options}
