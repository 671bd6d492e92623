"""Photos that have no cameras: a folder of them, or images in memory."""

from collections.abc import Iterable

from torch import Tensor

from ...errors import MVEditError
from ...host import Host
from ...imaging.files import SUFFIXES, read_header, save_picture
from ...runtime import limits
from ...runtime.scratch import TemporaryFolder
from ..camera import Camera
from ..folder import Folder
from ..lens import Lens
from ..stored import Capture


def read_photos(folder: Folder, given: object) -> Capture:
    """Those of its images folder, if it has one. Otherwise all, but for masks."""
    capture, tops = Capture(folder), folder.image_folders[:1]
    files = [
        n
        for n in folder.photos
        if (n.startswith(f"{tops[0]}/") if tops else not n.startswith("masks/"))
    ]
    if not files:
        raise MVEditError(
            f"{given} holds no photos ({', '.join(sorted(SUFFIXES))}). Save HEIC and raw photos as "
            "JPEG first. For a video, give its own file."
        )
    limits.VIEWS.check(len(files), given)
    for file in files:
        capture.add(file, Camera.unknown(*read_header(folder.files[file])[0]), Lens())
    return capture.finish()


def capture_of(pictures: Iterable[tuple[str, Tensor]], host: Host) -> Capture:  # [3 or 4, H, W]
    """From each image's file name and pixels."""
    scratch = TemporaryFolder(host.temporary_folder)
    for name, picture in pictures:
        save_picture(picture, scratch.folder / name)
    return read_photos(Folder(scratch.folder, scratch), "The batch")
