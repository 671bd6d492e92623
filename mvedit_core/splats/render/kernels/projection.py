"""From 3D Gaussians to 2D Gaussians on the screen (EWA splatting), as gsplat does it.

`camera` is as `packed` makes it. A name that starts with `v_` is a gradient.
"""

import math
from typing import Any

import numpy as np
from numba import prange

from ....capture.camera import Camera
from .jit import inline
from .vectors import Vector, apply, combine, cross, dot, mix, put, row, times

NEAR = np.float32(0.01)
BLUR = np.float32(0.3)  # px^2, added to every 2D Gaussian
MIN_ALPHA = np.float32(1 / 255)
EYE, _X, _Y = 3, 4, 5


def packed(camera: Camera) -> np.ndarray:  # [6, 4]
    """Three rows of the pose, the centre, then size, focal length and centre on each axis."""
    x, y = (camera.width, camera.fx, camera.cx, 0), (camera.height, camera.fy, camera.cy, 0)
    return np.array([*camera.world_to_camera[:3], [*camera.centre, 0], x, y], np.float32)


@inline
def _rotation(quats: np.ndarray, i: int) -> Any:  # [N, 4]
    """The rotation's columns, then the unit quaternion (w, xyz) and 1.0 / its former length."""
    xyz = (quats[i, 1], quats[i, 2], quats[i, 3])
    inverse = 1.0 / math.sqrt(quats[i, 0] * quats[i, 0] + dot(xyz, xyz) + 1e-30)
    w, x, y, z = quats[i, 0] * inverse, xyz[0] * inverse, xyz[1] * inverse, xyz[2] * inverse
    columns = (
        (1.0 - 2.0 * (y * y + z * z), 2.0 * (x * y + w * z), 2.0 * (x * z - w * y)),
        (2.0 * (x * y - w * z), 1.0 - 2.0 * (x * x + z * z), 2.0 * (y * z + w * x)),
        (2.0 * (x * z + w * y), 2.0 * (y * z - w * x), 1.0 - 2.0 * (x * x + y * y)),
    )
    return columns, w, (x, y, z), inverse


@inline
def _to_camera(pose: np.ndarray, mean: Vector) -> Any:  # [3 or more, 4]
    rows = (row(pose, 0), row(pose, 1), row(pose, 2))
    return rows, mix(1.0, apply(rows, mean), 1.0, (pose[0, 3], pose[1, 3], pose[2, 3]))


@inline
def _jacobian_row(
    axis: Vector, ahead: Vector, gradient: float, z: float, size: float, f: float, centre: float
) -> tuple[Vector, bool]:
    """Pixels moved per world unit along one screen axis, and whether the slope was in range."""
    held = min(max(gradient, (-centre - 0.15 * size) / f), (1.15 * size - centre) / f)
    return mix(f / z, axis, -f / z * held, ahead), held == gradient


def project(
    means: np.ndarray,  # [N, 3]
    quats: np.ndarray,  # [N, 4]
    scales: np.ndarray,  # [N, 3]
    opacities: np.ndarray,  # [N]
    camera: np.ndarray,  # [6, 4]
    means2d: np.ndarray,  # [N, 2] out, zeroed
    conics: np.ndarray,  # [N, 3] out, zeroed
    depths: np.ndarray,  # [N] out, zeroed; stays 0 for those that touch no pixel
    boxes: np.ndarray,  # [N, 4] out, zeroed: left, top, right and bottom, the last two exclusive
) -> None:
    for i in prange(len(means)):
        (width, fx, cx), (height, fy, cy) = row(camera, _X), row(camera, _Y)
        rows, (x, y, z) = _to_camera(camera, row(means, i))
        if not (z >= NEAR and opacities[i] >= MIN_ALPHA):
            continue
        columns, scale = _rotation(quats, i)[0], row(scales, i)
        jx = _jacobian_row(rows[0], rows[2], x / z, z, width, fx, cx)[0]
        jy = _jacobian_row(rows[1], rows[2], y / z, z, height, fy, cy)[0]
        bx, by = times(apply(columns, jx), scale), times(apply(columns, jy), scale)
        xx, xy, yy = dot(bx, bx) + BLUR, dot(bx, by), dot(by, by) + BLUR
        normal = cross(bx, by)  # xx * yy - xy * xy would cancel to nothing for a needle
        det = dot(normal, normal) + BLUR * (xx + yy - BLUR)
        u, v = fx * x / z + cx, fy * y / z + cy
        if not (det < 1e38 and abs(u) + abs(v) < 1e9):
            continue
        reach = 2.0 * math.log(opacities[i] / MIN_ALPHA)
        rx, ry = math.sqrt(reach * xx), math.sqrt(reach * yy)
        left, right = int(max(u - rx + 0.5, 0.0)), int(min(u + rx + 0.5, width))
        top, bottom = int(max(v - ry + 0.5, 0.0)), int(min(v + ry + 0.5, height))
        if left < right and top < bottom:
            means2d[i, 0], means2d[i, 1], depths[i] = u, v, z
            put(conics, i, (yy / det, -xy / det, xx / det))
            boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = left, top, right, bottom


def project_backward(
    means: np.ndarray,  # [N, 3]
    quats: np.ndarray,  # [N, 4]
    scales: np.ndarray,  # [N, 3]
    conics: np.ndarray,  # [N, 3]
    depths: np.ndarray,  # [N]
    camera: np.ndarray,  # [6, 4]
    v_means2d: np.ndarray,  # [N, 2]
    v_conics: np.ndarray,  # [N, 3]
    v_means: np.ndarray,  # [N, 3] out, zeroed
    v_quats: np.ndarray,  # [N, 4] out, zeroed
    v_scales: np.ndarray,  # [N, 3] out, zeroed
) -> None:
    for i in prange(len(means)):
        if depths[i] == 0.0:
            continue
        (width, fx, cx), (height, fy, cy) = row(camera, _X), row(camera, _Y)
        rows, (x, y, z) = _to_camera(camera, row(means, i))
        columns, w, xyz, inverse = _rotation(quats, i)
        scale = row(scales, i)
        jx, free_x = _jacobian_row(rows[0], rows[2], x / z, z, width, fx, cx)
        jy, free_y = _jacobian_row(rows[1], rows[2], y / z, z, height, fy, cy)
        local_x, local_y = apply(columns, jx), apply(columns, jy)
        bx, by = times(local_x, scale), times(local_y, scale)

        # The conic C inverts the covariance B B^T, so v_B = -2 C v_C C B.
        a, b, c = row(conics, i)
        v_a, v_b, v_c = row(v_conics, i)
        v_xx = -2.0 * (a * a * v_a + a * b * v_b + b * b * v_c)
        v_xy = -2.0 * a * b * v_a - (a * c + b * b) * v_b - 2.0 * b * c * v_c
        v_yy = -2.0 * (b * b * v_a + b * c * v_b + c * c * v_c)
        v_bx, v_by = mix(v_xx, bx, v_xy, by), mix(v_xy, bx, v_yy, by)
        put(v_scales, i, mix(1.0, times(v_bx, local_x), 1.0, times(v_by, local_y)))
        v_jx, v_jy = combine(columns, times(v_bx, scale)), combine(columns, times(v_by, scale))

        # Turning the Gaussian is turning the Jacobian the other way: v_q = 2 (0, torque) q / |q|.
        torque = mix(2.0 * inverse, cross(v_jx, jx), 2.0 * inverse, cross(v_jy, jy))
        v_quats[i, 0] = -dot(torque, xyz)
        v_quats[i, 1], v_quats[i, 2], v_quats[i, 3] = mix(w, torque, 1.0, cross(torque, xyz))

        v_slope_x = fx * (v_means2d[i, 0] - (dot(v_jx, rows[2]) / z if free_x else 0.0))
        v_slope_y = fy * (v_means2d[i, 1] - (dot(v_jy, rows[2]) / z if free_y else 0.0))
        v_z = -(dot(v_jx, jx) + dot(v_jy, jy) + (v_slope_x * x + v_slope_y * y) / z) / z
        put(v_means, i, combine(rows, (v_slope_x / z, v_slope_y / z, v_z)))
