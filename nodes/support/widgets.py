"""Inputs that several nodes share."""

from comfy_api.latest import io

from ...mvedit_core.capture.loading import DEFAULT_SIZE, MIN_SIZE
from ...mvedit_core.guidance.settings import GuidanceSettings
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
    tooltip = "Photos are shrunk to this long side, in pixels. They are never enlarged."
    return io.Int.Input("size", default=DEFAULT_SIZE, min=MIN_SIZE, max=16384, tooltip=tooltip)


def seed() -> io.Input:
    tooltip = (
        "The same seed gives the same result. Keep it fixed, so that a cancelled run can resume."
    )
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
    return setting(
        GuidanceSettings,
        "consistency",
        0,
        1,
        "How strongly the views must agree. 0 leaves each view alone, and 1 "
        "makes them agree fully.",
    )


def anchors() -> io.Input:
    tooltip = "Finished views. They stay unchanged, and the other views are made to match them."
    return ViewsSocket.Input("anchors", optional=True, tooltip=tooltip)


def tries() -> io.Input:
    tooltip = "Number of seeds to preview on one view. 0 runs the full edit."
    return io.Int.Input("tries", default=0, min=0, max=64, optional=True, tooltip=tooltip)


def reshape() -> io.Input:
    tooltip = (
        "Turn this on if the edit adds new shapes, so that the splat gets Gaussians for them. A "
        "sampler then edits each view twice, and matches the edits."
    )
    return io.Boolean.Input("reshape", default=False, optional=True, advanced=True, tooltip=tooltip)


def second_round() -> io.Input:
    tooltip = (
        "Link the unedited splat to add a second round. The splat is fitted to the edits, and the "
        "model then cleans its renders."
    )
    return io.Splat.Input("second_round", optional=True, tooltip=tooltip)


def names(name: str, tooltip: str) -> io.Input:
    tooltip += " Names, or numbers from 1, such as: 3, 10-12, IMG_0042."
    return io.String.Input(name, default="", tooltip=tooltip)
