"""What `mvedit inspect` says of a capture or a splat."""

from pathlib import Path
from typing import Any

from .capture.loading import read_capture
from .splats.files import read_splat


def is_splat(path: Path) -> bool:
    return path.suffix.lower() == ".ply" or (path.is_file() and path.suffix.lower() != ".json")


def describe(path: Path) -> dict[str, Any]:
    if is_splat(path):
        splat = read_splat(path)
        bounds = [splat.means.amin(0).tolist(), splat.means.amax(0).tolist()]
        return {
            "kind": "splat",
            "count": len(splat),
            "sh_degree": splat.sh_degree,
            "bounds": bounds,
        }
    capture = read_capture(path)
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
