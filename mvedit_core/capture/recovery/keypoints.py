"""SIFT features, pairing them, and placing a camera by them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...host import Host
from ...imaging.operations import to_pil
from ...runtime.libraries import opencv
from ..camera import Camera

FEWEST = 12  # pairs that can be believed
MISS = 0.01  # of an image's width: the error that an inlier may have
_FEATURES = 1500
_RATIO = 0.8  # Lowe's


@dataclass(frozen=True)
class Features:
    places: np.ndarray  # [M, 2] pixels of an image, or [M, 3] points in the world
    descriptors: Tensor  # [M, 128] of unit length

    def paired_with(
        self, other: "Features", ratio: float = _RATIO
    ) -> tuple[np.ndarray, np.ndarray]:
        """Our places and the other's, for the features that have one clear partner."""
        if len(other.places) < 2:
            return self.places[:0], other.places[:0]
        best = (self.descriptors @ other.descriptors.T).topk(2)
        clear = (1 - best.values[:, 0] < ratio**2 * (1 - best.values[:, 1])).numpy()
        return self.places[clear], other.places[best.indices[:, 0].numpy()[clear]]

    def lifted(self, camera: Camera, depth: Tensor) -> "Features":  # [H, W]; 0 where not known
        """With their places in the world."""
        columns, rows = self.places.astype(int).T
        depths = depth.numpy()[rows.clip(0, camera.height - 1), columns.clip(0, camera.width - 1)]
        rays = np.c_[self.places, np.ones(len(rows))] @ np.linalg.inv(camera.intrinsics).T
        points = np.c_[rays * depths[:, None], np.ones(len(rows))] @ camera.camera_to_world[:3].T
        return Features(points[depths > 0], self.descriptors[torch.from_numpy(depths > 0)])


def grey(image: Tensor) -> np.ndarray:  # [3, H, W] -> [H, W] uint8
    return np.array(to_pil(image).convert("L"))


def sift(image: Tensor, host: Host) -> Features:  # [3, H, W]
    finder = opencv(host).SIFT_create(
        _FEATURES, contrastThreshold=0.02, enable_precise_upscale=True
    )
    keypoints, found = finder.detectAndCompute(grey(image), None)
    descriptors = torch.zeros(0, 128) if found is None else torch.from_numpy(found)
    places = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2) + 0.5
    return Features(places, torch.nn.functional.normalize(descriptors, 1).sqrt())


def solve_pose(
    pixels: np.ndarray,  # [M, 2]
    points: np.ndarray,  # [M, 3]
    camera: Camera,  # its pose is not used
    host: Host,
) -> tuple[np.ndarray, np.ndarray] | None:  # world to camera [4, 4], and the inliers' indices
    if len(pixels) < FEWEST:
        return None
    cv2, intrinsics = opencv(host), camera.intrinsics
    found, turn, shift, inliers = cv2.solvePnPRansac(
        points, pixels, intrinsics, None, None, None, False, 1000, MISS * camera.width,
        flags=cv2.SOLVEPNP_AP3P,
    )  # fmt: skip
    if not found or len(inliers) < FEWEST or not np.isfinite([turn, shift]).all():
        return None
    kept = inliers[:, 0]
    turn, shift = cv2.solvePnPRefineLM(points[kept], pixels[kept], intrinsics, None, turn, shift)
    return np.vstack([np.c_[cv2.Rodrigues(turn)[0], shift], [0, 0, 0, 1]]), kept
