"""gsplat's image model in plain torch: every Gaussian against every pixel, with autograd."""

import numpy as np
import torch
from gsplat.cuda import _torch_impl as reference

from mvedit_core.capture.camera import Camera, look_at
from mvedit_core.imaging.operations import pixel_centres
from mvedit_core.splats.gaussians import Gaussians


def random_gaussians(count, degree=0, seed=0, log_scale=-2.2):
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(count, *shape, generator=generator)

    rest = 0.3 * normal((degree + 1) ** 2 - 1, 3)
    return Gaussians(
        normal(3), log_scale + 0.7 * normal(3), normal(4), 3 * normal(), normal(3), rest
    )


def tilted_camera(width=70, height=45):
    """Off-centre, with pixels that are not square, and close enough to have Gaussians behind it."""
    pose = look_at(np.array([1.0, -0.8, -2.0]), np.zeros(3), np.array([0.2, -1, 0]))
    return Camera(width, height, 0.8 * width, 0.7 * width, 0.41 * width, 0.56 * height, pose)


def project(gaussians, camera):
    covariances, _ = reference._quat_scale_to_covar_preci(
        gaussians.quats, gaussians.log_scales.exp(), compute_preci=False
    )
    pose, intrinsics = map(gaussians.means.new_tensor, (camera.world_to_camera, camera.intrinsics))
    radii, means2d, depths, conics, _ = reference._fully_fused_projection(
        gaussians.means, covariances, pose[None], intrinsics[None], camera.width, camera.height
    )
    return (radii[0] > 0).all(1), means2d[0], depths[0], conics[0]


def render(gaussians, camera):
    """Premultiplied colour and alpha, [4, H, W]."""
    visible, means2d, depths, conics = project(gaussians, camera)
    directions = gaussians.means - gaussians.means.new_tensor(camera.centre)
    colours = reference._spherical_harmonics(gaussians.sh_degree, directions, gaussians.sh)
    colours = torch.nn.functional.pad((colours + 0.5).clamp(min=0), (0, 1), value=1.0)
    order = depths.argsort()
    order = order[visible[order]]

    dx, dy = (pixel_centres(camera.width, camera.height)[:, :, None] - means2d[order]).unbind(-1)
    a, b, c = conics[order].T
    falloff = torch.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy)
    alpha = (gaussians.opacity_logits[order].sigmoid() * falloff).clamp(max=0.999)
    alpha = alpha * (alpha >= 1 / 255)
    after = (1 - alpha).cumprod(-1)
    weights = alpha * after / (1 - alpha) * (after > 1e-4)
    return (weights @ colours[order]).permute(2, 0, 1)
