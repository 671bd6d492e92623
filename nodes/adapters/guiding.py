"""Guidance, as a wrapper around the prediction of a ComfyUI model."""

from typing import Any

from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ...mvedit_core.guidance.sampling import Guide
from .autograd import OwnCopies, with_plain_attention


def install(model: Any, guide: Guide, batched: bool) -> None:
    """On a clone of our own. Unless `batched`, the model's conditions run one by one."""

    def wrapper(executor: Any, x: Tensor, sigmas: Tensor, options: Any, *more: Any) -> Tensor:
        def denoiser(x: Tensor, sigma: float) -> Tensor:
            levels = x.new_full((len(x),), sigma)
            if not x.requires_grad:
                return executor(x, levels, options, *more)
            with OwnCopies():
                return executor(x, levels, with_plain_attention(options), *more)

        return guide(denoiser)(x, float(sigmas[0]))

    def split(executor: Any, inner: Any, conds: list[Any], *more: Any) -> list[Tensor]:
        batches = [conds] if batched else [[cond] for cond in conds]
        return [result for batch in batches for result in executor(inner, batch, *more)]

    for kind, ours in (
        (WrappersMP.PREDICT_NOISE, wrapper),
        (WrappersMP.CALC_COND_BATCH, split),
    ):
        model.remove_wrappers_with_key(kind, "mvedit")
        model.add_wrapper_with_key(kind, "mvedit", ours)
