"""A guess for what no finished view sees: the change of nearby surfaces of a similar colour."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..capture.views import View
from ..imaging.operations import dilated, eroded, guided_upsample, resize
from ..matching.geometry import Geometry
from .request import wanted_in

_SIDE = 96  # views are compared at this size
_SAMPLES = 3000  # from each finished view
_MIXED = 0.25  # the share of pixels that is left out, since they lie between two kinds of change
_NEIGHBOURS = 12
_OTHER_COLOUR = (0.08, 0.16)  # between these distances, a surface stops being similar
_COLOUR_UNIT = 0.06  # counts as much as
_DISTANCE_UNIT = 0.25  # this share of the scene's radius
_SAME_CHANGE = 0.15  # neighbours whose change is further from the typical one are left out


class NearbyChange:
    """It only gives colours that the finished views have. Without depth it goes by colour alone."""

    def __init__(self, finished: Sequence[tuple[View, Tensor]], geometry: Geometry | None) -> None:
        """From pairs of a photo and its edit, [3, H, W]."""
        from scipy.spatial import KDTree

        self.geometry = geometry
        generator, rows = torch.Generator().manual_seed(0), []
        for photo, edit in finished:
            small = self._small(photo, torch.cat([photo.pixels(), edit, wanted_in(photo)]))
            change = small[3:6] - small[:3]
            unevenness = (dilated(change, 1) - eroded(change, 1)).amax(0)
            is_kept = (small[6] > 0.99) & (unevenness <= unevenness.quantile(1 - _MIXED))
            row = torch.cat([small, self._points(photo)])[:, is_kept].T
            rows.append(row[torch.randperm(len(row), generator=generator)[:_SAMPLES]])
        self.before, self.after, _, points = torch.cat(rows).split([3, 3, 1, 3], dim=1)
        self.centre = points.nanmedian(0).values if len(points) else torch.zeros(3)
        self.radius = (points - self.centre).norm(dim=1).nanmedian()
        features = self._features(self.before, points).numpy()
        self.nearby, self.anywhere = KDTree(features), KDTree(features[:, :3])

    def on(self, view: View) -> Tensor:  # [3, H, W]
        photo = view.pixels()
        if len(self.before) < _NEIGHBOURS:
            return photo
        small = self._small(view, photo)
        colours = small.flatten(1).T
        features = self._features(colours, self._points(view).flatten(1).T)
        change, similarity = self._change(colours, self.nearby, features)
        # Where nothing nearby is similar, a similar surface that is further away serves.
        if (lacking := similarity[:, 0] < 1).any():
            further, alike = self._change(colours[lacking], self.anywhere, features[lacking, :3])
            change[lacking] = (alike * further).lerp(change[lacking], similarity[lacking])
        change = change.T.reshape(small.shape).to(photo)
        change, _ = guided_upsample(change, small.to(photo), photo, _OTHER_COLOUR[1])
        return (photo + change).clamp(0, 1)

    def _change(
        self,
        colours: Tensor,  # [P, 3]
        tree: Any,
        features: Tensor,  # [P, F]
    ) -> tuple[Tensor, Tensor]:  # [P, 3], and [P, 1]: how similar the surfaces that gave it are
        nearest = torch.as_tensor(tree.query(features.numpy(), _NEIGHBOURS, eps=1)[1])
        before, after = self.before[nearest], self.after[nearest]  # [P, K, 3]
        # A mean of red and of unchanged would be a new colour, so the larger group decides.
        agreeing = (torch.cdist(after - before, after - before) < _SAME_CHANGE).float()
        group = agreeing[torch.arange(len(colours)), agreeing.sum(2).argmax(1)][..., None]
        typical = (after - before).where(group > 0, torch.nan).nanmedian(1).values
        before = (group * before).sum(1) / group.sum(1)
        # A repainted surface keeps only its shading. One that was left alone keeps its hue too.
        own = colours - before
        repainted = (typical.norm(dim=1, keepdim=True) / _SAME_CHANGE).clamp(max=1)
        change = typical + repainted * (own.mean(1, keepdim=True) - own)
        near, far = _OTHER_COLOUR
        similarity = (far - own.norm(dim=1, keepdim=True)) / (far - near)
        return change, similarity.clamp(0, 1)

    def _small(self, view: View, maps: Tensor) -> Tensor:  # [C, H, W] -> [C, h, w]
        camera = view.camera.capped(_SIDE)
        return resize(maps, camera.width, camera.height).cpu()

    def _points(self, view: View) -> Tensor:  # [3, h, w]; NaN where they are not known
        camera = view.camera.capped(_SIDE)
        if self.geometry is None:
            return torch.full((3, camera.height, camera.width), torch.nan)
        return self.geometry.points(view, _SIDE).movedim(-1, 0).cpu()

    def _features(self, colours: Tensor, points: Tensor) -> Tensor:  # [P, 3] twice -> [P, 6]
        """Far places are drawn in, so that all the background counts as near itself."""
        offsets = (points - self.centre) / self.radius
        lengths = offsets.norm(dim=1, keepdim=True).clamp(min=1)
        places = ((2 - 1 / lengths) * offsets / lengths).nan_to_num()
        return torch.cat([colours / _COLOUR_UNIT, places / _DISTANCE_UNIT], dim=1)
