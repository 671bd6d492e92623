"""Pinhole cameras: x right, y down, z forward, and the first pixel's centre at (0.5, 0.5)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..imaging.operations import normalised, pixel_centres, tensor_like
from ..runtime.digests import digest

_ROTATION = np.array([[1, 1, 1, 0]] * 3 + [[1, 1, 1, 1]])  # takes the position out of a pose


@dataclass(frozen=True, eq=False)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_to_camera: np.ndarray  # [4, 4] float64
    is_known: bool = True  # if not, only the size is real

    @classmethod
    def unknown(cls, width: int, height: int) -> "Camera":
        focal = 1.2 * max(width, height)
        return cls(width, height, focal, focal, width / 2, height / 2, np.eye(4), False)

    @property
    def key(self) -> str:
        return digest(self.width, self.height, self.intrinsics, self.world_to_camera)

    @property
    def intrinsics(self) -> np.ndarray:  # [3, 3]
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1.0]])

    @property
    def normalised_projection(self) -> np.ndarray:  # [3, 4]
        """From the world to depth, and to that times the coordinates that run from -1 to 1."""
        normalising = np.array([[2 / self.width, 0, -1], [0, 2 / self.height, -1], [0, 0, 1]])
        return normalising @ self.intrinsics @ self.world_to_camera[:3]

    @property
    def camera_to_world(self) -> np.ndarray:  # [4, 4]
        return np.linalg.inv(self.world_to_camera)

    @property
    def centre(self) -> np.ndarray:  # [3]
        return self.camera_to_world[:3, 3]

    @property
    def forward(self) -> np.ndarray:  # [3]
        return self.world_to_camera[2, :3]

    def is_like(self, other: "Camera") -> bool:
        """The same, but for the rounding of a file."""
        return (
            (self.width, self.height) == (other.width, other.height)
            and np.allclose(self.intrinsics, other.intrinsics, rtol=0.01)
            and np.allclose(self.world_to_camera, other.world_to_camera, atol=1e-4)
        )

    def resized(self, width: int, height: int) -> "Camera":
        x, y = width / self.width, height / self.height
        fx, fy, cx, cy = self.fx * x, self.fy * y, self.cx * x, self.cy * y
        return replace(self, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)

    def capped(self, size: int) -> "Camera":
        """With a long side of at most `size`. Never enlarges."""
        scale = min(1, size / max(self.width, self.height))
        return self.resized(max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def cropped_to(self, width: int, height: int) -> "Camera":
        """The largest centred part of the image that has this shape, at this size."""
        scale = max(width / self.width, height / self.height)
        cx = scale * (self.cx - self.width / 2) + width / 2
        cy = scale * (self.cy - self.height / 2) + height / 2
        return replace(self.zoomed(scale), width=width, height=height, cx=cx, cy=cy)

    def zoomed(self, factor: float) -> "Camera":
        return replace(self, fx=self.fx * factor, fy=self.fy * factor)

    def turned(self, quarters: int) -> "Camera":
        """The camera of the image after `quarters` anticlockwise turns, as in `torch.rot90`."""
        if quarters % 4 == 0:
            return self
        pose = self.world_to_camera[[1, 0, 2, 3]] * np.array([[1], [-1], [1], [1]])
        once = Camera(
            self.height,
            self.width,
            self.fy,
            self.fx,
            self.cy,
            self.width - self.cx,
            pose,
            self.is_known,
        )
        return once.turned(quarters - 1)

    def transformed(self, transform: np.ndarray) -> "Camera":  # [4, 4]
        """The same image, of a world that has been put through the similarity `transform`."""
        pose = self.world_to_camera @ np.linalg.inv(transform)
        pose[:3] *= np.cbrt(np.linalg.det(transform))
        return replace(self, world_to_camera=pose)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:  # [..., 3] -> [..., 2], [...]
        """The pixel positions and the depths of points in the world."""
        matrix = tensor_like(self.intrinsics @ self.world_to_camera[:3], points)
        *columns, planes = matrix.T.reshape(4, 3, *[1] * (points.ndim - 1))
        # One plane for each coordinate, since torch is slow along an axis of length 2 or 3. No
        # matrix product, since another program may have lowered the precision of those on a GPU.
        for column, coordinate in zip(columns, points.unbind(-1), strict=True):
            planes = planes.addcmul(column, coordinate)
        return (planes[:2] / planes[2].clamp(min=1e-9)).movedim(0, -1), planes[2]

    def rays(self) -> Tensor:  # [H, W, 3]
        """Each pixel's direction in the camera's frame, with z = 1."""
        pixels = pixel_centres(self.width, self.height)
        plane = (pixels - torch.tensor([self.cx, self.cy])) / torch.tensor([self.fx, self.fy])
        return torch.nn.functional.pad(plane.float(), (0, 1), value=1.0)

    def unproject(self, depth: Tensor) -> Tensor:  # [H, W] -> [H, W, 3] in the world
        pose = self.camera_to_world
        matrix = np.column_stack([pose[:3, :3] @ np.linalg.inv(self.intrinsics), pose[:3, 3]])
        right, down, corner, centre = tensor_like(matrix.T, depth)[..., None, None]
        x, y = (torch.arange(0.5, side, device=depth.device) for side in (self.width, self.height))
        return centre.addcmul(right * x + (down * y[:, None] + corner), depth).movedim(0, -1)


def look_at(eye: np.ndarray, target: np.ndarray, up: np.ndarray) -> np.ndarray:  # [3] -> [4, 4]
    """The world-to-camera matrix of an upright camera."""
    forward = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(forward, up)
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[:3, 3] = -pose[:3, :3] @ eye
    return pose


def inverse_of_pose(camera_to_world: np.ndarray) -> np.ndarray:  # [3 or 4, 4] -> [4, 4]
    """The world-to-camera matrix, for a pose from a file. Any scale in it is taken out."""
    if camera_to_world.shape not in {(3, 4), (4, 4)}:
        raise ValueError("its matrix is not 4x4")
    pose = np.vstack([camera_to_world[:3].astype(float), [0, 0, 0, 1]])
    with np.errstate(all="ignore"):
        axes = pose[:3, :3] = pose[:3, :3] / np.linalg.norm(pose[:3, :3], axis=0)
        is_rotation = np.allclose(axes.T @ axes, np.eye(3), atol=0.01) and np.linalg.det(axes) > 0
    if not (is_rotation and np.allclose(camera_to_world[3:], pose[3], atol=1e-4)):
        raise ValueError("its matrix is not a rotation and a position")
    return np.linalg.inv(pose)


def at_infinity(a: Camera, b: Camera, device: torch.device) -> Tensor:  # [H, W, 2] normalised
    """Where b shows the far ends of a's rays. It is outside the image if they are behind b."""
    here, there = (replace(c, world_to_camera=c.world_to_camera * _ROTATION) for c in (a, b))
    pixels, depths = there.project(here.unproject(torch.ones(a.height, a.width, device=device)))
    return normalised(pixels, b.width, b.height).where(depths[..., None] > 0, 2)


def largest_size(cameras: Sequence[Camera]) -> tuple[int, int]:
    """The width and height of a batch of their images, in which smaller ones are padded."""
    return max(camera.width for camera in cameras), max(camera.height for camera in cameras)


def spread(cameras: list[Camera]) -> float:
    """The largest distance of a camera from their mean; 1 where they all coincide."""
    centres = np.array([camera.centre for camera in cameras])
    distance = float(np.linalg.norm(centres - centres.mean(0), axis=1).max())
    return distance if distance > 1e-9 else 1.0


def separations(cameras: list[Camera]) -> np.ndarray:  # [N, N]
    """How unlike each two viewpoints are, in position and direction together."""
    from scipy.spatial.distance import cdist

    scale = spread(cameras)
    poses = np.array([[*camera.centre / scale, *camera.forward] for camera in cameras])
    return cdist(poses, poses)


def spread_order(distances: np.ndarray, first: Sequence[int] = ()) -> np.ndarray:  # [N, N] -> [N]
    """From `first`, or the most central viewpoint, each next one as far as can be from the rest."""
    order = list(first) or [int(distances.sum(1).argmin())]
    gaps = distances[order].min(0)
    gaps[order] = -1
    for _ in range(len(distances) - len(order)):
        gaps[order[-1]] = -1
        order.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, distances[order[-1]])
    return np.array(order)
