"""Working out which way is up: from cameras, or else from a file's format and the splat's floor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..capture.camera import Camera

Vector = tuple[float, float, float]
Y_DOWN: Vector = (0.0, -1.0, 0.0)  # up in 3DGS's PLY files, and in those made from them
Y_UP: Vector = (0.0, 1.0, 0.0)  # up in SPZ files
_Z_UP: Vector = (0.0, 0.0, 1.0)  # up in nerfstudio's exports

_MOST_TILT = math.radians(40)  # between a floor's normal and the axis that it stands for
# Lengths, as fractions of the subject's radius.
_ON_THE_PLANE, _RAISED, _COVERED = 0.03, 0.1, 0.08
_LEAST_SUPPORT = 0.2  # the share of the splat that lies in a floor
_LEAST_STANDING = 0.05  # the share of it that stands on the middle of the floor
_SECTORS = 8  # a floor must lie open in all but one of so many directions


@dataclass(frozen=True, eq=False)
class Up:
    direction: np.ndarray  # [3], of unit length
    reason: str
    has_floor: bool

    def __str__(self) -> str:
        axis = int(np.abs(self.direction).argmax())
        if abs(self.direction[axis]) > math.cos(math.radians(3)):
            return "-+"[bool(self.direction[axis] > 0)] + "xyz"[axis]
        return ",".join(f"{value + 0:.2f}" for value in self.direction.round(2))


def up_of_cameras(cameras: Sequence[Camera]) -> np.ndarray:  # [3]
    """People tilt a camera up and down, but hold it level: up is square to every photo's x axis."""
    rights, downs = np.array([camera.world_to_camera[:2, :3] for camera in cameras]).swapaxes(0, 1)
    # Where the photos all face one way that leaves it open, and their own top decides.
    spread = rights.T @ rights / len(cameras) + 0.003 * np.eye(3)
    up = np.linalg.solve(spread, -downs.mean(0))
    length = np.linalg.norm(up)
    return up / length if length > 1e-6 else -downs[0]


def find_up(
    points: np.ndarray,  # [M, 3] on the subject
    radius: float,
    usual: Vector,  # by the file's format
    given: Vector | None,
    is_room: bool,
) -> Up:
    """The format's convention holds, unless the splat has a real floor that says otherwise."""

    def floor_near(axis: Vector, most_tilt: float = _MOST_TILT) -> np.ndarray | None:
        normal = _lowest_plane(points, radius, np.array(axis) / np.linalg.norm(axis), most_tilt)
        # A ceiling covers a room's floor, so only an object's floor can be seen to be one.
        is_floor = normal is not None and (is_room or _carries_something(points, radius, normal))
        return normal if is_floor else None

    if given is not None:
        direction = np.array(given) / np.linalg.norm(given)
        return Up(direction, "as you set it", floor_near(given) is not None)
    tries = [(axis, _MOST_TILT) for axis in dict.fromkeys((usual, Y_DOWN, Y_UP, _Z_UP))]
    if not is_room:  # structure from motion may leave a scene at any angle
        tries += [(Y_DOWN, math.pi / 2), (Y_UP, math.pi / 2)]
    for axis, most_tilt in tries:
        if (normal := floor_near(axis, most_tilt)) is not None:
            return Up(normal, "going by the splat's floor", True)
    return Up(np.array(usual), "as is usual for such a file (no floor was found)", False)


def _lowest_plane(
    points: np.ndarray, radius: float, up: np.ndarray, most_tilt: float
) -> np.ndarray | None:
    """The normal, near `up`, of a plane that much of the splat lies in and little lies under."""
    corners = points[np.random.default_rng(0).integers(len(points), size=(3, 1500))]
    normals = np.cross(corners[1] - corners[0], corners[2] - corners[0])
    normals *= (np.sign(normals @ up) / (np.linalg.norm(normals, axis=1) + 1e-30))[:, None]
    is_near = normals @ up > math.cos(most_tilt)
    normals, anchors, sample = normals[is_near], corners[0][is_near], points[::5]
    heights = (sample @ normals.T - (anchors * normals).sum(1)) / radius
    is_lowest = (heights < -_RAISED).mean(0) < 0.25 * (heights > _RAISED).mean(0)
    supports = (abs(heights) < _ON_THE_PLANE).mean(0) * is_lowest
    if supports.max(initial=0) < _LEAST_SUPPORT:
        return None
    in_plane = sample[abs(heights[:, supports.argmax()]) < _ON_THE_PLANE]
    normal = np.linalg.eigh(np.cov(in_plane.T))[1][:, 0]
    return normal * np.sign(normal @ up)


def _carries_something(points: np.ndarray, radius: float, normal: np.ndarray) -> bool:
    """A real floor has something standing on its middle, and lies open all around that.

    The back of a guitar is covered by its front, and a table top has its legs at the edge.
    """
    from scipy.spatial import KDTree

    heights = points @ normal / radius
    counts, edges = np.histogram(heights, np.arange(heights.min(), heights.max() + 0.1, 0.02))
    lower_half = edges[:-1] <= np.median(heights)
    heights -= edges[(counts * lower_half).argmax()] + 0.01
    from_above = points @ np.linalg.svd(normal[None])[2][1:].T / radius  # [M, 2]
    floor, raised = from_above[abs(heights) < _ON_THE_PLANE], from_above[heights > _RAISED]
    if min(len(floor), len(raised)) < _LEAST_STANDING * len(points):
        return False
    # Counted by area, since a capture has far more Gaussians on its subject than around it.
    middle = np.quantile(floor, [0.02, 0.98], axis=0).mean(0)
    reach = np.quantile(np.linalg.norm(floor - middle, axis=1), 0.95)
    standing = raised[np.linalg.norm(raised - middle, axis=1) < 0.6 * reach]
    if len(standing) < _LEAST_STANDING * len(points):
        return False
    # A few floaters do not cover it.
    is_open = KDTree(raised).query_ball_point(floor, _COVERED, return_length=True) < 5
    x, y = (floor[is_open] - standing.mean(0)).T
    around = np.histogram(np.arctan2(y, x), _SECTORS, (-math.pi, math.pi))[0]
    return int((around > 0.005 * len(floor)).sum()) >= _SECTORS - 1
