"""From a model's name to a sampler."""

from ..guidance.sampling import Sampler
from ..host import Host
from ..weights import find_installed
from .ip2p import InstructPix2Pix, load_pipeline
from .practice import editor as practice
from .sampler import DiffusersSampler
from .three_way import SamplerSettings, require_instruction


def load_sampler(
    model: str, prompt: str, host: Host, settings: SamplerSettings | None = None
) -> Sampler:
    """`model` is "practice", a diffusers folder, a checkpoint file or a Hugging Face id."""
    require_instruction(prompt)
    if model == practice.NAME:
        editor = practice.PracticeEditor(prompt, host)
    else:
        editor = InstructPix2Pix(load_pipeline(model, host), prompt, find_installed("taesd", host))
    return DiffusersSampler(editor, settings or SamplerSettings())
