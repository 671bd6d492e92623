"""Recovering the cameras of bare photos."""

import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from ..errors import MVEditError
from ..host import Host
from ..imaging.files import read_focal_length
from ..imaging.operations import resize, to_pil
from ..runtime.cache import Tensors
from ..runtime.digests import digest, remembered_sha256
from ..runtime.scratch import TemporaryFolder
from .camera import Camera
from .lens import Lens
from .points import finite_points
from .recovery.similarity import separations_by_appearance
from .stored import Capture, Photo

_SIDE = 1200  # of the copies that features are found in
_ALL_PAIRS, _ALIKE = 24, 8  # up to so many photos all pairs are tried; else so many for each
_ENOUGH = 0.95  # of the photos; if fewer are placed, the thorough way is tried
_SHARED = 30  # features; with fewer, two photos have nothing in common
_HOW = (
    "Walk around the subject, with a photo every step or two, so that each shares most of its "
    "content with the one before."
)


def _key(capture: Capture) -> str:
    return digest("sfm", *((remembered_sha256(p.path), p.turns) for p in capture.photos))


def was_recovered(capture: Capture, host: Host) -> bool:
    """Whether `with_cameras` would find its cameras in the cache."""
    found = None if capture.has_cameras else host.store.find(_key(capture))
    return bool(found and len(found["cameras"]))


def with_cameras(capture: Capture, host: Host) -> Capture:
    """The capture itself if it has cameras. Photos that cannot be placed are skipped, by name."""
    if capture.has_cameras:
        return capture
    if len(capture.photos) < 2:
        raise MVEditError(f"One photo shows no depth, so it has no camera to recover. {_HOW}")
    found = host.store.get(_key(capture), lambda: _reconstruct(capture.photos, host))
    if not len(found["cameras"]) and found["most_shared"] < _SHARED:
        raise MVEditError(
            f"No two of the photos share enough detail for their cameras to be recovered. {_HOW} "
            "Avoid blur, blank walls and reflections."
        )
    if not len(found["cameras"]):
        raise MVEditError(
            "The photos overlap but show no depth: the camera only turned on the spot, or hardly "
            f"moved. {_HOW}"
        )
    placed = {int(row[0]): row[1:] for row in found["cameras"].numpy()}
    lost = (photo.name for number, photo in enumerate(capture.photos) if number not in placed)
    return replace(
        capture,
        photos=[_placed(capture.photos[number], placed[number]) for number in sorted(placed)],
        skipped=capture.skipped
        | dict.fromkeys(lost, "it shares too little with the others to be placed"),
        points=finite_points(found["positions"].numpy(), found["colours"].numpy()),
        notes=[*capture.notes, f"Recovered {len(placed)} of {len(capture.photos)} cameras."],
    )


def _placed(photo: Photo, row: np.ndarray) -> Photo:  # [18]
    width, height, focal, cx, cy, radial = row[:6].tolist()
    pose = np.vstack([row[6:].reshape(3, 4), [0, 0, 0, 1]])
    camera = Camera(int(width), int(height), focal, focal, cx, cy, pose).turned(-photo.turns % 4)
    camera = camera.resized(photo.camera.width, photo.camera.height)
    return replace(photo, camera=camera, lens=Lens("SIMPLE_RADIAL", (radial,)))


def _reconstruct(photos: list[Photo], host: Host) -> Tensors:
    if find_spec("pycolmap") is None:
        raise ModuleNotFoundError(name="pycolmap")
    scratch, names, thumbnails = TemporaryFolder(host.temporary_folder), [], []
    for number, photo in enumerate(host.progress.track("Preparing photos", photos)):
        image = photo.upright(_SIDE)
        lens = digest(image.shape, read_focal_length(photo.path))  # such photos share a camera
        names.append(f"{lens}/{number:05}.jpg")
        (path := scratch.folder / "images" / names[-1]).parent.mkdir(parents=True, exist_ok=True)
        to_pil(image).save(path, quality=97)
        thumbnails.append(resize(image, 48, 48))
    nearest = separations_by_appearance(thumbnails).argsort(1)[
        :, : 1 + (_ALL_PAIRS if len(photos) <= _ALL_PAIRS else _ALIKE)
    ]
    pairs = {(a, b) for a, row in enumerate(nearest.tolist()) for b in (*row, a - 1, a - 2)}
    pairs = sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1] >= 0})
    (scratch.folder / "pairs.txt").write_text("".join(f"{names[a]} {names[b]}\n" for a, b in pairs))
    quick = _run(scratch.folder, [], host)
    if len(quick["cameras"]) >= _ENOUGH * len(photos):
        return quick
    return max(_run(scratch.folder, ["thorough"], host), quick, key=lambda r: len(r["cameras"]))


def _run(folder: Path, words: list[str], host: Host) -> Tensors:
    """The program prints a line as each of its first two stages ends."""
    stage = " ".join(["Recovering cameras", *(f"({word})" for word in words)])
    command = [sys.executable, Path(__file__).parent / "recovery/sfm_process.py", folder, *words]
    with (
        (folder / "log.txt").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            assert process.stdout
            for _ in host.progress.track(stage, range(3)):
                host.progress.wait_for(process.stdout.readline)
            host.progress.wait_for(process.communicate)
        finally:
            process.kill()
    if process.returncode:
        last = (folder / "log.txt").read_text(errors="replace").strip().splitlines()[-1:]
        raise MVEditError(f"pycolmap stopped, with code {process.returncode}: {''.join(last)}")
    with np.load(folder / "result.npz") as arrays:
        return {name: torch.tensor(arrays[name]) for name in arrays}
