"""Paint as new Gaussians: a flat disc on the surface for each painted pixel."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...capture.camera import Camera
from ..gaussians import Gaussians
from ..optim.seeding import spheres
from ..surface.depth_maps import near_edge
from ..surface.fusion import normals_of

_SHAPE = torch.tensor([0.5, 0.5, 0.1])  # in painted pixels: along the slope, across it, and thick
_OPACITY = 0.95
_LEAST_FACING = 0.25  # a disc on a surface that is seen edge-on is drawn out no further
_ABOVE = 0.003  # of the depth: how far the paint lies above the surface


def discs(
    camera: Camera,
    image: Tensor,  # [3, H, W]
    painted: Tensor,  # [H, W] bool
    depth: Tensor,  # [H, W]
    degree: int,
) -> Gaussians:
    """Each is as large as its pixel is on the surface. Paint on empty space gives none."""
    from scipy.spatial.transform import Rotation

    chosen = painted & ~near_edge(depth, 1)
    normals, facing = (each[chosen] for each in normals_of(camera, depth))
    points, colours, depth = camera.unproject(depth)[chosen], image[:, chosen].T, depth[chosen]
    rays = F.normalize(points - points.new_tensor(camera.centre), dim=1)
    stretch = 1 / facing.clamp(min=_LEAST_FACING)
    means = points - rays * (_ABOVE * depth * stretch)[:, None]
    balls = spheres(means, colours, depth / camera.fx, _OPACITY, degree)
    if not len(balls):
        return balls
    # A little of the camera's x axis gives a direction where the ray is along the normal.
    leaning = rays + 1e-3 * points.new_tensor(camera.world_to_camera[0, :3])
    across = F.normalize(torch.linalg.cross(normals, leaning), dim=1)
    axes = torch.stack([torch.linalg.cross(across, normals), across, normals], dim=2)
    quats = torch.tensor(Rotation.from_matrix(axes.numpy()).as_quat()).roll(1, 1).float()
    shape = _SHAPE * F.pad(stretch[:, None], (0, 2), value=1.0)
    return replace(balls, quats=quats, log_scales=balls.log_scales + shape.log())
