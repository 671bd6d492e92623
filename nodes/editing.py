"""Nodes that edit views."""

from typing import Any, get_args

from comfy_api.latest import io

from ..mvedit_core.capture.views import Views
from ..mvedit_core.editing import edit_views
from ..mvedit_core.editors.practice.networks import INSTRUCTIONS
from ..mvedit_core.editors.three_way import SamplerSettings
from ..mvedit_core.guidance.settings import GuidanceSettings, Mode, PaperSettings
from ..mvedit_core.matching.matches import Matches
from ..mvedit_core.perceptual import MIN_SIDE
from .host import comfy_host
from .practice import load_practice_editor
from .sampler import ComfySampler
from .sockets import CATEGORY, MatchesSocket, ViewsSocket

PaperSocket = io.Custom("MVEDIT_PAPER_SETTINGS")


def _setting(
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


class GuidedIP2PSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GuidedIP2PSampler",
            display_name="Edit Views (InstructPix2Pix)",
            category=CATEGORY,
            description="Edits every view so that matching points get the same edit.",
            inputs=[
                io.Model.Input("model", tooltip="InstructPix2Pix, or the practice editor."),
                io.Clip.Input("clip", tooltip="From the same loader as the model."),
                io.Vae.Input("vae", tooltip="From the same loader as the model."),
                ViewsSocket.Input("views", tooltip="The views to edit."),
                io.String.Input(
                    "prompt", default=INSTRUCTIONS[0], multiline=True, tooltip="The instruction."
                ),
                io.Int.Input(
                    "seed",
                    default=0,
                    min=0,
                    max=2**64 - 1,
                    control_after_generate=True,
                    tooltip="A view's noise depends only on this and the view's name.",
                ),
                io.Combo.Input(
                    "guidance",
                    list(get_args(Mode)),
                    tooltip="fast: pull each view toward its edited neighbours. paper: the "
                    "published method, far slower. off: edit each photo alone.",
                ),
                _setting(SamplerSettings, "steps", 1, 1000, "Denoising steps a view."),
                _setting(SamplerSettings, "text_scale", 0, 30, "Higher follows the prompt more."),
                _setting(SamplerSettings, "image_scale", 0, 10, "Higher keeps more of the photo."),
                _setting(
                    GuidanceSettings, "neighbours", 1, 8, "Edited views that guide each view.", True
                ),
                _setting(
                    GuidanceSettings,
                    "consistency",
                    0,
                    1,
                    "For fast guidance: 0 is free, and 1 locked.",
                ),
                _setting(
                    GuidanceSettings,
                    "refine",
                    0,
                    200,
                    "For fast guidance: steps of LPIPS descent.",
                    True,
                ),
                MatchesSocket.Input(
                    "matches", optional=True, tooltip="Needed unless guidance is off."
                ),
                PaperSocket.Input(
                    "paper", optional=True, tooltip="Other settings for paper guidance."
                ),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    def execute(
        cls,
        model: Any,
        clip: Any,
        vae: Any,
        views: Views,
        prompt: str,
        seed: int,
        guidance: Mode,
        steps: int,
        text_scale: float,
        image_scale: float,
        neighbours: int,
        consistency: float,
        refine: int,
        matches: Matches | None = None,
        paper: PaperSettings = GuidanceSettings.paper,
    ) -> io.NodeOutput:
        sampling = SamplerSettings(steps, text_scale, image_scale)
        sampler = ComfySampler(model, clip, vae, prompt, sampling, guidance == "paper")
        settings = GuidanceSettings(guidance, neighbours, consistency, refine, paper)
        return io.NodeOutput(edit_views(views, matches, sampler, comfy_host(), settings, seed))


class PaperGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        settings = [
            ("matches", 1, 10_000_000, "Matches drawn from each neighbour."),
            (
                "patches",
                0,
                50_000,
                "How many of them get an LPIPS patch. Most of the time goes here.",
            ),
            ("patch_size", MIN_SIDE, 256, "A patch's side, in pixels."),
            ("lpips_weight", 0, 100, "Weight of LPIPS against L1."),
            ("guided_below", 0, 1000, "Guide only at timesteps below this one, of 1,000."),
            ("backward_steps", 0, 50, "Descent steps on the predicted picture."),
            ("forward_weight", 0, 100, "Weight of the gradient through the model. 0 skips it."),
            ("backward_rate", 0, 100, "Size of a backward step."),
        ]
        return io.Schema(
            node_id="MVEditPaperSettings",
            display_name="Paper Guidance Settings",
            category=CATEGORY,
            description='The settings of "paper" guidance. The defaults are the published ones.',
            inputs=[_setting(PaperSettings, *setting) for setting in settings],
            outputs=[PaperSocket.Output("paper")],
        )

    @classmethod
    def execute(cls, **settings: Any) -> io.NodeOutput:
        return io.NodeOutput(PaperSettings(**settings))


class PracticeEditor(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditPracticeEditor",
            display_name="Load Practice Editor",
            category=CATEGORY,
            description=f"A tiny built-in editor. It knows only: {'; '.join(INSTRUCTIONS)}.",
            outputs=[io.Model.Output(), io.Clip.Output(), io.Vae.Output()],
        )

    @classmethod
    def execute(cls) -> io.NodeOutput:
        return io.NodeOutput(*load_practice_editor())


NODES = [GuidedIP2PSampler, PaperGuidance, PracticeEditor]
