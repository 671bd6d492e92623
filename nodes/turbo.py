"""Nodes for one-step models."""

from contextlib import nullcontext
from typing import Any, get_args

from comfy_api.latest import io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.editors.three_way import SamplerSettings
from ..mvedit_core.editors.turbo import CANNY, TurboNetworks, load_networks, managed_turbo
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.guidance.settings import SEED_STEPS, GuidanceSettings, Mode, PaperSettings
from ..mvedit_core.matching.match_set import Matches
from .adapters.host import comfy_host
from .adapters.ip2p import ComfySampler
from .editing import PaperSocket, edit_or_try
from .support import widgets as w
from .support.checks import PromptChecked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket

TurboSocket = io.Custom("MVEDIT_TURBO")


class LoadTurbo(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditLoadTurbo",
            display_name="Load pix2pix-turbo",
            category=CATEGORY,
            description="SD-Turbo with the edge-to-image checkpoint. They download on first use.",
            outputs=[TurboSocket.Output("turbo")],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(load_networks(comfy_host()))


class TurboSeedOptimize(PromptChecked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        other = "An InstructPix2Pix model, to run in one step. Link this or turbo, but not both."
        return io.Schema(
            node_id="TurboSeedOptimize",
            display_name="Edit Views (One Step)",
            category=CATEGORY,
            description="Optimises a one-step model's starting latent, so that the views agree.",
            has_intermediate_output=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The views to edit, best with a selection."),
                io.String.Input(
                    "prompt",
                    default="a photo of a bear made of jade",
                    multiline=True,
                    tooltip="For pix2pix-turbo, describe the result, such as: a bear made of "
                    "jade. Do not give an instruction.",
                ),
                w.seed(),
                io.Combo.Input(
                    "guidance",
                    list(get_args(Mode)),
                    tooltip="How the views are made to agree. fast compares whole images. "
                    "paper compares patches, and is much slower. off edits each photo "
                    "alone.",
                ),
                io.Int.Input(
                    "steps",
                    default=0,
                    min=0,
                    max=1000,
                    advanced=True,
                    tooltip="Optimisation steps for each view. 0 means {fast}, or {paper} "
                    "with paper guidance.".format(**SEED_STEPS),
                ),
                *(
                    io.Int.Input(
                        f"canny_{end}",
                        default=value,
                        min=0,
                        max=1000,
                        advanced=True,
                        tooltip="Lower thresholds keep more of the photo's edges.",
                    )
                    for end, value in zip(("low", "high"), CANNY, strict=True)
                ),
                TurboSocket.Input("turbo", optional=True, tooltip="From Load pix2pix-turbo."),
                MatchesSocket.Input(
                    "matches",
                    optional=True,
                    tooltip="From a Match Views node. Needed unless guidance is off.",
                ),
                io.Model.Input("model", optional=True, tooltip=other),
                io.Clip.Input("clip", optional=True, tooltip="From the same loader as the model."),
                io.Vae.Input("vae", optional=True, tooltip="From the same loader as the model."),
                PaperSocket.Input(
                    "paper", optional=True, tooltip="Other settings for the paper's loss."
                ),
                w.anchors(),
                w.tries(),
                w.reshape(),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(
        cls,
        views: Views,
        prompt: str,
        seed: int,
        guidance: Mode,
        steps: int,
        canny_low: int,
        canny_high: int,
        turbo: TurboNetworks | None = None,
        matches: Matches | None = None,
        model: Any = None,
        clip: Any = None,
        vae: Any = None,
        paper: PaperSettings = GuidanceSettings.paper,
        anchors: Views | None = None,
        tries: int = 0,
        reshape: bool = False,
    ) -> io.NodeOutput:
        if [part is None for part in (model, clip, vae)] != [turbo is not None] * 3:
            raise MVEditError("Link either Load pix2pix-turbo, or a model with its clip and vae.")
        steps = steps or SEED_STEPS.get(guidance, 0)
        settings = GuidanceSettings(mode=guidance, paper=paper, seed_steps=steps, reshape=reshape)
        with (
            nullcontext(ComfySampler(model, clip, vae, prompt, SamplerSettings(steps=1), True))
            if turbo is None
            else managed_turbo(turbo, prompt, comfy_host(), (canny_low, canny_high))
        ) as editor:
            return edit_or_try(views, matches, editor, settings, seed, anchors, tries)


NODES = [LoadTurbo, TurboSeedOptimize]
