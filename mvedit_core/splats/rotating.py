"""Rotating a splat, with its view-dependent colour."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike

from .gaussians import Gaussians
from .orbit import on_a_sphere


def rotation_between(start: ArrayLike, end: ArrayLike) -> np.ndarray:  # [3] twice -> [3, 3]
    """The smallest rotation that takes one direction to the other."""
    from scipy.spatial.transform import Rotation

    return Rotation.align_vectors(np.array([end]), np.array([start]))[0].as_matrix()


def rotated(splat: Gaussians, rotation: np.ndarray) -> Gaussians:  # [3, 3]
    """About the origin."""
    from scipy.spatial.transform import Rotation

    from .render.kernels.shading import basis_functions

    # Each SH band rotates within itself, so a fit over enough directions is exact.
    directions, bands = np.array(on_a_sphere(64)), splat.sh_rest.shape[1]
    new, old = (basis_functions(each)[:, :bands] for each in (directions, directions @ rotation))
    mixing = torch.from_numpy(np.linalg.pinv(new) @ old).float()
    turned = Rotation.from_matrix(rotation) * Rotation.from_quat(splat.quats.roll(-1, 1).numpy())
    return replace(
        splat,
        means=(splat.means.double() @ torch.from_numpy(rotation).T).float(),
        quats=torch.from_numpy(turned.as_quat()).roll(1, 1).float(),
        sh_rest=mixing @ splat.sh_rest,
    )
