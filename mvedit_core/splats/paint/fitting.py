"""Adding the paint to a splat, and moving the old Gaussians that would hide it out of its way."""

from dataclasses import replace

import torch
from torch import Tensor

from ...capture.views import View, Views, evenly
from ...errors import MVEditError
from ...host import Host
from ...imaging.placement import size_of
from ...runtime.checkpoints import run_resumably
from ...runtime.digests import digest
from ..gaussians import Gaussians
from ..optim.lifting import lift
from ..optim.loop import Fit, Schedule
from ..optim.losses import l1_and_ssim
from ..render.interface import Rasteriser
from ..surface.fusion import Surface
from .discs import discs
from .targets import Targets, cameras_around

_MOST_CLOSE_UPS, _WHOLE_VIEWS = 40, 8  # the whole views hold the rest of the scene to its old look
_WHOLE_SIDE = 256
_PUSHES, _PUSH = 10, 0.004  # how often a Gaussian may go back, and by what share of its depth
_TOLERATED = 0.1  # the share of a painted pixel that may be hidden
_HIDES = 0.3  # painted pixels, over all close-ups, that a Gaussian must hide to be pushed
_REACH = 3  # in its own widths. A Gaussian that is further from the paint is never touched
_EPOCHS = 5
_LEARNING_RATES = {"means": 0.3, "log_scales": 5, "quats": 10, "opacity_logits": 3, "sh_dc": 6}


def paint_splat(splat: Gaussians, views: Views, host: Host) -> Gaussians:
    """Only the Gaussians that would hide the paint change. Needs gradients on.

    The views have their cameras in the splat's frame. Their record names the painted ones, whose
    selection is the painted area.
    """
    assert views.edit
    targets = Targets(splat, Surface(splat, views.unedited or views, host), host)
    paint, cameras, eyes = splat.map(lambda value: value[:0]), [], []
    anchors = [view for view in views if view.stem in views.edit.painted]
    for anchor in host.progress.track("Placing the paint", anchors):
        layers = (anchor.sharpest or anchor.layers)()
        camera = anchor.camera.resized(*size_of(layers.image))
        painted = layers.or_zeros(layers.selection)[0] > 0.5
        if len(paint):
            painted &= targets.visible(paint, camera)[3] < 0.5
        maps = (layers.image, painted, targets.surface.seen_by(camera).depth)
        image, painted, depth = (each.cpu() for each in maps)
        if len(new := discs(camera, image, painted, depth, splat.sh_degree)):
            paint, cameras = paint.joined(new), cameras + cameras_around(camera, new.means)
            eyes.append(new.means.new_tensor(camera.centre).expand(len(new), 3))
    if not len(paint):
        raise MVEditError(
            "The paint is on no part of the splat. Paint on a surface, not on the sky."
        )
    cameras = [cameras[place] for place in evenly(len(cameras), _MOST_CLOSE_UPS)]
    close_ups = [targets.view(paint, c) for c in host.progress.track("Viewing the paint", cameras)]
    whole = [
        targets.view(paint, c.capped(_WHOLE_SIDE)) for c in views.covering(_WHOLE_VIEWS).cameras
    ]
    start, moved = _uncovered(splat, paint, torch.cat(eyes), close_ups, targets.rasteriser, host)
    selected = torch.cat([moved, moved.new_ones(len(paint))])
    return _fitted(start, selected, Views((*close_ups, *whole)), targets.rasteriser, host)


def _uncovered(
    splat: Gaussians,
    paint: Gaussians,
    eyes: Tensor,  # [P, 3], from where each disc was painted
    close_ups: list[View],
    rasteriser: Rasteriser,
    host: Host,
) -> tuple[Gaussians, Tensor]:  # both together, and [N] bool: the old ones that were moved
    """Push Gaussians back until they are drawn behind the paint. Their centres decide that.

    They move along the painted view's rays, so that they look the same from there.
    """
    from scipy.spatial import KDTree

    found = KDTree(paint.means.numpy()).query(splat.means.numpy(), eps=1)
    distances, eyes = torch.tensor(found[0]), eyes[found[1]]
    slack = _PUSHES * _PUSH * (splat.means - eyes).norm(dim=1)
    is_near = distances < _REACH * splat.log_scales.amax(1).exp() + slack
    is_paint = torch.zeros(len(splat) + len(paint), 3, device=rasteriser.device)
    is_paint[len(splat) :] = 1
    moved = torch.zeros(len(splat), dtype=torch.bool)
    for _ in host.progress.track("Uncovering the paint", range(_PUSHES)):
        both = splat.joined(paint).to(rasteriser.device)
        hides = torch.zeros(len(splat), device=rasteriser.device)
        for view in close_ups:
            layers, shown = view.layers(), rasteriser(both, view.camera, is_paint).image[:1]
            hidden = (layers.or_zeros(layers.selection).to(shown) - shown - _TOLERATED).clamp(min=0)
            hides += lift(rasteriser, both, view.camera, hidden)[: len(splat), 0]
        if not (pushed := is_near & (hides.cpu() > _HIDES)).any():
            break
        means, log_scales = eyes.lerp(splat.means, 1 + _PUSH), splat.log_scales + _PUSH
        splat = replace(splat, means=means, log_scales=log_scales).where(pushed, splat)
        moved |= pushed
    return splat.joined(paint), moved


def _fitted(
    start: Gaussians,
    selected: Tensor,  # [N] bool
    views: Views,
    rasteriser: Rasteriser,
    host: Host,
) -> Gaussians:
    """A short fit gives the moved Gaussians their old look back, from every side."""
    steps = _EPOCHS * len(views)

    def learning_rate_factor(name: str, done: float) -> float:
        return _LEARNING_RATES[name] * min(10 * done, 1 - done)

    def begin() -> Fit:
        schedule = Schedule(
            steps, l1_and_ssim, learning_rate_factor, parameters=(*_LEARNING_RATES,)
        )
        generator = torch.Generator().manual_seed(0)
        return Fit(start, views, schedule, rasteriser, host, generator, selected)

    key = digest("paint", start.key, selected, views.key, steps, _LEARNING_RATES)
    return Gaussians(**run_resumably(key, "Fitting the paint", steps, begin, host))
