"""Matching by features, then optical flow, checked both ways. It needs no weights and no splat."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..capture.camera import Camera
from ..capture.recovery.keypoints import FEWEST, Features, grey, sift
from ..capture.views import View
from ..host import Host
from ..imaging.operations import box_blur, normalised, pixel_centres, resize, sample
from ..imaging.placement import size_of
from ..runtime.libraries import opencv
from ..runtime.needs import Needs
from .matcher import Matcher
from .sky import with_sky_where_unmatched
from .warp import Match, thresholded

FLOW_NEEDS = Needs(("cv2",))
_FEATURE_SIDE, _OVERLAP_SIDE, _LARGEST_SIDE = 640, 96, 768
_PLANES = 4  # flow starts from so many homographies, and from one smooth warp
_OFF_THE_LINE = 0.004  # of the long side: how far a match may lie from its epipolar line
_ROUND_TRIP = 1.0  # pixels


class FlowMatcher(Matcher):
    """Flow alone loses large motions and turns. So it only corrects warps that features give."""

    key, sees_pictures = "flow", True

    def __init__(self, host: Host) -> None:
        self.host, self.cv2 = host, opencv(host)
        self._features = lru_cache(16)(self._find_features)
        self._pairs = lru_cache(2)(self._find_pairs)
        self._warp = lru_cache(2)(self._find_warp)

    def overlap(self, a: View, b: View) -> float:
        return self._match(a, b, _OVERLAP_SIDE, 0).overlap

    def match(self, a: View, b: View) -> Match:
        match = self._match(a, b, _LARGEST_SIDE, _PLANES, a.camera)
        return with_sky_where_unmatched(match.to(self.host.pixel_device), a, b)

    def _match(self, a: View, b: View, side: int, planes: int, full: Camera | None = None) -> Match:
        here, there = a.camera.capped(side), b.camera.capped(side)
        out, back = self._warp(a, b, side, planes), self._warp(b, a, side, planes)
        size, start = (
            torch.tensor([here.width, here.height]),
            pixel_centres(here.width, here.height),
        )
        miss = ((sample(back.movedim(-1, 0), out).movedim(0, -1) + 1) / 2 * size - start).norm(
            dim=-1
        )
        certainty = torch.exp(-((miss / _ROUND_TRIP) ** 2))
        if (lines := _fundamental(here, there)) is not None:
            ends = (out + 1) / 2 * torch.tensor([there.width, there.height])
            certainty *= _off_the_line(lines, start, ends) < max(1.5, _OFF_THE_LINE * max(size))
        both = torch.cat([out.movedim(-1, 0), certainty[None]])
        both = resize(both, full.width, full.height) if full else both
        return thresholded(both[:2].movedim(0, -1), both[2], 0.1)

    def _find_features(self, view: View) -> Features:
        """With normalised places."""

        def build() -> dict[str, Tensor]:
            large = view.camera.resized(3 * view.camera.width, 3 * view.camera.height).capped(
                _FEATURE_SIDE
            )
            found = sift(resize(view.image(), large.width, large.height), self.host)
            places = normalised(torch.from_numpy(found.places), large.width, large.height)
            return {"places": places, "descriptors": found.descriptors.half()}

        entry = self.host.store.get(f"sift-{view.key}", build)
        return Features(entry["places"].numpy(), entry["descriptors"].float())

    def _find_pairs(self, a: View, b: View) -> np.ndarray:  # [M, 4] normalised, in a and in b
        """The features that agree on one motion of the camera."""
        cameras = (a.camera, b.camera)
        lines = _fundamental(*cameras)
        ratio = 0.8 if lines is None else 0.87
        pairs = np.hstack(self._features(a).paired_with(self._features(b), ratio))
        pixels = (pairs + 1) / 2 * [side for c in cameras for side in (c.width, c.height)]
        most = _OFF_THE_LINE * max(b.camera.width, b.camera.height)
        if len(pairs) < FEWEST:
            return pairs[:0]
        if lines is not None:
            fits = (_off_the_line(lines, *torch.tensor(pixels).float().chunk(2, 1)) < most).numpy()
        else:
            found = self.cv2.findFundamentalMat(*np.hsplit(pixels, 2), self.cv2.FM_RANSAC, most)[1]
            fits = np.zeros(len(pairs), bool) if found is None else found[:, 0] > 0
        return _moving_together(np.unique(pairs[fits], axis=0))

    def _guesses(self, pairs: np.ndarray, grid: Tensor, planes: int) -> list[Tensor]:  # [H, W, 2]
        guesses = [_smooth_warp(torch.tensor(pairs).float(), grid)]
        while len(guesses) <= planes and len(pairs) >= 8:
            plane, fits = self.cv2.findHomography(*np.hsplit(pairs, 2), self.cv2.RANSAC, 0.012)
            if plane is None or fits.sum() < 6:
                break
            moved = torch.nn.functional.pad(grid, (0, 1), value=1.0) @ torch.tensor(plane).float().T
            guesses.append((moved[..., :2] / moved[..., 2:].clamp(min=1e-3)).clamp(-3, 3))
            pairs = pairs[fits[:, 0] == 0]
        return guesses

    def _find_warp(self, a: View, b: View, side: int, planes: int) -> Tensor:  # [H, W, 2]
        first, second = (
            resize(v.image(), (c := v.camera.capped(side)).width, c.height) for v in (a, b)
        )
        size = size_of(first)
        centres = pixel_centres(*size)
        if len(pairs := self._pairs(a, b)) < FEWEST or min(size) < 16:
            return torch.full_like(centres, 2)
        flow = self.cv2.DISOpticalFlow_create(self.cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        flow.setFinestScale(0)
        warps, costs = [], []
        for guess in self._guesses(pairs, normalised(centres, *size), planes):
            self.host.progress.poll()
            rest = torch.from_numpy(flow.calc(grey(first), grey(sample(second, guess)), None))
            grid = normalised(centres + rest, *size)
            warp = sample(guess.movedim(-1, 0), grid).movedim(0, -1).where(grid.abs() <= 1, 2)
            warps.append(warp)
            costs.append(_unlikeness(first, sample(second, warp)) + 0.02 * (warp.abs() > 1).any(-1))
        best = torch.stack(costs).min(0).indices
        return torch.stack(warps).gather(0, best[None, ..., None].expand(1, -1, -1, 2))[0]


def _unlikeness(a: Tensor, b: Tensor) -> Tensor:  # [3, H, W] twice -> [H, W]
    difference = a - b - (a - b).flatten(1).median(1).values[:, None, None]
    return box_blur(difference.abs().mean(0, keepdim=True).clamp(max=0.15), 3)[0]


def _fundamental(a: Camera, b: Camera) -> Tensor | None:  # [3, 3]
    """From a's pixels to their lines in b. None if the cameras are not known, or stand together."""
    pose = b.world_to_camera @ a.camera_to_world
    if not (a.is_known and b.is_known and np.linalg.norm(pose[:3, 3]) > 1e-9):
        return None
    essential = np.cross(np.eye(3), pose[:3, 3] / np.linalg.norm(pose[:3, 3])) @ pose[:3, :3]
    return torch.tensor(
        np.linalg.inv(b.intrinsics).T @ essential @ np.linalg.inv(a.intrinsics)
    ).float()


def _off_the_line(fundamental: Tensor, a: Tensor, b: Tensor) -> Tensor:  # [..., 2] twice -> [...]
    lines = a @ fundamental[:, :2].T + fundamental[:, 2]
    return ((lines[..., :2] * b).sum(-1) + lines[..., 2]).abs() / lines[..., :2].norm(dim=-1)


def _moving_together(pairs: np.ndarray) -> np.ndarray:  # [M, 4]
    """A wrong pair can still lie on its line, but then its neighbours in a are not those in b."""
    if len(pairs) < FEWEST:
        return pairs
    near = [
        torch.cdist(p, p).topk(9, largest=False).indices for p in torch.tensor(pairs).chunk(2, 1)
    ]
    return pairs[((near[0][..., None] == near[1][:, None]).sum((1, 2)) >= 5).numpy()]


def _smooth_warp(pairs: Tensor, grid: Tensor) -> Tensor:  # [M, 4], [H, W, 2] -> [H, W, 2]
    """Moving least squares: at each place, the affine map that fits the pairs nearby."""
    coarse = normalised(pixel_centres(24, 24), 24, 24).flatten(0, 1)
    weights = (torch.cdist(coarse, pairs[:, :2]) ** 2 + 0.01) ** -2
    terms = torch.nn.functional.pad(pairs[:, :2], (0, 1), value=1.0)
    weighted = (weights / weights.sum(1, keepdim=True))[..., None] * terms
    motion = pairs[:, 2:] - pairs[:, :2]
    maps = torch.linalg.solve(weighted.mT @ terms + 1e-5 * torch.eye(3), weighted.mT @ motion)
    moves = (coarse[:, None] @ maps[:, :2] + maps[:, 2:])[:, 0].T.unflatten(1, (24, 24))
    return grid + resize(moves, grid.shape[1], grid.shape[0]).movedim(0, -1)
