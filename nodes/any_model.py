"""Nodes that edit with any ComfyUI model. Stock nodes between the two make the conditioning."""

from dataclasses import dataclass
from typing import Any

import comfy.samplers
from comfy_api.latest import io, ui

from ..mvedit_core.capture.views import View, Views
from ..mvedit_core.editing.plan import plan_edit
from ..mvedit_core.editing.request import has_anything_wanted
from ..mvedit_core.errors import MVEditError
from ..mvedit_core.guidance.settings import GuidanceSettings
from ..mvedit_core.matching.match_set import Matches
from .adapters.host import comfy_host
from .adapters.stock_sampling import StockEditor, StockSampler, shown_part
from .adapters.vae import ComfyVAE
from .editing import edit_or_try
from .support import widgets as w
from .support.checks import validate_queued
from .support.sockets import CATEGORY, MatchesSocket, ViewsSocket

ChoiceSocket = io.Custom("MVEDIT_CHOICE")
_KEYS, _ALL = "key views", "all views"


@dataclass(frozen=True)
class Choice:
    views: Views
    matches: Matches
    anchors: Views | None
    chosen: list[View]  # for the model to edit


class KeyViews(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MVEditKeyViews",
            display_name="Key Views",
            category=CATEGORY,
            description="Chooses the views that a large model will edit, and outputs their "
            "images as a list.",
            has_intermediate_output=True,
            inputs=[
                ViewsSocket.Input("views", tooltip="The unedited views."),
                MatchesSocket.Input(
                    "matches", tooltip="The matches of these views, from a Match Views node."
                ),
                io.Combo.Input(
                    "edit",
                    [_KEYS, _ALL],
                    tooltip="Which views the model edits. The other views copy the edit from them.",
                ),
                w.anchors(),
            ],
            outputs=[
                ChoiceSocket.Output("choice", tooltip="For Edit Views (Any Model)."),
                io.Image.Output("images", is_output_list=True),
                io.String.Output("names", tooltip="For Images to Edited Views."),
            ],
        )

    @classmethod
    def execute(
        cls, views: Views, matches: Matches, edit: str, anchors: Views | None = None
    ) -> io.NodeOutput:
        plan = plan_edit(views, matches, comfy_host(), GuidanceSettings(), anchors)
        steps, is_all = plan.steps, edit == _ALL or plan.is_reroll
        chosen = [
            views[s.view]
            for s in steps
            if (is_all or s.is_key) and has_anything_wanted(views[s.view])
        ]
        if not chosen:
            raise MVEditError(
                f'Anchors or masks leave no key view. Choose "{_ALL}", or use Follow Anchors.'
            )
        images = [shown_part(v).take(v.image()).clamp(0, 1).movedim(0, -1)[None] for v in chosen]
        return io.NodeOutput(
            Choice(views, matches, anchors, chosen),
            images,
            "\n".join(view.name for view in chosen),
            ui=ui.PreviewText(f"{len(chosen)} of {len(views)} views."),
        )


class Sampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        each = "Give one for each image from Key Views, or one for all of them."
        return io.Schema(
            node_id="MVEditSampler",
            display_name="Edit Views (Any Model)",
            category=CATEGORY,
            description="A KSampler whose views agree: Kontext, FLUX.2, Qwen-Image-Edit, SDXL...",
            is_input_list=True,
            has_intermediate_output=True,
            inputs=[
                ChoiceSocket.Input("choice", tooltip="From Key Views."),
                io.Model.Input("model", tooltip="Any image model, with any LoRAs."),
                io.Vae.Input("vae", tooltip="The VAE that belongs to the model."),
                io.Conditioning.Input("positive", tooltip=each),
                io.Conditioning.Input("negative", tooltip=each),
                io.Latent.Input("latent_image", tooltip=f"{each} It sets the size."),
                w.seed(),
                io.Int.Input(
                    "steps",
                    default=20,
                    min=1,
                    max=1000,
                    tooltip="Number of denoising steps for each view.",
                ),
                io.Float.Input(
                    "cfg", default=1, min=0, max=100, step=0.1, tooltip="As in KSampler."
                ),
                io.Combo.Input(
                    "sampler_name", comfy.samplers.KSampler.SAMPLERS, tooltip="As in KSampler."
                ),
                io.Combo.Input(
                    "scheduler", comfy.samplers.KSampler.SCHEDULERS, tooltip="As in KSampler."
                ),
                io.Float.Input(
                    "denoise",
                    default=1,
                    min=0.01,
                    max=1,
                    step=0.01,
                    tooltip="Keep 1 for edit models. Use less for a text-to-image model, such "
                    "as SDXL.",
                ),
                w.consistency(),
                io.Sampler.Input(
                    "sampler",
                    optional=True,
                    tooltip="If linked, this is used instead of sampler_name.",
                ),
                io.Sigmas.Input(
                    "sigmas",
                    optional=True,
                    tooltip="If linked, this is used instead of scheduler, steps and denoise.",
                ),
                w.tries(),
                w.reshape(),
                w.second_round(),
            ],
            outputs=[ViewsSocket.Output("views")],
        )

    @classmethod
    async def validate_inputs(cls, choice: None = None) -> bool | str:
        return await validate_queued()

    @classmethod
    def execute(cls, **lists: list[Any]) -> io.NodeOutput:
        first = {name: values[0] for name, values in lists.items()}
        choice: Choice = first["choice"]
        for name, values in lists.items():
            if len(values) != 1 and (len(values) != len(choice.chosen) or name not in _PER_VIEW):
                raise MVEditError(
                    f"{name} is a list of {len(values)}, for {len(choice.chosen)} views. Make the "
                    "conditioning and latents from Key Views' images. Give only one value for "
                    "each other input."
                )
        model = first["model"].clone()
        vae = ComfyVAE(first["vae"], model)
        samplers = {
            view.name: _sampler(model, vae, {name: v[number % len(v)] for name, v in lists.items()})
            for number, view in enumerate(choice.chosen)
        }
        settings = GuidanceSettings(
            consistency=first["consistency"], reshape=first.get("reshape", False)
        )
        return edit_or_try(
            choice.views, choice.matches, StockEditor(samplers), settings, first["seed"],
            choice.anchors, first.get("tries", 0), first.get("second_round"),
        )  # fmt: skip


_PER_VIEW = {"positive", "negative", "latent_image", "sigmas", "cfg"}


def _sampler(model: Any, vae: ComfyVAE, inputs: dict[str, Any]) -> StockSampler:
    name, sigmas = inputs["sampler_name"], inputs.get("sigmas")
    if sigmas is None:
        schedule = (inputs["steps"], "cpu", name, inputs["scheduler"], inputs["denoise"])
        sigmas = comfy.samplers.KSampler(model, *schedule).sigmas
    sampler = inputs.get("sampler") or comfy.samplers.sampler_object(name)
    given = (inputs[key] for key in ("cfg", "positive", "negative", "latent_image"))
    return StockSampler(model, vae, sampler, sigmas, *given)


NODES = [KeyViews, Sampler]
