"""Matching with RoMa (Edstedt et al. 2024), through romatch's encoder and decoder."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Literal, TypeVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..capture.views import View
from ..host import Host, Load
from ..imaging.operations import from_pil, imagenet_normalised, resize, to_pil
from ..runtime.cache import Tensors, digest
from ..runtime.files import stamp
from ..runtime.libraries import import_library, opencv
from ..runtime.memory import Retries
from ..runtime.models import DINOV2_LARGE, ROMA
from ..runtime.needs import Needs
from ..runtime.progress import Polling
from ..runtime.weights import fetch_all, read_checkpoint
from .sky import with_sky_where_unmatched
from .warp import MIN_CONFIDENCE, Match, thresholded

T = TypeVar("T")
Scene = Literal["outdoor", "indoor"]
_TRAINED_SIZE = 560
SIZES = (_TRAINED_SIZE, 864)  # of the coarse pass, a multiple of 14; then of the fine pass
_WORKING_BYTES = 6 * 2**30


def roma_needs(scene: Scene) -> Needs:
    return Needs(("romatch", "loguru", "cv2"), (ROMA[scene], DINOV2_LARGE))


class RoMaMatcher:
    """DINOv2 sees each view once, and the model loads only if the cache lacks something."""

    sees_pictures = True

    def __init__(
        self,
        host: Host,
        scene: Scene = "outdoor",
        threshold: float = MIN_CONFIDENCE,
    ) -> None:
        self.host, self.scene, self.threshold, self.sizes = host, scene, threshold, SIZES
        stamps = [stamp(path) for path in fetch_all(roma_needs(scene).weights, host)]
        self._managed = ExitStack()
        self._encoder_key = digest("dinov2", stamps[1], self.sizes[0])
        self.key = digest("roma", stamps, threshold, self.sizes)

    def overlap(self, a: View, b: View) -> float:
        return self._run(lambda: self._overlap(a, b))

    def match(self, a: View, b: View) -> Match:
        return with_sky_where_unmatched(self.own_match(a, b), a, b)

    def own_match(self, a: View, b: View) -> Match:
        return self._run(lambda: self._match(a, b))

    def _run(self, work: Callable[[], T]) -> T:
        def attempt(_: object) -> T:
            with torch.inference_mode(), Polling(self.host.progress):
                self._load()
                return work()

        advice = f"It needs about {_WORKING_BYTES >> 30} GB. Use the depth matcher."
        return Retries(self.host, (1, 1), "matching with RoMa", advice)(attempt)

    def _overlap(self, a: View, b: View) -> float:
        """From the decoder's coarsest stage alone, which needs no VGG features."""
        decoder = copy.copy(self.model.decoder)
        decoder.scales = ["16"]
        size = self.sizes[0]
        shapes = {
            s: torch.empty(1, 0, size // s, size // s, device=self.host.device) for s in (1, 8)
        }
        pyramids = [shapes | {16: self._dinov2(view)} for view in (a, b)]
        coarse = decoder(*pyramids, scale_factor=size / _TRAINED_SIZE)[16]
        return self._finish(coarse, coarse, coarse["flow"].shape[2:]).overlap

    def _match(self, a: View, b: View) -> Match:
        (small, large), model = self.sizes, self.model
        pyramids = [
            model.encoder.cnn(self._input(v, small)) | {16: self._dinov2(v)} for v in (a, b)
        ]
        first = model.decoder(*pyramids, scale_factor=small / _TRAINED_SIZE)
        pyramids = [model.encoder.cnn(self._input(view, large)) for view in (a, b)]
        second = model.decoder(
            *pyramids, upsample=True, scale_factor=large / _TRAINED_SIZE, **first[1]
        )
        return self._finish(first[16], second[1], (a.camera.height, a.camera.width))

    def release(self) -> None:
        self._managed.close()
        for name in ("model", "_load"):
            vars(self).pop(name, None)

    @cached_property
    def _load(self) -> Load:
        # DINOv2 sits in a plain list, where nothing that moves the model would find it.
        whole = torch.nn.ModuleList([self.model, *self.model.encoder.dinov2_vitl14])
        load = self._managed.enter_context(self.host.manage(whole, _WORKING_BYTES))
        load()
        whole.to(self.host.device)
        return load

    @cached_property
    def model(self) -> Any:
        opencv(self.host)
        romatch = import_library("romatch", self.host)
        self.host.reserve(_WORKING_BYTES)
        with torch.random.fork_rng(devices=[]):
            model = getattr(romatch, f"roma_{self.scene}")(
                self.host.device,
                weights=ROMA[self.scene].read(read_checkpoint, self.host),
                dinov2_weights=DINOV2_LARGE.read(read_checkpoint, self.host),
                coarse_res=self.sizes[0],
                upsample_res=self.sizes[1],
                amp_dtype=torch.float16 if self.host.device.type == "cuda" else torch.float32,
                symmetric=False,
                use_custom_corr=False,  # a compiled extra
            )
        model.eval()
        # In training mode this layer only inverts a matrix where it would call cholesky_solve,
        # which Apple's GPUs lack before torch 2.14.
        model.decoder.gps.train(self.host.device.type == "mps")
        return model

    def _input(self, view: View, size: int) -> Tensor:  # [1, 3, size, size]
        image = from_pil(to_pil(view.image()).resize((size, size), Image.Resampling.BICUBIC))
        return imagenet_normalised(image)[None].to(self.host.device)

    def _dinov2(self, view: View) -> Tensor:  # [1, 1024, size / 14, size / 14]
        def build() -> Tensors:
            encoder, side = self.model.encoder, self.sizes[0] // 14
            image = self._input(view, self.sizes[0]).to(encoder.amp_dtype)
            tokens = encoder.dinov2_vitl14[0].forward_features(image)["x_norm_patchtokens"]
            return {"features": tokens.mT.unflatten(2, (side, side)).contiguous()}

        entry = self.host.store.get(digest(self._encoder_key, view.key), build)
        return entry["features"].to(self.host.device)

    def _finish(self, coarse: Tensors, fine: Tensors, shape: tuple[int, int]) -> Match:
        """As romatch does, lower the certainty where the coarsest stage had its doubts."""
        doubt = F.interpolate(coarse["certainty"].float(), fine["flow"].shape[2:], mode="bilinear")
        certainty = (fine["certainty"] - 0.5 * doubt.clamp(max=0)).sigmoid()
        both = resize(torch.cat([fine["flow"][0], certainty[0]]).float().cpu(), shape[1], shape[0])
        return thresholded(both[:2].permute(1, 2, 0), both[2], self.threshold)
