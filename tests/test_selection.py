"""From one view to a selection in all, with SAM's real weights."""

import pytest
import torch
from scenes import near

from mvedit_core.errors import MVEditError
from mvedit_core.garden.scene import exact_depth
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.selection.carrying import select_in_views
from mvedit_core.selection.hints import Hints


def iou(a, b):
    return float((a * b).sum() / a.maximum(b).sum())


def test_a_mask_is_carried_by_the_matches_alone(garden, garden_matches, host):
    truth = [
        near(view, [0, 0, 0], 2.6)
        * (view.camera.unproject(exact_depth(view.camera))[..., 1] < -0.1)
        for view in garden
    ]
    marked = select_in_views(garden, garden_matches, {0: Hints(mask=truth[0])}, host, refine=False)
    assert torch.equal(marked[0].layers().selection, truth[0])
    assert min(iou(marked[n].layers().selection, truth[n]) for n in (1, 2, 15)) > 0.75


def test_a_click_or_a_box_on_the_roof_follows_it(garden, garden_splat, host):
    views = garden.subset([15, 0, 1, 2])
    matches = match_by_depth(views, garden_splat, host)
    roofs = [
        ((i := view.image())[:1] > 1.7 * i[1:2]) * (i[:1] > 2.2 * i[2:]) * 1.0 for view in views
    ]
    for marks in (("42%,40%", "10,10; 90,60", ""), ("", "", "30,22,81,52")):
        marked = select_in_views(views, matches, {1: Hints.parse(*marks, views[1])}, host)
        scores = [
            iou(view.layers().selection, roof) for view, roof in zip(marked, roofs, strict=True)
        ]
        assert min(scores) > 0.7, scores


def test_marks_are_read_as_they_are_typed(garden):
    for text in (
        "64,24; 32,48",
        "(50 %, 25 %) (25%, 50%)",
        '[{"x": 64, "y": 24}, {"x": 32, "y": 48}]',
    ):
        assert Hints.parse(text, "", "", garden[0]).points.tolist() == [[64, 24], [32, 48]]
    assert Hints.parse("", "", "90,10,20,50", garden[0]).box.tolist() == [[20, 10], [90, 50]]
    wrong = {"64": "an x and a y", "640,24": "128x96", "nan,1": "outside", "": "Nothing is marked"}
    for text, cause in wrong.items():
        with pytest.raises(MVEditError, match=cause):
            Hints.parse(text, "", "", garden[0])
