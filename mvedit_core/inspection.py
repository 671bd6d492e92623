"""What `mvedit inspect` says of a capture or a splat."""

from pathlib import Path
from typing import Any

from .capture.loading import CAMERA_SUFFIXES, read_capture
from .host import Host
from .splats.files import read_stored_splat


def is_splat(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in {*CAMERA_SUFFIXES, ".zip"}


def describe(path: Path, host: Host) -> dict[str, Any]:
    if is_splat(path):
        stored = read_stored_splat(path, host)
        splat = stored.cleaned(path.name)
        return {
            "kind": "splat",
            "count": len(splat),
            "dropped": len(stored) - len(splat),
            "sh_degree": splat.sh_degree,
            "bounds": [splat.means.amin(0).tolist(), splat.means.amax(0).tolist()],
        }
    capture = read_capture(path, host)
    views = [
        {"name": p.name, **vars(p.camera), "world_to_camera": p.camera.world_to_camera.tolist()}
        for p in capture.photos
    ]
    return {
        "kind": "capture",
        "views": views,
        "skipped": [{"name": name, "reason": reason} for name, reason in capture.skipped.items()],
        "points": len(capture.points),
        "notes": capture.notes,
    }
