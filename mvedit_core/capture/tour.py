"""A smooth camera path that stays close to where the photos were taken."""

from dataclasses import replace

import numpy as np

from .camera import Camera, separations, spread_order

FRAMES, FRAME_RATE = 144, 24
_STOPS = 16


def tour(cameras: list[Camera], frames: int) -> list[Camera]:
    distances = separations(cameras)
    order = spread_order(distances)[:_STOPS].tolist()
    stops = [s for at, s in enumerate(order) if distances[s, order[:at]].min(initial=1) > 1e-6]
    if len(stops) == 1:
        return [cameras[0]] * frames
    route = short_route(stops, distances)
    times = np.cumsum([0, *distances[route[:-1], route[1:]]])
    stations = [replace(cameras[0], world_to_camera=cameras[s].world_to_camera) for s in route]
    return along(stations, times, np.linspace(0, times[-1], frames))


def along(stops: list[Camera], times: np.ndarray, moments: np.ndarray) -> list[Camera]:  # [N], [F]
    """The first camera, at each moment of a smooth move that reaches each stop at its time."""
    from scipy.interpolate import CubicSpline
    from scipy.spatial.transform import Rotation, RotationSpline

    poses = np.array([stop.camera_to_world for stop in stops])
    path = np.tile(np.eye(4), (len(moments), 1, 1))
    path[:, :3, 3] = CubicSpline(times, poses[:, :3, 3], bc_type="natural")(moments)
    turns = RotationSpline(times, Rotation.from_matrix(poses[:, :3, :3]))
    path[:, :3, :3] = turns(moments).as_matrix()  # pyright: ignore[reportAttributeAccessIssue]
    return [replace(stops[0], world_to_camera=np.linalg.inv(pose)) for pose in path]


def short_route(stops: list[int], distances: np.ndarray) -> list[int]:  # [N, N]
    """The shortest of the routes that always go on to the nearest stop."""
    routes = [[start] for start in stops]
    for route in routes:
        while left := [stop for stop in stops if stop not in route]:
            route.append(left[distances[route[-1], left].argmin()])
    return min(routes, key=lambda route: distances[route[:-1], route[1:]].sum())
