"""Importing OpenCV, whose desktop build fails on a server with no display."""

from importlib import import_module
from typing import Any

from .errors import MVEditError
from .host import Host


def opencv(host: Host) -> Any:
    try:
        return host.progress.wait_for(lambda: import_module("cv2"))
    except ImportError as error:
        raise MVEditError(
            f"OpenCV cannot start: {error}. Run: "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        ) from error
