"""Reading LLFF's poses_bounds.npy."""

import numpy as np

from ...errors import MVEditError, parsing
from ...runtime import limits
from ..camera import Camera, inverse_of_pose
from ..folder import Folder
from ..lens import Lens
from ..stored import Capture


def read_llff(folder: Folder, name: str) -> Capture:
    """It names no photos: its rows belong to them in the order of their names."""
    capture, path = Capture(folder), folder.files[name]
    with parsing(path):
        try:
            rows = np.array(np.lib.format.open_memmap(path, "r"), float)
        except Exception as error:  # its header is Python source, and fails as that does
            raise ValueError(error) from error
        if rows.ndim != 2 or rows.shape[1] != 17:
            raise ValueError(f"its shape is {rows.shape}, and not (photos, 17)")
        limits.VIEWS.check(len(rows), path)
        photos = folder.in_first_image_folder()
        if len(photos) != len(rows):
            raise MVEditError(
                f"{path} has {len(rows)} cameras, and its images folder {len(photos)} photos. It "
                "holds no names, so they cannot be paired. Restore the photos that it was made for."
            )
        for file, row in zip(photos, rows, strict=True):
            down, right, back, centre, (height, width, focal) = row[:15].reshape(3, 5).T
            pose = inverse_of_pose(np.stack([right, down, -back, centre], axis=1))
            camera = Camera(round(width), round(height), focal, focal, width / 2, height / 2, pose)
            capture.add(file, camera, Lens())
    return capture.finish()
