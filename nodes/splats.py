"""Nodes that load, train and blend splats."""

from typing import Any, get_args

from comfy_api.latest import Types, io, ui

from ..mvedit_core.capture.views import Views
from ..mvedit_core.matching.match_set import Matches
from ..mvedit_core.sparse.training import train_sparse
from ..mvedit_core.splats.align.check import aligned_if_possible
from ..mvedit_core.splats.blending import blend
from ..mvedit_core.splats.files import FORMATS, format_of, read_counted_splat, usual_up
from ..mvedit_core.splats.finetuning import FinetuneSettings, ScheduleName, finetune_splat
from ..mvedit_core.splats.optim.refitting import Geometry
from ..mvedit_core.splats.training import train_splat
from .adapters.host import comfy_host
from .support import folders
from .support.checks import Checked
from .support.sockets import (
    CATEGORY,
    MatchesSocket,
    Orientation,
    ViewsSocket,
    from_splat,
    orientation_of,
    to_splat,
)


class LoadSplat(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadSplat",
            display_name="Load Splat",
            category=CATEGORY,
            description="Loads a PLY, compressed PLY, .splat or SPZ file, with all its SH bands.",
            has_intermediate_output=True,
            inputs=[
                io.Combo.Input(
                    "file",
                    folders.listing(lambda path: path.suffix.lower()[1:] in FORMATS),
                    tooltip=f"A file {folders.WHERE}.",
                )
            ],
            outputs=[io.Splat.Output("splat")],
        )

    @classmethod
    def validate_inputs(cls, file: str | None) -> bool | str:
        return folders.check(file)

    @classmethod
    def fingerprint_inputs(cls, file: str | None) -> str | float:
        return folders.fingerprint(file)

    @classmethod
    def execute(cls, file: str) -> io.NodeOutput:
        splat, summary = read_counted_splat(path := folders.resolve(file), comfy_host())
        orientation = Orientation(usual_up=usual_up(format_of(path)))
        return io.NodeOutput(to_splat(splat, orientation), ui=ui.PreviewText(summary))


class TrainSplat(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditTrainSplat",
            display_name="Train Splat",
            category=CATEGORY,
            description="Trains a splat from photos. The result is cached on disk.",
            inputs=[
                ViewsSocket.Input("views", tooltip="The views to train on."),
                io.Int.Input(
                    "steps",
                    default=0,
                    min=0,
                    max=100_000,
                    tooltip="Number of training steps. 0 chooses a number for this machine, "
                    "which takes about five minutes on two CPU cores.",
                ),
                MatchesSocket.Input(
                    "matches",
                    optional=True,
                    tooltip="For up to six views. With matches, extra views are made between "
                    "them before training.",
                ),
            ],
            outputs=[io.Splat.Output("splat")],
        )

    @classmethod
    def execute(cls, views: Views, steps: int, matches: Matches | None = None) -> io.NodeOutput:
        host = comfy_host()
        splat = (
            train_sparse(views, matches, host, steps)
            if matches
            else train_splat(views, host, steps)
        )
        return io.NodeOutput(to_splat(splat, Orientation(views.cameras)))


class SplatFinetune(Checked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SplatFinetune",
            display_name="Fine-Tune Splat",
            category=CATEGORY,
            description="Fits a splat to the edited views.",
            inputs=[
                io.Splat.Input("splat", tooltip="The unedited splat."),
                ViewsSocket.Input("views", tooltip="The edited views."),
                io.Int.Input(
                    "epochs",
                    default=FinetuneSettings.epochs,
                    min=1,
                    max=1000,
                    tooltip="Maximum number of training passes over the views.",
                ),
                io.Combo.Input(
                    "schedule",
                    list(get_args(ScheduleName)),
                    optional=True,
                    advanced=True,
                    tooltip="fast changes the colours first, and stops early. paper runs "
                    "every epoch.",
                ),
                io.Combo.Input(
                    "geometry",
                    list(get_args(Geometry)),
                    optional=True,
                    tooltip="frozen changes only colours. free also moves Gaussians. grow "
                    "also adds Gaussians, for new shapes. auto chooses for you.",
                ),
            ],
            outputs=[io.Splat.Output("splat")],
        )

    @classmethod
    def execute(cls, splat: Types.SPLAT, views: Views, **settings: Any) -> io.NodeOutput:
        host, start = comfy_host(), from_splat(splat)
        tuned = finetune_splat(start, views, host, FinetuneSettings(**settings))
        cameras = aligned_if_possible(start, views, host).cameras
        return io.NodeOutput(to_splat(tuned, Orientation(cameras)))


class BlendSplats(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditBlendSplats",
            display_name="Blend Splats",
            category=CATEGORY,
            description="Makes an edit weaker, by mixing the edited splat with the original.",
            inputs=[
                io.Splat.Input("original", tooltip="The splat before fine-tuning."),
                io.Splat.Input("edited", tooltip="The splat after fine-tuning."),
                io.Float.Input(
                    "amount",
                    default=0.5,
                    min=0,
                    max=1,
                    step=0.01,
                    tooltip="0 gives the original, and 1 gives the full edit.",
                ),
            ],
            outputs=[io.Splat.Output("splat")],
        )

    @classmethod
    def execute(cls, original: Types.SPLAT, edited: Types.SPLAT, amount: float) -> io.NodeOutput:
        blended = blend(from_splat(original), from_splat(edited), amount)
        return io.NodeOutput(to_splat(blended, orientation_of(edited)))


NODES = [LoadSplat, TrainSplat, SplatFinetune, BlendSplats]
