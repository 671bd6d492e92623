"""Letting one view decide how a region looks, as in "the head from view 13"."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...capture.views import Views
from ...errors import MVEditError
from ...guidance.target import Neighbour, warped_target
from ...host import Host
from ...imaging.displacement import registered
from ...imaging.operations import gaussian_blur, resize, sample
from ...matching.match_set import Matches
from ...selection.hints import Hints

_FEATHER = 0.01  # of the long side


def parse_preferred(text: str, views: Views) -> dict[str, Tensor]:  # masks [1, H, W], by name
    """From entries such as `13: 20%,10%,60%,50%`, between semicolons. A view alone is all of it."""
    masks: dict[str, Tensor] = {}
    for entry in filter(str.strip, text.replace("\n", ";").split(";")):
        name, _, box = entry.rpartition(":") if ":" in entry else (entry, "", "")
        if not name.strip():
            raise MVEditError(f'"{entry.strip()}" names no view. Write it as 13: 20%,10%,60%,50%.')
        view = views.named(name)
        mask = masks.setdefault(view.name, torch.zeros(1, view.camera.height, view.camera.width))
        corners = Hints.parse("", "", box, view).box if box.strip() else None
        whole = (0, 0, view.camera.width, view.camera.height)
        left, top, right, bottom = (
            whole if corners is None else corners.flatten().round().int().tolist()
        )
        if left == right or top == bottom:
            raise MVEditError(f'The box "{box.strip()}" has no area.')
        mask[:, top:bottom, left:right] = 1
    return masks


def with_preferred(
    edits: Views,  # they know their photos
    matches: Matches,
    preferred: Mapping[str, Tensor],  # by a view's name, [1, H, W]
    host: Host,
) -> Views:
    """Each preferred region is copied into all the other edits, so that they all vote for it."""
    if not preferred:
        return edits
    if missing := set(preferred) - {edit.name for edit in edits}:
        raise MVEditError(f"{min(missing)} is preferred, but it has no edit.")
    photos, places = edits.unedited, sorted(matches.views.places_of(edits))
    assert photos
    sources = {}
    for number, (edit, photo) in enumerate(zip(edits, photos, strict=True)):
        if edit.name in preferred:
            width, height = edit.camera.width, edit.camera.height
            mask = resize(preferred[edit.name].to(host.pixel_device), width, height)
            mask = gaussian_blur(mask, _FEATHER * max(width, height))
            sources[number] = (registered(edit.pixels(), photo.pixels()), mask)
    scratch, items = host.scratch(), []
    try:
        for number in host.progress.track("Copying preferred regions", range(len(edits))):
            photo, image = photos[number].pixels(), edits[number].pixels()
            for other, (source, mask) in sources.items():
                if other != number:
                    match = matches.between(places[number], places[other])
                    target = warped_target(
                        photo, [Neighbour(photos[other].pixels(), source, match)]
                    )
                    image = image.lerp(
                        target.image, target.confidence * sample(mask, match.warp_ab)
                    )
            if number in sources:
                image = image.lerp(*sources[number])
            items.append(edits[number].with_image(image, scratch))
    finally:
        matches.matcher.release()
    return replace(edits, items=tuple(items))
