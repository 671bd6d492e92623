"""From a model's name to a sampler."""

from ..guidance.sampling import Editor
from ..host import Host
from ..runtime.needs import Needs
from ..runtime.weights import find_installed
from . import turbo
from .ip2p import InstructPix2Pix, load_pipeline, published_part
from .practice import editor as practice
from .sampler import DiffusersSampler
from .three_way import SamplerSettings, require_instruction


def require_prompt(model: str, prompt: str) -> None:
    """Refuse a prompt that the model cannot take, without loading the model."""
    if model == turbo.NAME:
        turbo.require_caption(prompt)
    else:
        require_instruction(prompt)
    if model == practice.NAME:
        practice.encode_instruction(prompt)


def model_needs(model: str) -> Needs:
    if model == turbo.NAME:
        return turbo.TURBO_NEEDS
    if model == practice.NAME:
        return Needs(("diffusers",))
    published = published_part(model)
    return Needs(("diffusers", "transformers"), (published,) if published else ())


def load_sampler(
    model: str, prompt: str, host: Host, settings: SamplerSettings | None = None
) -> Editor:
    """`model` is "practice" or "pix2pix-turbo"; else InstructPix2Pix's folder, file or id."""
    require_prompt(model, prompt)
    if model == turbo.NAME:
        return turbo.Pix2PixTurbo(turbo.load_networks(host), prompt, host)
    if model == practice.NAME:
        editor = practice.PracticeEditor(prompt, host)
    else:
        editor = InstructPix2Pix(load_pipeline(model, host), prompt, find_installed("taesd", host))
    return DiffusersSampler(editor, settings or SamplerSettings())
