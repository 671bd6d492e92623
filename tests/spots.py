"""Captures of one bright spot, which must land where the loaded camera projects its point."""

import json

import numpy as np
import pycolmap
import torch
import twin
from PIL import ExifTags, Image

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.imaging.operations import pixel_centres

WIDTH, HEIGHT = 320, 240
POSE = twin.tilted_camera().world_to_camera
POINT = np.linalg.inv(POSE)[:3] @ [0.8, -0.55, 2.0, 1]  # near a corner, where lenses distort most
LENSES = {
    "SIMPLE_PINHOLE": [300, 160, 120],
    "PINHOLE": [300, 280, 150, 128],
    "RADIAL": [300, 150, 128, 0, 0],
    "SIMPLE_RADIAL": [300, 150, 128, -0.15],
    "OPENCV": [300, 280, 150, 128, 0.15, -0.05, 0.01, -0.02],
    "OPENCV_FISHEYE": [300, 280, 150, 128, 0.05, 0.01, 0, 0],
}


def spot_photo(path, model="PINHOLE", scale=1.0, orientation=1):
    """A dark photo with a bright spot where COLMAP's own camera sees POINT."""
    camera = pycolmap.Camera(model=model, width=WIDTH, height=HEIGHT, params=LENSES[model])
    centre = torch.tensor(camera.img_from_cam(POSE[:3] @ [*POINT, 1])) * scale
    offsets = pixel_centres(round(WIDTH * scale), round(HEIGHT * scale)) - centre
    spot = 255 * torch.exp(-offsets.square().sum(-1) / (18 * scale**2))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(spot.round().byte().numpy()).convert("RGB").save(
        path, exif=exif, **({} if path.suffix == ".tif" else {"quality": 98})
    )


def colmap_model(folder, names, model="PINHOLE", binary=False):
    folder.mkdir(parents=True)
    x, y, z, w = pycolmap.Rotation3d(POSE[:3, :3]).quat
    pose = " ".join(map(str, [w, x, y, z, *POSE[:3, 3]]))
    lens = " ".join(map(str, LENSES[model]))
    (folder / "cameras.txt").write_text(f"1 {model} {WIDTH} {HEIGHT} {lens}\n")
    lines = [f"{number} {pose} 1 {name}\n\n" for number, name in enumerate(names, 1)]
    (folder / "images.txt").write_text("# photos\n" + "".join(lines), encoding="utf-8")
    (folder / "points3D.txt").write_text(f"1 {' '.join(map(str, POINT))} 10 20 30 0\n")
    if binary:
        reconstruction = pycolmap.Reconstruction(folder)
        for path in folder.iterdir():
            path.unlink()
        reconstruction.write_binary(folder)


def transforms(names, **more):
    matrix = (np.linalg.inv(POSE) @ np.diag([1, -1, -1, 1])).tolist()
    frames = [{"file_path": name, "transform_matrix": matrix} for name in names]
    intrinsics = dict(zip(("fl_x", "fl_y", "cx", "cy"), LENSES["PINHOLE"], strict=True))
    return {"w": WIDTH, "h": HEIGHT, **intrinsics, "frames": frames, **more}


def inria_cameras(names):
    pose = np.linalg.inv(POSE)
    camera = {"width": WIDTH, "height": HEIGHT, "fx": 300, "fy": 300}
    camera |= {"position": pose[:3, 3].tolist(), "rotation": pose[:3, :3].tolist()}
    return [{"id": number, "img_name": name, **camera} for number, name in enumerate(names)]


def llff_rows(count):
    right, down, forward, centre = np.linalg.inv(POSE)[:3].T
    matrix = np.column_stack([down, right, -forward, centre, [HEIGHT, WIDTH, 300]])
    return np.tile([*matrix.flat, 1, 10], (count, 1))


def write(folder, document):
    (folder / "transforms.json").write_text(json.dumps(document))


def assert_spot_on_point(views):
    for view in views:
        light = (view.image()[1] - 0.1).clamp(min=0)[..., None]
        spot = (light * pixel_centres(view.camera.width, view.camera.height)).sum(
            (0, 1)
        ) / light.sum()
        expected = view.camera.project(torch.tensor(POINT).float())[0]
        assert (spot - expected).norm() < 0.15


def load(folder, host, size=200):
    return load_views(read_capture(folder), host, size)
