"""The consensus: one splat with the shapes and colours that most edits agree on.

A model that draws a subject anew puts its outlines and features elsewhere in each view. A splat
fitted to all such edits is soft, but its anatomy is right. Each edit is then warped onto its render
and the splat is fitted again, so that it gets sharper (Zhou and Koltun 2014).
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...capture.views import View, Views
from ...imaging.displacement import COARSE, displaced, displacement, in_frame
from ...imaging.operations import gaussian_blur
from ...runtime.scratch import Scratch
from ...splats.optim.refitting import FAST_RATES, Geometry, Recipe, Refitter

# The first fit has no view-dependent colour, which would let each edit keep its own outlines.
_ROUGH = Recipe(loss="charbonnier", learning_rates=FAST_RATES | {"means": 3, "sh_rest": 0})
_SHARP = Recipe(loss="ssim", learning_rates=FAST_RATES)
# LPIPS keeps an eye as one eye where the edits still place it a few pixels apart.
_PERCEPTUAL = Recipe(
    loss="ssim and lpips",
    learning_rates=FAST_RATES | {"means": 0.3},
    lpips_weight=1.5,
    cpu_crop=160,
)
_STAGES = ((_ROUGH, 250), (_SHARP, 300), (_PERCEPTUAL, 170))
_MOST_EPOCHS = 12  # of a stage
# As shares of the long side.
_TONE = 0.05  # a difference that is wider than this is one of lighting
_FEATURE = 0.006  # the smallest thing that must be in the right place
_REGION = 0.014  # over which an edit is judged
# Of a colour. An edit that is further from the consensus shows something else there, such as an
# open mouth or a missing leg.
_OUTLIER = 0.15


@dataclass(frozen=True)
class Aligned:
    """An edit, warped onto a render of the consensus and given its lighting."""

    render: Tensor  # [3, H, W]
    image: Tensor  # [3, H, W]
    disagreement: Tensor  # [1, H, W]; 1 is where it starts to be an outlier

    @property
    def inlier_weight(self) -> Tensor:  # [1, H, W]
        return 1 / (1 + self.disagreement**4)


class Consensus:
    def __init__(self, refitter: Refitter, edits: Views, geometry: Geometry) -> None:
        """Fit it. `edits` have their cameras in the splat's frame. Needs gradients on."""
        self.refitter, host = refitter, refitter.host
        scratch, edits = host.scratch(), refitter.where_covered(edits)
        self.splat, targets = refitter.recoloured(edits), edits
        for number, (recipe, steps) in enumerate(_STAGES):
            if number:
                tracked = host.progress.track("Aligning the edits", edits.items)
                targets = replace(edits, items=tuple(self._target(v, scratch) for v in tracked))
            steps = min(max(steps, len(edits)), _MOST_EPOCHS * len(edits))
            stage = f"Finding the consensus, {number + 1} of {len(_STAGES)}"
            self.splat = refitter.fit(self.splat, targets, recipe, steps, geometry, stage)

    @torch.no_grad()
    def render(self, view: View) -> Tensor:  # [3, H, W]
        """On the view's own image, where the splat is transparent."""
        rasteriser, layers = self.refitter.rasteriser, view.layers()
        self.splat = self.splat.to(rasteriser.device)
        drawn = rasteriser(self.splat, view.camera)
        colour, alpha = drawn.image.to(layers.image), drawn.alpha.to(layers.image)
        background = layers.image if layers.alpha is None else 1
        return (colour + (1 - alpha) * background).clamp(0, 1)

    def aligned(self, edit: View) -> Aligned:
        render, image = self.render(edit), edit.pixels()
        flow, side = displacement(render, image, COARSE), max(image.shape[1:])
        image = render.lerp(displaced(image, flow), in_frame(flow))
        image = (image + gaussian_blur(render - image, _TONE * side)).clamp(0, 1)
        error = gaussian_blur(image - render, _FEATURE * side).square().mean(0, keepdim=True)
        return Aligned(render, image, gaussian_blur(error, _REGION * side).sqrt() / _OUTLIER)

    def _target(self, edit: View, scratch: Scratch) -> View:
        aligned, layers = self.aligned(edit), edit.layers()
        weight = layers.product(layers.loss_weight, aligned.inlier_weight)
        return edit.with_layers(replace(layers, image=aligned.image, loss_weight=weight), scratch)
