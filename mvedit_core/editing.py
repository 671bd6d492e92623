"""The view-by-view loop."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from .capture.views import View, Views
from .errors import MVEditError
from .guidance.fast import pull_toward
from .guidance.loss import ConsistencyLoss
from .guidance.paper import universal_guidance
from .guidance.sampling import Denoiser, Guide, Sampler
from .guidance.settings import GuidanceSettings
from .guidance.target import Neighbour, warped_target
from .host import Host, gradients
from .images import pad_to_multiple
from .matching.graph import Step
from .matching.match import Match
from .matching.matches import Matches
from .perceptual import Perceptual
from .store import Scratch, Tensors, digest


def view_seed(seed: int, view: View) -> int:
    """A view's noise depends on the seed and its name, and on nothing else."""
    return int(digest(seed, view.stem)[:12], 16)


@torch.no_grad()
def edit_views(
    views: Views,
    matches: Matches | None,
    sampler: Sampler,
    host: Host,
    settings: GuidanceSettings | None = None,
    seed: int = 0,
) -> Views:
    """Edit every view, guided by the neighbours edited before it. `off` needs no matches."""
    settings = settings or GuidanceSettings()
    if settings.mode == "off":
        steps = [Step(index, ()) for index in range(len(views))]
    elif matches is None:
        raise MVEditError(f'"{settings.mode}" guidance needs matches. Give them, or use "off".')
    elif matches.views.cameras_key != views.cameras_key:
        raise MVEditError("The matches were made for other views. Match the views that you edit.")
    else:
        steps = matches.prepare(host.progress, settings.neighbours)

    editor = _ViewEditor(views, sampler, host, settings)
    for step in host.progress.track("Editing", steps):
        seen = {other: matches.between(step.view, other) for other in step.neighbours if matches}
        editor.edit(step.view, seen, view_seed(seed, views[step.view]))
    edited = tuple(editor.edited[index] for index in range(len(views)))
    return Views(edited, views.points, views.unedited or views)


class _ViewEditor:
    def __init__(
        self, views: Views, sampler: Sampler, host: Host, settings: GuidanceSettings
    ) -> None:
        self.views, self.sampler, self.host, self.settings = views, sampler, host, settings
        self.perceptual = Perceptual(host) if settings.mode == "paper" else None
        self.edited: dict[int, View] = {}
        self._details: dict[int, Callable[[], Tensors]] = defaultdict(lambda: dict)
        self._scratch = Scratch(host.temporary_folder)

    def edit(self, index: int, matches: dict[int, Match], seed: int) -> None:
        view, photo = self.views[index], self.views[index].image()
        guide = self._guide(
            index, photo, [self._neighbour(*item) for item in matches.items()], seed
        )

        def cancellable(denoiser: Denoiser) -> Denoiser:
            def polled(x: Tensor, sigma: float) -> Tensor:
                self.host.progress.poll()
                return denoiser(x, sigma)

            return guide(polled)

        latent = self.sampler.sample(self._padded(photo), seed, cancellable)
        image = self.sampler.codec.decode(latent)[:, : photo.shape[1], : photo.shape[2]].cpu()
        if not image.isfinite().all():
            raise MVEditError(
                f"The edit of {view.name} turned to NaN. Lower the guidance's scales and rates, "
                "or run the model at a higher precision."
            )
        self.edited[index] = view.with_image(image, self._scratch)
        self.host.progress.preview(image)

    def _neighbour(self, index: int, match: Match) -> Neighbour:
        detail = self._details[index]().get("detail")
        return Neighbour(self.views[index].image(), self.edited[index].image(), match, detail)

    def _guide(self, index: int, photo: Tensor, neighbours: list[Neighbour], seed: int) -> Guide:
        codec = self.sampler.codec
        if not neighbours:
            return lambda denoiser: denoiser
        if self.perceptual is None:
            target = warped_target(photo, neighbours)
            self._details[index] = self._scratch.keep(f"detail-{index}", {"detail": target.detail})
            latent = codec.encode(self._padded(target.image))
            return pull_toward(latent, self.settings.pull * self._padded(target.trust))
        paper, generator = self.settings.paper, torch.Generator().manual_seed(seed)
        with gradients():
            loss = ConsistencyLoss(neighbours, paper, self.perceptual, self.host, generator)
        below = (
            self.sampler.sigma_at(paper.guided_below) if paper.guided_below < 1000 else torch.inf
        )
        return universal_guidance(loss, codec, paper, below)

    def _padded(self, image: Tensor) -> Tensor:  # [C, H, W]
        return pad_to_multiple(image, self.sampler.codec.multiple)
