"""Loading a capture together with edits of its photos that lie in a folder."""

from dataclasses import replace
from pathlib import Path

from ..errors import MVEditError
from ..host import Host
from .loading import load_views, read_capture
from .pictures import read_header
from .stored import Capture
from .transforms import FILENAME
from .views import Views, stem_of


def load_edits(capture: Capture, folder: Path, host: Host, size: int) -> tuple[Views, list[str]]:
    """The edited views, at no more than their own size, and what a user should be told.

    The folder holds pictures aligned with the photos as stored, or is the output of an edit.
    """
    root = (
        folder.parent
        if folder.name == "images" and (folder.parent / "report.json").exists()
        else folder
    )
    is_output = (root / FILENAME).exists() and (root / "report.json").exists()
    edits = read_capture(root, host) if is_output else capture.with_pictures(folder)
    size = min(size, max(max(read_header(photo.path)[0]) for photo in edits.photos))
    found = {view.stem: view for view in load_views(edits, host, size)}
    kept = [photo for photo in capture.photos if stem_of(photo.name) in found]
    photos = load_views(replace(capture, photos=kept), host, size)
    pairs = [(photo, found[photo.stem]) for photo in photos]
    if not pairs or not all(photo.camera.is_like(edit.camera) for photo, edit in pairs):
        raise MVEditError(
            f"{folder} is an edit of another capture, or was made with other cameras."
        )
    items = tuple(replace(edit, camera=photo.camera) for photo, edit in pairs)
    notes = [f"{len(kept)} of the {len(capture.photos)} photos have an edit."]
    return replace(photos, items=items, unedited=photos), notes * (len(kept) < len(capture.photos))
