"""InstructPix2Pix's classifier-free guidance over two conditions."""

from dataclasses import dataclass

from torch import Tensor

from ..errors import MVEditError


@dataclass(frozen=True, kw_only=True)
class SamplerSettings:
    """The paper's values (appendix B)."""

    steps: int = 20
    text_scale: float = 7.5
    image_scale: float = 1.5

    def combine(self, predictions: Tensor) -> Tensor:  # [3B, C, h, w] -> [B, C, h, w]
        """Mix the predictions made with text and image, with the image alone, and with neither."""
        both, image, neither = predictions.chunk(3)
        return neither + self.image_scale * (image - neither) + self.text_scale * (both - image)


def require_instruction(prompt: str) -> None:
    if not prompt.strip():
        raise MVEditError('The prompt is empty. Give an instruction, such as "make it snowy".')
