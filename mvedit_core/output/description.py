"""What `mvedit inspect` says of a capture or a splat."""

from pathlib import Path
from typing import Any

from ..capture.camera import Camera
from ..capture.loading import CAMERA_SUFFIXES, read_capture
from ..capture.recovery import video
from ..host import Host
from ..splats.files import read_stored_splat


def is_splat(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() not in {*CAMERA_SUFFIXES, ".zip", *video.SUFFIXES}


def _fields(camera: Camera) -> dict[str, Any]:
    known: dict[str, Any] = {name: getattr(camera, name) for name in ("fx", "fy", "cx", "cy")}
    known["world_to_camera"] = camera.world_to_camera.tolist()
    size = {"width": camera.width, "height": camera.height}
    return size | (known if camera.is_known else dict.fromkeys(known))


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
    views = [{"name": photo.name, **_fields(photo.camera)} for photo in capture.photos]
    return {
        "kind": "capture",
        "views": views,
        "skipped": [{"name": name, "reason": reason} for name, reason in capture.skipped.items()],
        "points": len(capture.points),
        "notes": capture.notes,
    }
