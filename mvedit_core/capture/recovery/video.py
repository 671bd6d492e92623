"""Sharp, well-spread frames of a video."""

import math
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import MVEditError, parsing
from ...host import Host
from ...imaging.operations import box_blur, from_pil, resize
from ...runtime import limits
from ...runtime.digests import digest
from ...runtime.files import stamp
from ..formats.photos import capture_of
from ..stored import Capture

SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts")
MOST_FRAMES = 120
_FORMATS = "mov,matroska,avi,mpegts"  # some others, such as playlists, open further files
_MOVED = 0.1  # what a frame's correlation with the last chosen place must have fallen by
_BLURRED = 0.4  # of the sharpness of the frames around it
Source = Path | BinaryIO
Window = tuple[float, float]  # seconds


def decoded(source: Source, host: Host, window: Window = (0, math.inf)) -> Iterator[Any]:
    """PyAV's frames."""
    av, name = import_module("av"), source if isinstance(source, Path) else "The video"
    if not isinstance(source, Path):
        source.seek(0)
    try:
        with (
            parsing(name),
            av.open(
                str(source) if isinstance(source, Path) else source,
                "r",
                options={"format_whitelist": _FORMATS},
            ) as video,
        ):
            if not video.streams.video:
                raise ValueError("it has no images")
            stream = video.streams.video[0]
            codec = stream.codec_context
            limits.PIXELS.check(codec.width * codec.height, name)
            limits.FRAMES.check(stream.frames, name)
            codec.thread_type = "AUTO"
            for number, frame in enumerate(video.decode(stream)):
                limits.FRAMES.check(number + 1, name)
                host.progress.update("Reading the video", number, max(stream.frames, number + 2))
                if window[0] <= max(0, frame.time or 0) < window[1]:
                    yield frame
            host.progress.update("Reading the video", stream.frames, stream.frames)
    except av.FFmpegError as error:
        raise MVEditError(f"{name} cannot be read as a video: {error.strerror}.") from error


def upright(frame: Any) -> Tensor:  # [3, H, W]
    return from_pil(frame.to_image()).rot90(round(frame.rotation / 90), (1, 2))


def read_video(source: Source, host: Host, window: Window = (0, math.inf)) -> Capture:
    def choose() -> dict[str, Tensor]:
        return {"chosen": torch.tensor(choose_frames(decoded(source, host, window)))}

    is_file = isinstance(source, Path)
    entry = host.store.get(digest("frames", stamp(source), window), choose) if is_file else choose()
    if not (chosen := set(entry["chosen"].tolist())):
        raise MVEditError("The video has no frames.")
    frames = enumerate(decoded(source, host, window))
    capture = capture_of(
        ((f"frame_{n:05}.png", upright(f)) for n, f in frames if n in chosen), host
    )
    capture.notes.append(f"Took {len(chosen)} frames of the video.")
    return capture


def choose_frames(frames: Iterator[Any]) -> list[int]:
    """A new stretch starts whenever the image has moved on, and gives its sharpest frame."""
    stretches: list[tuple[float, int]] = []  # the best sharpness, and its frame
    start = torch.zeros(32 * 32)
    for number, frame in enumerate(frames):
        image = (
            torch.from_numpy(
                frame.to_ndarray(width=320, height=320, format="gray", interpolation="AREA")
            )[None]
            / 255
        )
        sharpness = float((image - box_blur(image, 1)).square().mean())
        layout = resize(image, 32, 32).flatten()
        layout = F.normalize(layout - layout.mean(), dim=0)
        if not stretches or (sharpness and 1 - layout @ start > _MOVED):
            start = layout
            stretches.append((sharpness, number))
        stretches[-1] = max(stretches[-1], (sharpness, number))
    sharp = [
        stretch
        for at, stretch in enumerate(stretches)
        if stretch[0] >= _BLURRED * np.median([s for s, _ in stretches[max(0, at - 3) : at + 4]])
    ]
    groups = np.array_split(np.arange(len(sharp)), max(1, min(MOST_FRAMES, len(sharp))))
    return [max(sharp[at] for at in group)[1] for group in groups if len(group)]
