"""From 3D Gaussians to 2D Gaussians on the screen (EWA splatting), as gsplat does it.

One kernel activates the parameters, projects and shades. A name with `v_` is a gradient.
"""

import math
from typing import Any

import numpy as np
from numba import prange

from ....capture.camera import Camera
from .gaussians2d import MIN_ALPHA
from .jit import inline
from .shading import shade, shade_backward
from .vectors import Vector, apply, combine, cross, dot, mix, put, row, three, times

NEAR = np.float32(0.01)
BLUR = np.float32(0.3)  # px^2, added to every 2D Gaussian
PackedCamera = tuple[float, ...]


def packed(camera: Camera) -> PackedCamera:
    """As plain numbers, which reach a GPU kernel with its launch and need no upload."""
    rotation, translation = camera.world_to_camera[:3, :3], camera.world_to_camera[:3, 3]
    x, y = (camera.width, camera.fx, camera.cx), (camera.height, camera.fy, camera.cy)
    return (*rotation.ravel().tolist(), *translation.tolist(), *camera.centre.tolist(), *x, *y)


@inline
def _unpacked(camera: PackedCamera) -> Any:
    """The rotation's rows, the translation, the eye, and each axis's size, focal length, centre."""
    rows = (camera[0:3], camera[3:6], camera[6:9])
    return rows, camera[9:12], camera[12:15], camera[15:18], camera[18:21]


@inline
def _scale(log_scales: np.ndarray, i: int) -> Vector:  # [N, 3]
    return math.exp(log_scales[i, 0]), math.exp(log_scales[i, 1]), math.exp(log_scales[i, 2])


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
def _jacobian_row(
    axis: Vector, ahead: Vector, gradient: float, z: float, size: float, f: float, centre: float
) -> tuple[Vector, bool]:
    """Pixels moved per world unit along one screen axis, and whether the slope was in range."""
    held = min(max(gradient, (-centre - 0.15 * size) / f), (1.15 * size - centre) / f)
    return mix(f / z, axis, -f / z * held, ahead), held == gradient


def project(
    means: np.ndarray,  # [N, 3]
    log_scales: np.ndarray,  # [N, 3]
    quats: np.ndarray,  # [N, 4]
    opacity_logits: np.ndarray,  # [N]
    sh_dc: np.ndarray,  # [N, 3]
    sh_rest: np.ndarray,  # [N, K - 1, 3]
    camera: PackedCamera,
    shaded: bool,  # if not, `sh_dc` holds the colours themselves
    gaussians2d: np.ndarray,  # [N, 9] out; not written for those that touch no pixel
    depths: np.ndarray,  # [N] out; 0 for those
    boxes: np.ndarray,  # [N, 4] out: left, top, right and bottom, the last two exclusive
) -> None:
    for i in prange(len(means)):
        depths[i] = 0.0
        rows, translation, eye, (width, fx, cx), (height, fy, cy) = _unpacked(camera)
        x, y, z = mix(1.0, apply(rows, row(means, i)), 1.0, translation)
        if not z >= NEAR:
            continue
        opacity = 1.0 / (1.0 + math.exp(-opacity_logits[i]))
        if not opacity >= MIN_ALPHA:
            continue
        columns, scale = _rotation(quats, i)[0], _scale(log_scales, i)
        jx = _jacobian_row(rows[0], rows[2], x / z, z, width, fx, cx)[0]
        jy = _jacobian_row(rows[1], rows[2], y / z, z, height, fy, cy)[0]
        bx, by = times(apply(columns, jx), scale), times(apply(columns, jy), scale)
        xx, xy, yy = dot(bx, bx) + BLUR, dot(bx, by), dot(by, by) + BLUR
        normal = cross(bx, by)  # xx * yy - xy * xy would cancel to nothing for a needle
        det = dot(normal, normal) + BLUR * (xx + yy - BLUR)
        u, v = fx * x / z + cx, fy * y / z + cy
        if not (det < 1e38 and abs(u) + abs(v) < 1e9):
            continue
        reach = 2.0 * math.log(opacity / MIN_ALPHA)
        rx, ry = math.sqrt(reach * xx), math.sqrt(reach * yy)
        left, right = int(max(u - rx + 0.5, 0.0)), int(min(u + rx + 0.5, width))
        top, bottom = int(max(v - ry + 0.5, 0.0)), int(min(v + ry + 0.5, height))
        if left < right and top < bottom:
            boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3] = left, top, right, bottom
            colour = row(sh_dc, i)
            if shaded:
                colour = shade(row(means, i), eye, colour, sh_rest, i)
            gaussians2d[i, 0], gaussians2d[i, 1], depths[i] = u, v, z
            gaussians2d[i, 2], gaussians2d[i, 3] = yy / det, -xy / det
            gaussians2d[i, 4], gaussians2d[i, 5] = xx / det, opacity
            gaussians2d[i, 6], gaussians2d[i, 7], gaussians2d[i, 8] = colour


@inline
def _is_zero(v_gaussians2d: np.ndarray, i: int) -> bool:  # [N, 9]
    total = 0.0
    for k in range(9):
        total += abs(v_gaussians2d[i, k])
    return total == 0.0


def project_backward(
    means: np.ndarray,  # [N, 3]
    log_scales: np.ndarray,  # [N, 3]
    quats: np.ndarray,  # [N, 4]
    sh_rest: np.ndarray,  # [N, K - 1, 3]
    gaussians2d: np.ndarray,  # [N, 9]
    camera: PackedCamera,
    shaded: bool,
    v_gaussians2d: np.ndarray,  # [N, 9]
    v_means: np.ndarray,  # [N, 3] out, zeroed, as are the rest
    v_log_scales: np.ndarray,  # [N, 3]
    v_quats: np.ndarray,  # [N, 4]
    v_opacity_logits: np.ndarray,  # [N]
    v_sh_dc: np.ndarray,  # [N, 3]
    v_sh_rest: np.ndarray,  # [N, K - 1, 3]
) -> None:
    for i in prange(len(means)):
        if _is_zero(v_gaussians2d, i):  # out of view, or hidden
            continue
        rows, translation, eye, (width, fx, cx), (height, fy, cy) = _unpacked(camera)
        opacity = gaussians2d[i, 5]
        v_opacity_logits[i] = v_gaussians2d[i, 5] * opacity * (1.0 - opacity)
        mean, v_mean, v_colour = row(means, i), (0.0, 0.0, 0.0), three(v_gaussians2d, i, 6)
        if shaded:
            colour = three(gaussians2d, i, 6)
            v_mean = shade_backward(mean, eye, sh_rest, i, colour, v_colour, v_sh_dc, v_sh_rest)
        else:
            put(v_sh_dc, i, v_colour)

        x, y, z = mix(1.0, apply(rows, mean), 1.0, translation)
        columns, w, xyz, inverse = _rotation(quats, i)
        scale = _scale(log_scales, i)
        jx, free_x = _jacobian_row(rows[0], rows[2], x / z, z, width, fx, cx)
        jy, free_y = _jacobian_row(rows[1], rows[2], y / z, z, height, fy, cy)
        bx, by = times(apply(columns, jx), scale), times(apply(columns, jy), scale)

        # The conic C inverts the covariance B B^T, so v_B = -2 C v_C C B.
        a, b, c = three(gaussians2d, i, 2)
        v_a, v_b, v_c = three(v_gaussians2d, i, 2)
        v_xx = -2.0 * (a * a * v_a + a * b * v_b + b * b * v_c)
        v_xy = -2.0 * a * b * v_a - (a * c + b * b) * v_b - 2.0 * b * c * v_c
        v_yy = -2.0 * (b * b * v_a + b * c * v_b + c * c * v_c)
        v_bx, v_by = mix(v_xx, bx, v_xy, by), mix(v_xy, bx, v_yy, by)
        put(v_log_scales, i, mix(1.0, times(v_bx, bx), 1.0, times(v_by, by)))
        v_jx, v_jy = combine(columns, times(v_bx, scale)), combine(columns, times(v_by, scale))

        # Turning the Gaussian is turning the Jacobian the other way: v_q = 2 (0, torque) q / |q|.
        torque = mix(2.0 * inverse, cross(v_jx, jx), 2.0 * inverse, cross(v_jy, jy))
        v_quats[i, 0] = -dot(torque, xyz)
        v_quats[i, 1], v_quats[i, 2], v_quats[i, 3] = mix(w, torque, 1.0, cross(torque, xyz))

        v_slope_x = fx * (v_gaussians2d[i, 0] - (dot(v_jx, rows[2]) / z if free_x else 0.0))
        v_slope_y = fy * (v_gaussians2d[i, 1] - (dot(v_jy, rows[2]) / z if free_y else 0.0))
        v_z = -(dot(v_jx, jx) + dot(v_jy, jy) + (v_slope_x * x + v_slope_y * y) / z) / z
        put(v_means, i, mix(1.0, v_mean, 1.0, combine(rows, (v_slope_x / z, v_slope_y / z, v_z))))
