"""Nodes that edit views."""

from typing import Any, get_args

from comfy_api.latest import Types, io, ui
from comfy_execution.graph_utils import ExecutionBlocker

from ..mvedit_core.capture.views import Views
from ..mvedit_core.editing import edit_views
from ..mvedit_core.editing.second_round import require_second_round, second_round
from ..mvedit_core.editing.trying import try_seeds
from ..mvedit_core.editors.practice.networks import INSTRUCTIONS
from ..mvedit_core.editors.three_way import SamplerSettings
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.guidance.sampling import Editor
from ..mvedit_core.guidance.settings import GuidanceSettings, Mode, PaperSettings
from ..mvedit_core.imaging.perceptual import MIN_SIDE
from ..mvedit_core.matching.match_set import Matches
from ..mvedit_core.output.showcase import labelled
from .adapters.host import comfy_host
from .adapters.ip2p import ComfySampler, Noise
from .adapters.practice import load_practice_editor
from .support import widgets as w
from .support.checks import PromptChecked
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket, from_splat, to_batch

PaperSocket = io.Custom("MVEDIT_PAPER_SETTINGS")


def edit_or_try(
    views: Views,
    matches: Matches | None,
    editor: Editor,
    settings: GuidanceSettings,
    seed: int,
    anchors: Views | None,
    tries: int,
    base: Types.SPLAT | None = None,  # for a second round
) -> io.NodeOutput:
    """Tries are shown on the node, and nothing after it runs."""
    host, seeds = comfy_host(previews=not tries), range(seed, seed + tries)
    if base:
        require_second_round(settings)
    if not tries:
        edited = edit_views(views, matches, editor, host, settings, seed, anchors)
        if base and matches:
            edited = second_round(edited, matches, from_splat(base), editor, host, settings, seed)
        return io.NodeOutput(edited)
    if anchors:
        raise MVEditError(
            "Seeds cannot be previewed with anchors, which already set the "
            "look. Set tries to 0, or unlink the anchors."
        )
    tried = try_seeds(views, matches, editor, host, settings, seeds)
    shown = (labelled(view.image(), f"seed {n}") for view, n in zip(tried, seeds, strict=True))
    return io.NodeOutput(
        ExecutionBlocker(None), ui=ui.PreviewImage(to_batch(shown, tried.cameras, 3))
    )


class GuidedIP2PSampler(PromptChecked, io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="GuidedIP2PSampler",
            display_name="Edit Views (InstructPix2Pix)",
            category=CATEGORY,
            description="Edits every view so that matching points get the same edit.",
            has_intermediate_output=True,
            inputs=[
                io.Model.Input("model", tooltip="InstructPix2Pix, or the practice editor."),
                io.Clip.Input("clip", tooltip="From the same loader as the model."),
                io.Vae.Input("vae", tooltip="From the same loader as the model."),
                ViewsSocket.Input("views", tooltip="The views to edit."),
                io.String.Input(
                    "prompt",
                    default=INSTRUCTIONS[0],
                    multiline=True,
                    tooltip="What to change, such as: make it snowy.",
                ),
                w.seed(),
                io.Combo.Input(
                    "guidance",
                    list(get_args(Mode)),
                    tooltip="How the views are made to agree. fast: each view follows its "
                    "edited neighbours. paper: the published method, which is much "
                    "slower. off: each photo is edited alone.",
                ),
                w.setting(
                    SamplerSettings, "steps", 1, 1000, "Number of denoising steps for each view."
                ),
                w.setting(
                    SamplerSettings,
                    "text_scale",
                    0,
                    30,
                    "Higher values follow the prompt more closely.",
                ),
                w.setting(
                    SamplerSettings,
                    "image_scale",
                    0,
                    10,
                    "Higher values keep more of the original photo.",
                ),
                w.setting(
                    GuidanceSettings,
                    "neighbours",
                    1,
                    8,
                    "Number of edited views that guide each new view.",
                    True,
                ),
                w.consistency(),
                w.setting(
                    GuidanceSettings,
                    "refine",
                    0,
                    200,
                    "Extra optimisation steps on each view, with LPIPS. Only for fast "
                    "guidance. 0 is fastest.",
                    True,
                ),
                MatchesSocket.Input(
                    "matches",
                    optional=True,
                    tooltip="From a Match Views node. Needed unless guidance is off.",
                ),
                PaperSocket.Input(
                    "paper", optional=True, tooltip="Other settings for paper guidance."
                ),
                w.anchors(),
                w.tries(),
                w.reshape(),
                io.Combo.Input(
                    "noise",
                    list(get_args(Noise)),
                    optional=True,
                    advanced=True,
                    tooltip="ComfyUI gives the same noise as ComfyUI's own samplers. Choose "
                    "command to repeat a result of the mvedit command with the same "
                    "seed.",
                ),
                w.second_round(),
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
        anchors: Views | None = None,
        tries: int = 0,
        reshape: bool = False,
        noise: Noise = "ComfyUI",
        second_round: Types.SPLAT | None = None,
    ) -> io.NodeOutput:
        sampling = SamplerSettings(steps=steps, text_scale=text_scale, image_scale=image_scale)
        sampler = ComfySampler(model, clip, vae, prompt, sampling, guidance == "paper", noise)
        settings = GuidanceSettings(
            mode=guidance,
            neighbours=neighbours,
            consistency=consistency,
            refine=refine,
            paper=paper,
            reshape=reshape,
        )
        return edit_or_try(views, matches, sampler, settings, seed, anchors, tries, second_round)


class PaperGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        settings = [
            ("matches", 1, 10_000_000, "Number of matches to use from each neighbouring view."),
            (
                "patches",
                0,
                50_000,
                "Number of matches that are compared with LPIPS. This takes most of the time.",
            ),
            ("patch_size", MIN_SIDE, 256, "A patch's side, in pixels."),
            ("lpips_weight", 0, 100, "Weight of LPIPS against L1."),
            ("guided_below", 0, 1000, "Guide only at timesteps below this one, of 1,000."),
            (
                "backward_steps",
                0,
                50,
                "Number of optimisation steps on the predicted image, in each denoising step.",
            ),
            ("forward_weight", 0, 100, "Weight of the gradient through the model. 0 skips it."),
            ("backward_rate", 0, 100, "Learning rate of those optimisation steps."),
        ]
        return io.Schema(
            node_id="MVEditPaperSettings",
            display_name="Paper Guidance Settings",
            category=CATEGORY,
            description='The settings of "paper" guidance. The defaults are the published ones.',
            inputs=[w.setting(PaperSettings, *row) for row in settings],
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
