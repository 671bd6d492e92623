"""Rotating a splat, with its view-dependent colour."""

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
    rotate_in_place(copy := splat.map(torch.clone), rotation)
    return copy


def rotate_in_place(splat: Gaussians, rotation: np.ndarray) -> None:  # [3, 3]
    from scipy.spatial.transform import Rotation

    from .render.kernels.shading import basis_functions

    # Each SH band rotates within itself, so a fit over enough directions is exact.
    directions, bands = np.array(on_a_sphere(64)), splat.sh_rest.shape[1]
    new, old = (basis_functions(each)[:, :bands] for each in (directions, directions @ rotation))
    mixing = torch.from_numpy(np.linalg.pinv(new) @ old).float()
    matrix, composed_with = torch.from_numpy(rotation), Rotation.from_matrix(rotation)
    for g in splat.blocks():
        xyzw = (composed_with * Rotation.from_quat(g.quats.roll(-1, 1).numpy())).as_quat()
        g.quats.copy_(torch.from_numpy(xyzw).roll(1, 1))
        g.means.copy_(g.means.double() @ matrix.T)
        g.sh_rest.copy_(mixing @ g.sh_rest)
