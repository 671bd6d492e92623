"""Refusing a workflow when it is queued, and not after minutes of work in the nodes before.

ComfyUI validates each node that will run, but shows it only its own widgets. These checks also
need to know what a node is linked to, so the queued graph is noted as it arrives.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from comfy_execution.utils import get_executing_context
from server import PromptServer

from ...mvedit_core.editors import turbo
from ...mvedit_core.editors.practice.editor import encode_instruction
from ...mvedit_core.editors.three_way import require_instruction
from ...mvedit_core.errors import MVEditError
from ...mvedit_core.evaluation.report import EvaluationSettings
from ...mvedit_core.host import Host
from ...mvedit_core.imaging.perceptual import LPIPS_NEEDS
from ...mvedit_core.matching.flow import FLOW_NEEDS
from ...mvedit_core.matching.roma import roma_needs
from ...mvedit_core.runtime.models import ROMA
from ...mvedit_core.runtime.needs import Needs
from ...mvedit_core.runtime.progress import Progress
from ...mvedit_core.runtime.weights import Weights, ask_publishers
from ...mvedit_core.selection.sam import SAM_NEEDS
from ..adapters.host import comfy_host
from .status import send_advice


@dataclass(frozen=True)
class QueuedNode:
    graph: dict[str, Any]
    inputs: dict[str, Any]

    def value(self, name: str) -> Any:
        """A widget's value. None if it is linked, and so not known yet."""
        return None if self.is_linked(name) else self.inputs.get(name)

    def is_linked(self, name: str) -> bool:
        return isinstance(self.inputs.get(name), list)

    def source(self, name: str) -> str | None:
        """The type of the node that feeds this input."""
        linked = self.graph.get(self.inputs[name][0], {}) if self.is_linked(name) else {}
        return linked.get("class_type")


def _editing(node: QueuedNode) -> Needs:
    return FLOW_NEEDS if node.value("reshape") else Needs()


def _harmonizing(node: QueuedNode) -> Needs:
    has_splat = node.is_linked("splat") or node.source("matches") == "MVEditDepthMatch"
    return LPIPS_NEEDS if has_splat else _editing(node)


def _require_prompt(node: QueuedNode) -> None:
    if isinstance(prompt := node.value("prompt"), str):
        (turbo.require_caption if node.is_linked("turbo") else require_instruction)(prompt)
        if node.source("clip") == "MVEditPracticeEditor":
            encode_instruction(prompt)


def _sampler(node: QueuedNode) -> Needs:
    _require_prompt(node)
    guidance = node.value("guidance")
    uses_lpips = guidance == "paper" or (guidance == "fast" and node.value("refine"))
    return _editing(node) + (LPIPS_NEEDS if uses_lpips else Needs())


def _one_step(node: QueuedNode) -> Needs:
    _require_prompt(node)
    is_guided = node.value("guidance") in {"fast", "paper"}
    return _editing(node) + (LPIPS_NEEDS if is_guided else Needs())


def _roma(node: QueuedNode) -> Needs:
    return roma_needs(node.value("scene")) if node.value("scene") in ROMA else Needs()


def _selection(node: QueuedNode) -> Needs:
    return SAM_NEEDS if node.value("refine") or not node.is_linked("mask") else Needs()


def _finetuning(node: QueuedNode) -> Needs:
    editor = node.graph.get(node.inputs["views"][0], {}) if node.is_linked("views") else {}
    is_unguided = editor.get("inputs", {}).get("guidance") == "off"
    may_descend = node.value("geometry") != "frozen"
    uses_lpips = node.value("schedule") == "paper" or (is_unguided and may_descend)
    return LPIPS_NEEDS if uses_lpips else Needs()


def _scoring(node: QueuedNode) -> Needs:
    settings = EvaluationSettings(
        held_out=bool(node.value("held_out")), steps=None, features=bool(node.value("features"))
    )
    source, target = node.value("source_caption"), node.value("target_caption")
    if isinstance(source, str) and isinstance(target, str):
        settings = replace(settings, source_caption=source, target_caption=target)
    return settings.needs + Needs(("matplotlib",))


# Each raises for a mistake that it can see, and returns what the node will need.
CHECKS: dict[str, Callable[[QueuedNode], Needs]] = {
    "GuidedIP2PSampler": _sampler,
    "TurboSeedOptimize": _one_step,
    "MVEditSampler": _editing,
    "MVEditHarmonize": _harmonizing,
    "RoMaMatch": _roma,
    "MVEditFlowMatch": lambda node: FLOW_NEEDS,
    "MVEditCarrySelection": _selection,
    "SplatFinetune": _finetuning,
    "MVEditEvaluate": _scoring,
    "MVEditInspect": lambda node: Needs(("matplotlib",)),
}


def _needs_of(graph: dict[str, Any], key: str) -> Needs:
    node, check = QueuedNode(graph, graph[key]["inputs"]), CHECKS[graph[key]["class_type"]]
    return check(node) + (turbo.TURBO_NEEDS if node.is_linked("turbo") else Needs())


class _Queued:
    def __init__(self, request: dict[str, Any]) -> None:
        self.graph, self.client = request.get("prompt", {}), request.get("client_id")

    @cached_property
    def host(self) -> Host:
        return replace(comfy_host(), progress=Progress())  # the job is not running yet

    @cached_property
    def unavailable(self) -> dict[Weights, str]:
        """For the whole graph at once, so that a network that hangs is waited for only once."""
        needs = Needs()
        for key, node in self.graph.items():
            if node.get("class_type") in CHECKS:
                with suppress(MVEditError):  # reported when that node is validated
                    needs += _needs_of(self.graph, key)
        return ask_publishers(needs.weights, self.host)[1]

    def problems(self, key: str) -> str:
        try:
            needs = _needs_of(self.graph, key)
        except MVEditError as error:
            return str(error)
        return needs.problems(self.unavailable if needs.weights else {}, self.host)


# Each request to /prompt is handled in a task of its own, which also validates it.
_queued: ContextVar[_Queued | None] = ContextVar("queued", default=None)


def register() -> None:
    def note(request: dict[str, Any]) -> dict[str, Any]:
        _queued.set(_Queued(request))
        return request

    PromptServer.instance.add_on_prompt_handler(note)


def refusal(message: str) -> str:
    """For `validate_inputs` to return. The page shows it in full."""
    if (queued := _queued.get()) and (running := get_executing_context()):
        send_advice(message, running.node_id, queued.client)
    return message


async def validate_queued() -> bool | str:
    """For the `validate_inputs` of a node in CHECKS."""
    queued, running = _queued.get(), get_executing_context()
    if not (queued and running and running.node_id in queued.graph):
        return True  # it did not come through /prompt; the node checks again when it runs
    problems = await asyncio.to_thread(queued.problems, running.node_id)
    return refusal(problems) if problems else True


class Checked:
    """For a node in CHECKS that takes views. ComfyUI files a refusal under the input named here."""

    @classmethod
    async def validate_inputs(cls, views: None = None) -> bool | str:
        return await validate_queued()


class PromptChecked:
    """The same, for a node that has a prompt."""

    @classmethod
    async def validate_inputs(cls, prompt: str | None = None) -> bool | str:
        return await validate_queued()
