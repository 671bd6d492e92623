"""The view-by-view loop."""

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
from .matching.matches import Matches
from .perceptual import Perceptual
from .store import Scratch, digest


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

    editor, scratch = _ViewEditor(sampler, host, settings), Scratch(host.temporary_folder)
    edited: dict[int, View] = {}
    for step in host.progress.track("Editing", steps):
        view = views[step.view]
        neighbours = [
            Neighbour(
                views[other].image(), edited[other].image(), matches.between(step.view, other)
            )
            for other in step.neighbours
            if matches
        ]
        image = editor.edit(view.image(), neighbours, view_seed(seed, view))
        if not image.isfinite().all():
            raise MVEditError(f"The edit of {view.name} turned to NaN. Try a higher precision.")
        edited[step.view] = view.with_image(image, scratch)
        host.progress.preview(image)
    return Views(tuple(edited[i] for i in range(len(views))), views.points, views.unedited or views)


class _ViewEditor:
    def __init__(self, sampler: Sampler, host: Host, settings: GuidanceSettings) -> None:
        self.sampler, self.codec, self.host, self.settings = sampler, sampler.codec, host, settings
        self.perceptual = Perceptual(host) if settings.mode == "paper" else None

    def edit(self, photo: Tensor, neighbours: list[Neighbour], seed: int) -> Tensor:  # [3, H, W]
        guide = self._guide(photo, neighbours, seed)

        def cancellable(denoiser: Denoiser) -> Denoiser:
            def polled(x: Tensor, sigma: float) -> Tensor:
                self.host.progress.poll()
                return denoiser(x, sigma)

            return guide(polled)

        latent = self.sampler.sample(self._padded(photo), seed, cancellable)
        return self.codec.decode(latent)[:, : photo.shape[1], : photo.shape[2]].cpu()

    def _guide(self, photo: Tensor, neighbours: list[Neighbour], seed: int) -> Guide:
        if not neighbours:
            return lambda denoiser: denoiser
        if self.perceptual is None:
            target = warped_target(photo, neighbours)
            latent = self.codec.encode(self._padded(target.image))
            return pull_toward(latent, self.settings.pull * self._padded(target.trust))
        paper, generator = self.settings.paper, torch.Generator().manual_seed(seed)
        with gradients():
            loss = ConsistencyLoss(neighbours, paper, self.perceptual, self.host, generator)
        below = (
            self.sampler.sigma_at(paper.guided_below) if paper.guided_below < 1000 else torch.inf
        )
        return universal_guidance(loss, self.codec, paper, below)

    def _padded(self, image: Tensor) -> Tensor:  # [C, H, W]
        return pad_to_multiple(image, self.codec.multiple)
