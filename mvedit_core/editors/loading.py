"""From a model's name to a sampler."""

from ..guidance.sampling import Editor
from ..host import Host
from ..weights import find_installed
from . import turbo
from .ip2p import InstructPix2Pix, load_pipeline
from .practice import editor as practice
from .sampler import DiffusersSampler
from .three_way import SamplerSettings, require_instruction


def load_sampler(
    model: str, prompt: str, host: Host, settings: SamplerSettings | None = None
) -> Editor:
    """`model` is "practice" or "pix2pix-turbo"; else InstructPix2Pix's folder, file or id."""
    if model == turbo.NAME:
        return turbo.Pix2PixTurbo(turbo.load_networks(host), prompt, host)
    require_instruction(prompt)
    if model == practice.NAME:
        editor = practice.PracticeEditor(prompt, host)
    else:
        editor = InstructPix2Pix(load_pipeline(model, host), prompt, find_installed("taesd", host))
    return DiffusersSampler(editor, settings or SamplerSettings())
