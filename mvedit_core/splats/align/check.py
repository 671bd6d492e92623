"""Making sure that a splat and a capture agree, and bringing the cameras to the splat if not."""

import logging

import numpy as np
import torch

from ...capture.views import Views
from ...errors import MVEditError
from ...host import Host
from ...runtime.cache import Tensors
from ...runtime.digests import digest
from ..gaussians import Gaussians
from .likeness import is_featureless, likeness, misplaced_share
from .registration import Registration

_MIN_LIKENESS = 0.3  # a heavy restyling still has 0.4, and a scene of like layout 0.2
_SURE = 0.6  # a mirrored splat can reach 0.5, by showing its ground from below
_MOST_MISPLACED = 0.15
# SPZ files and web viewers often hold a splat half a turn from its cameras.
_USUAL = [np.diag(signs) for signs in ([1.0, 1, 1, 1], [1.0, -1, -1, 1], [-1.0, -1, 1, 1])]


def find_transform(splat: Gaussians, views: Views, host: Host) -> np.ndarray | None:  # [4, 4]
    """The similarity from the capture's world to the splat's, or None if there seems to be none."""
    (photos := views.unedited or views).require_cameras()

    scores: dict[bytes, float] = {}

    def score(transform: np.ndarray) -> float:
        if (key := transform.tobytes()) not in scores:
            scores[key] = likeness(splat, photos.transformed(transform), host)
        return scores[key]

    def is_exact(transform: np.ndarray) -> bool:
        return (
            score(transform) >= _MIN_LIKENESS
            and misplaced_share(splat, photos.transformed(transform), host) <= _MOST_MISPLACED
        )

    def closest() -> np.ndarray:
        if is_featureless(photos) or is_exact(_USUAL[0]):
            return _USUAL[0]
        if is_exact(known := max([*_USUAL, *photos.splat_transforms], key=score)):
            return known
        registration = Registration(splat, photos, host)
        if is_exact(near := registration.refine(known)):
            return near
        if score(near) < _SURE and (far := registration.search()) is not None:
            near = max(near, registration.refine(far), key=score)
        # Edited images, whose shapes stray, fit no frame exactly. Then the files are believed.
        stated = max([_USUAL[0], *photos.splat_transforms], key=score)
        return near if is_exact(near) or score(near) > max(_SURE, score(stated) + 0.03) else stated

    def build() -> Tensors:
        transform = closest()
        is_like = is_featureless(photos) or score(transform) >= _MIN_LIKENESS
        return {"frame": torch.tensor(transform)} if is_like else {}

    def key(*hints: np.ndarray) -> str:
        return digest("similarity", splat.key, photos.key, *hints)

    found = host.store.get(key(*photos.splat_transforms), build)
    if found and not host.store.has(confirmed := key(found["frame"].numpy())):
        host.store.put(confirmed, found)  # later stages give the result as their hint
    return found["frame"].numpy() if found else None


def require_transform(splat: Gaussians, views: Views, host: Host) -> np.ndarray:  # [4, 4]
    if (transform := find_transform(splat, views, host)) is None:
        raise MVEditError(
            "The splat does not look like the photos from their cameras, however it is moved, "
            "turned or scaled. It is probably of another scene, mirrored, or cropped too closely. "
            "Train a splat from the photos, or edit this one without them: give its file in place "
            "of the capture, or use the Splat to Views node."
        )
    if not np.array_equal(transform, _USUAL[0]):
        scale = np.cbrt(np.linalg.det(transform))
        rotation = np.degrees(
            np.arccos(np.clip((np.trace(transform[:3, :3]) / scale - 1) / 2, -1, 1))
        )
        logging.getLogger("mvedit").info(
            "The splat was turned by %.1f degrees, scaled by %.3g and moved by %.3g.",
            *(rotation, scale, np.linalg.norm(transform[:3, 3])),
        )
    return transform


def aligned_to_splat(splat: Gaussians, views: Views, host: Host) -> Views:
    """The views with their cameras in the splat's frame. The splat itself is never moved."""
    return views.transformed(require_transform(splat, views, host))


def aligned_if_possible(splat: Gaussians, views: Views, host: Host) -> Views:
    """The same, for rendering: a splat that is unlike the images is drawn where it is."""
    transform = find_transform(splat, views, host)
    return views if transform is None else views.transformed(transform)
