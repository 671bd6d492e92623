"""The library's sampler, on any MODEL, with conditioning that stock nodes made for each view."""

import uuid
from dataclasses import dataclass
from typing import Any

import comfy.sample
import torch
from comfy.samplers import KSAMPLER
from torch import Tensor

from ...mvedit_core.capture.views import View
from ...mvedit_core.errors import MVEditError
from ...mvedit_core.guidance.cropping import placement_for
from ...mvedit_core.guidance.sampling import Guide, Setup, first_step
from ...mvedit_core.imaging.locating import locate
from ...mvedit_core.imaging.placement import Placement, size_of
from .guiding import install
from .naming import key_of, patcher_key
from .vae import ComfyVAE

SIZE = 1024  # at which a small selection is handed out


def shown_part(view: View) -> Placement:
    return placement_for(view, SIZE)


@dataclass(frozen=True)
class StockSampler:
    """For one view. Unguided, it is the stock sampler."""

    model: Any  # a clone of our own
    vae: ComfyVAE
    sampler: Any
    sigmas: Tensor  # [steps + 1]
    cfg: float
    positive: Any
    negative: Any
    latent: dict[str, Any]
    size: int = SIZE

    @property
    def model_key(self) -> str | None:
        """The conditioning is in the editor's key for each view."""
        keys, sampler = (patcher_key(self.model), self.vae.key), self.sampler
        if None in keys or type(sampler) is not KSAMPLER:
            return None
        if "<" in (name := getattr(sampler.sampler_function, "__qualname__", "<partial>")):
            return None  # a local function, which may hold settings of its own
        return key_of(keys, name, sampler.extra_options, sampler.inpaint_options)

    def sigma_at(self, timestep: int) -> float:
        return self.model.get_model_object("model_sampling").percent_to_sigma(1 - timestep / 1000)

    def samples(self) -> Tensor:  # [1, C, ..., h, w]
        if len(samples := self.latent["samples"]) != 1:
            raise MVEditError(f"A view has {len(samples)} latents. Set their batch size to 1.")
        ratios = (self.latent.get(f"downscale_ratio_{kind}") for kind in ("spacial", "temporal"))
        return comfy.sample.fix_empty_latent_channels(self.model, samples, *ratios)

    def sample(
        self,
        images: Tensor,  # [1, 3, H, W]; the conditioning holds it already
        seeds: list[int],
        guide: Guide,
        start: Tensor | None = None,  # [1, C, ..., h, w]
        fraction: float = 0.0,
        batched: bool = True,
    ) -> Tensor:  # [1, C, ..., h, w]
        install(self.model, guide, batched)
        latent = self.samples() if start is None else self.vae.format.process_out(start)
        sigmas = self.sigmas[first_step(len(self.sigmas) - 1, fraction) :]
        with torch.random.fork_rng(devices=[]):  # ComfyUI seeds the global generator
            result = comfy.sample.sample_custom(
                self.model, comfy.sample.prepare_noise(latent, seeds[0]), self.cfg, self.sampler,
                sigmas, self.positive, self.negative, latent, self.latent.get("noise_mask"),
                disable_pbar=True, seed=seeds[0],
            )  # fmt: skip
        return self.vae.format.process_in(result.float())


class StockEditor:
    """Edits the views that it has a sampler for."""

    def __init__(self, samplers: dict[str, StockSampler]) -> None:
        self.samplers = samplers
        self._keys = {name: _key(sampler) for name, sampler in samplers.items()}

    def key(self, view: View) -> str | None:
        return self._keys.get(view.name)

    def setup(self, view: View) -> Setup:
        """Stock nodes may have resized or cropped the image. Its latent shows how."""
        sampler = self.samplers[view.name]
        samples, vae = sampler.samples(), sampler.vae
        scale = vae.vae.spacial_compression_decode()
        canvas = (scale * samples.shape[-1], scale * samples.shape[-2])
        sources = [samples, *sampler.positive[0][1].get("reference_latents", [])]
        placement = shown_part(view).refits(canvas)[0]
        if (source := next((latent for latent in sources if latent.any()), None)) is not None:
            seen = vae.picture(source).to(photo := view.pixels())
            found, likeness = locate(seen, photo, shown_part(view).refits(size_of(seen)))
            placement = Placement(found.box, canvas, found.picture) if likeness else placement
        return Setup(sampler, placement, may_shift=True)


def _key(sampler: StockSampler) -> str:
    """An object, such as a ControlNet, cannot be compared, so its edits are never reused."""
    parts = (sampler.sigmas, sampler.cfg, sampler.positive, sampler.negative, sampler.latent)
    return key_of(parts) or uuid.uuid4().hex
