"""Inputs that several nodes share."""

from comfy_api.latest import io

from ..mvedit_core.capture.loading import DEFAULT_SIZE, MIN_SIZE
from ..mvedit_core.guidance.settings import GuidanceSettings
from .sockets import ViewsSocket


def setting(
    owner: type, name: str, low: float, high: float, tooltip: str, advanced: bool = False
) -> io.Input:
    """A number widget whose type and default are those of a field of a settings class."""
    default = getattr(owner, name)
    options = {
        "default": default,
        "min": low,
        "max": high,
        "tooltip": tooltip,
        "advanced": advanced,
    }
    if isinstance(default, int):
        return io.Int.Input(name, **options)
    return io.Float.Input(name, step=0.01, **options)


def size() -> io.Input:
    tooltip = "Cap on the long side, in pixels. Photos are never enlarged."
    return io.Int.Input("size", default=DEFAULT_SIZE, min=MIN_SIZE, max=16384, tooltip=tooltip)


def seed() -> io.Input:
    tooltip = "A view's noise depends only on this and the view's name."
    return io.Int.Input(
        "seed",
        default=0,
        min=0,
        max=2**64 - 1,
        # A new seed on every Run would start a cancelled job from the beginning.
        control_after_generate=io.ControlAfterGenerate.fixed,
        tooltip=tooltip,
    )


def consistency() -> io.Input:
    return setting(GuidanceSettings, "consistency", 0, 1, "0 leaves each view free; 1 locks it.")


def anchors() -> io.Input:
    tooltip = "Finished views. They stay as they are, and the rest follow them."
    return ViewsSocket.Input("anchors", optional=True, tooltip=tooltip)


def tries() -> io.Input:
    tooltip = (
        "Above 0, only show the first key view with so many seeds. Then set the seed you like."
    )
    return io.Int.Input("tries", default=0, min=0, max=64, optional=True, tooltip=tooltip)


def reshape() -> io.Input:
    tooltip = "Match the edits and not the photos, for edits that change shapes. It edits twice."
    return io.Boolean.Input("reshape", default=False, optional=True, advanced=True, tooltip=tooltip)


def names(name: str, tooltip: str) -> io.Input:
    tooltip += " Names, or numbers from 1, such as: 3, 10-12, IMG_0042."
    return io.String.Input(name, default="", tooltip=tooltip)
