"""Matching with RoMa (Edstedt et al. 2024), through romatch's encoder and decoder."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Literal, TypeVar

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..capture.views import View
from ..host import Host, Load
from ..imaging.operations import from_pil, imagenet_normalised, resize, to_bytes, to_pil
from ..imaging.placement import Size, size_of
from ..runtime.cache import Tensors
from ..runtime.digests import digest
from ..runtime.files import stamp
from ..runtime.libraries import import_library, opencv
from ..runtime.memory import Retries, batch_size
from ..runtime.models import DINOV2_LARGE, ROMA
from ..runtime.needs import Needs
from ..runtime.progress import PollingEveryOperation, polling
from ..runtime.weights import fetch_all, read_checkpoint
from .geometry import Geometry
from .matcher import Matcher
from .sky import with_sky_where_unmatched
from .warp import MIN_CONFIDENCE, Match, thresholded

T = TypeVar("T")
Scene = Literal["outdoor", "indoor"]
_TRAINED_SIZE = 560
SIZES = (_TRAINED_SIZE, 864)  # of the coarse pass, a multiple of 14; then of the fine pass
_WORKING_BYTES = 6 * 2**30
GROUP = 16  # pairs that share one pass over their neighbour
_BYTES_A_MATCH, _LARGEST_BATCH = 3 * 2**30, 4


def roma_needs(scene: Scene) -> Needs:
    return Needs(("romatch", "loguru", "cv2"), (ROMA[scene], DINOV2_LARGE))


def squared(image: Tensor, size: int) -> Tensor:  # [3, H, W] -> [3, size, size]
    """Resized by Pillow, as romatch does. On a GPU, torch gives the same to within rounding."""
    if image.is_cpu:
        return from_pil(to_pil(image).resize((size, size), Image.Resampling.BICUBIC))
    for shape in ((image.shape[1], size), (size, size)):
        image = F.interpolate(image[None], shape, mode="bicubic", antialias=True)[0]
        image = to_bytes(image) / 255
    return image


class RoMaMatcher(Matcher):
    """DINOv2 sees each view once, and the model loads only if the cache lacks something."""

    sees_pictures = True

    def __init__(
        self,
        host: Host,
        scene: Scene = "outdoor",
        threshold: float = MIN_CONFIDENCE,
        geometry: Geometry | None = None,
    ) -> None:
        self.geometry = geometry
        self.host, self.scene, self.threshold, self.sizes = host, scene, threshold, SIZES
        stamps = [stamp(path) for path in fetch_all(roma_needs(scene).weights, host)]
        self._managed = ExitStack()
        self._encoder_key = digest("dinov2", stamps[1], self.sizes[0])
        self.key = digest("roma", stamps, threshold, self.sizes)

    def overlap(self, a: View, b: View) -> float:
        return self._run(lambda _: self._overlap(a, b))

    def match(self, a: View, b: View) -> Match:
        return next(self.match_all([a], b))

    def match_all(self, views: list[View], b: View) -> Iterator[Match]:
        for at in range(0, len(views), GROUP):
            group = views[at : at + GROUP]
            for a, match in zip(group, self.own_matches(group, b), strict=True):
                yield with_sky_where_unmatched(match, a, b)

    def own_matches(self, views: list[View], b: View) -> list[Match]:
        """RoMa's alone, with nothing added for the sky."""
        return self._run(lambda batch: self._matches(views, b, batch))

    def _run(self, work: Callable[[int], T]) -> T:
        """`work` is told how many pairs it may take at once."""

        def attempt(most: int) -> T:
            with torch.inference_mode():
                self._load()
                return work(batch_size(self.host, _BYTES_A_MATCH, 1, most))

        advice = f"It needs about {_WORKING_BYTES >> 30} GB. Use the depth matcher."
        return Retries(self.host, (_LARGEST_BATCH, 1), "matching with RoMa", advice)(attempt)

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
        return self._finish(coarse, coarse, [size_of(coarse["flow"][0])])[0].overlap

    def _matches(self, views: list[View], b: View, batch: int) -> list[Match]:
        """A view's features are over a quarter of a match's cost, so b's serve for all."""
        (small, large), decoder = self.sizes, self.model.decoder
        groups = [views[at : at + batch] for at in range(0, len(views), batch)]

        def pyramid(views: list[View], size: int) -> dict[int, Tensor]:  # [B, C, h, w] by stride
            found = self.model.encoder.cnn(torch.cat([self._input(view, size) for view in views]))
            if size == small:
                found[16] = torch.cat([self._dinov2(view) for view in views])
            return found

        def decoded(group: list[View], size: int, **start: Any) -> dict[int, Tensors]:
            theirs = {stride: x.expand(len(group), -1, -1, -1) for stride, x in shared.items()}
            return decoder(pyramid(group, size), theirs, scale_factor=size / _TRAINED_SIZE, **start)

        shared = pyramid([b], small)
        firsts = [decoded(group, small) for group in groups]
        shared, matches = pyramid([b], large), []
        for group, first in zip(groups, firsts, strict=True):
            second = decoded(group, large, upsample=True, **first[1])
            sizes = [(view.camera.width, view.camera.height) for view in group]
            matches += self._finish(first[16], second[1], sizes)
        return matches

    def release(self) -> None:
        super().release()
        self._managed.close()
        for name in ("model", "_load"):
            vars(self).pop(name, None)

    @cached_property
    def _load(self) -> Load:
        # DINOv2 sits in a plain list, where nothing that moves the model would find it.
        whole = torch.nn.ModuleList([self.model, *self.model.encoder.dinov2_vitl14])
        load = self._managed.enter_context(self.host.manage(whole, _WORKING_BYTES))
        self._managed.enter_context(polling(whole, self.host.progress))
        load()
        whole.to(self.host.device)
        return load

    @cached_property
    def model(self) -> Any:
        opencv(self.host)
        romatch = import_library("romatch", self.host)
        self.host.reserve(_WORKING_BYTES)
        with torch.random.fork_rng(devices=[]), PollingEveryOperation(self.host.progress):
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
        return imagenet_normalised(squared(view.pixels(), size))[None].to(self.host.device)

    def _dinov2(self, view: View) -> Tensor:  # [1, 1024, size / 14, size / 14]
        def build() -> Tensors:
            encoder, side = self.model.encoder, self.sizes[0] // 14
            image = self._input(view, self.sizes[0]).to(encoder.amp_dtype)
            tokens = encoder.dinov2_vitl14[0].forward_features(image)["x_norm_patchtokens"]
            return {"features": tokens.mT.unflatten(2, (side, side)).contiguous()}

        key = digest(self._encoder_key, view.key)
        entry = self.host.cached(key, build, self.host.saves_cheap_work)
        return entry["features"].to(self.host.device)

    def _finish(self, coarse: Tensors, fine: Tensors, sizes: list[Size]) -> list[Match]:
        """As romatch does, lower the certainty where the coarsest stage had its doubts."""
        doubt = F.interpolate(coarse["certainty"].float(), fine["flow"].shape[2:], mode="bilinear")
        certainty = (fine["certainty"] - 0.5 * doubt.clamp(max=0)).sigmoid()
        batch = torch.cat([fine["flow"], certainty], dim=1).float().to(self.host.pixel_device)
        resized = (resize(both, *size) for both, size in zip(batch, sizes, strict=True))
        return [thresholded(x[:2].movedim(0, -1), x[2], self.threshold) for x in resized]
