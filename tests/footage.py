"""Making videos, and comparing recovered cameras with true ones."""

import av
import numpy as np
from scipy.spatial.transform import Rotation

from mvedit_core.imaging.operations import to_pil


def degrees_apart(ours, theirs):
    """The worst difference between two sets of cameras' rotations, after the best common turn."""
    a, b = (Rotation.from_matrix([c.world_to_camera[:3, :3] for c in s]) for s in (ours, theirs))
    turns = a.inv() * b
    return np.degrees((turns * turns.mean().inv()).magnitude()).max()


def write_video(images, path, rotation=0):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("h264", 24, options={"crf": "12"})
        stream.height, stream.width = images[0].shape[1:]
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_image(to_pil(image))))
        video.mux(stream.encode())
