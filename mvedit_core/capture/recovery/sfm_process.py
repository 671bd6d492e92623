"""Structure from motion with pycolmap, as a program: `python sfm_process.py FOLDER [thorough]`.

In a process of its own it can be cancelled, and cannot take its host down. FOLDER holds
`images/<lens>/<number>.jpg` and `pairs.txt`, and gets `result.npz`. It imports nothing of ours.
"""

import os
import sys
import zlib  # noqa: F401  # pycolmap corrupts the heap if it is imported first
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap

_LEAST_PARALLAX = 1.0  # degrees, at the median point
_BY_HOMOGRAPHY = {4, 5, 6}  # COLMAP's kinds of pair: planar, panoramic, or either
_FOCAL_LENGTHS = np.geomspace(0.3, 5, 200)  # in long sides
_LEAST_STRETCH = 0.1  # of the motion. Moving along a flat wall has about 1, and turning has none


def reconstruct(folder: Path, thorough: bool) -> dict[str, Any]:
    colmap: Any = pycolmap
    database, images = folder / f"{thorough}.db", folder / "images"
    colmap.set_random_seed(0)
    # Wide baselines need features that follow the slant of a surface, and more of them.
    sift = {"estimate_affine_shape": True, "max_num_features": 12_000, "peak_threshold": 0.003}
    sift = sift if thorough else {"max_num_features": 3000}
    colmap.extract_features(
        database, images, camera_mode=colmap.CameraMode.PER_FOLDER,
        extraction_options={"sift": sift, "num_threads": min(8, os.cpu_count() or 1)},
    )  # fmt: skip
    print(flush=True)
    colmap.match_image_pairs(
        database,
        {"sift": {"max_ratio": 0.9 if thorough else 0.8}},
        {"match_list_path": folder / "pairs.txt"},
        {"ransac": {"random_seed": 0}},
    )
    print(flush=True)
    options = {
        "min_model_size": 2,
        "max_num_models": 4,
        "random_seed": 0,
        "ba_global_frames_ratio": 1.4,
        "ba_global_points_ratio": 1.4,
        "ba_global_max_refinements": 2,
        "ba_local_max_refinements": 1,
        "triangulation": {"ignore_two_view_tracks": not thorough},
        "mapper": {"abs_pose_min_num_inliers": 15, "abs_pose_min_inlier_ratio": 0.15}
        if thorough
        else {},
    }
    with colmap.Database.open(database) as opened:
        pairs = [pair for pair in opened.read_two_view_geometries()[1] if len(pair.inlier_matches)]
        lens = opened.read_all_cameras()[0]
    most_shared = max((len(pair.inlier_matches) for pair in pairs), default=0)
    result: dict[str, Any] = {"most_shared": most_shared, "cameras": np.zeros((0, 19))}
    # COLMAP can explain a turn by a wrong focal length and a false movement.
    if all(_only_turns(pair, lens.width, lens.height) for pair in pairs):
        return result
    models = colmap.incremental_mapping(database, images, folder / f"models-{thorough}", options)
    if solid := [model for model in models.values() if _parallax(model) > _LEAST_PARALLAX]:
        result |= _arrays(max(solid, key=lambda model: model.num_reg_images()))
    return result


def _only_turns(pair: Any, width: int, height: int) -> bool:
    """Whether a homography explains the pair's matches, and is a rotation at some focal length."""
    if int(pair.config) not in _BY_HOMOGRAPHY or pair.H is None:
        return False
    focals = max(width, height) * _FOCAL_LENGTHS
    lenses = np.array([[[f, 0, width / 2], [0, f, height / 2], [0, 0, 1]] for f in focals])
    turns = np.linalg.inv(lenses) @ (pair.H / np.cbrt(np.linalg.det(pair.H))) @ lenses
    stretch = np.ptp(np.linalg.svd(turns, compute_uv=False), axis=1)
    motion = np.linalg.norm(turns - np.eye(3), axis=(1, 2))
    return bool((stretch < _LEAST_STRETCH * motion).any())


def _parallax(model: Any) -> float:
    centres = {n: model.images[n].projection_center() for n in model.reg_image_ids()}
    cosines = []
    for point in model.points3D.values():
        rays = np.array([centres[seen.image_id] for seen in point.track.elements]) - point.xyz
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        cosines.append((rays @ rays.T).min())
    return float(np.degrees(np.arccos(min(1, np.median(cosines or [1])))))


def _arrays(model: Any) -> dict[str, np.ndarray]:
    """A camera's row: its photo's number, width, height, f, cx, cy, k, and a 3x4 pose."""
    rows = []
    for image in (model.images[number] for number in model.reg_image_ids()):
        lens, pose = image.camera, image.cam_from_world().matrix()
        rows.append([int(Path(image.name).stem), lens.width, lens.height, *lens.params, *pose.flat])
    points = list(model.points3D.values())
    return {
        "cameras": np.array(rows),
        "positions": np.array([point.xyz for point in points]),
        "colours": np.array([point.color for point in points]),
    }


if __name__ == "__main__":
    np.savez(Path(sys.argv[1], "result.npz"), **reconstruct(Path(sys.argv[1]), len(sys.argv) > 2))
