"""The generated scene's truth, the depth matcher, the cache and the edit order."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mvedit_core.garden.scene import exact_match, orbit
from mvedit_core.images import sample
from mvedit_core.matching.depth import DepthMatcher
from mvedit_core.matching.graph import plan, shortlist
from mvedit_core.matching.matches import match_views
from mvedit_core.store import Scratch


class Counting(DepthMatcher):
    calls = 0

    def _match(self, *arguments):
        self.calls += 1
        return super()._match(*arguments)


def in_frame(match):
    return (match.warp_ab.abs() < 1).all(-1)


def test_the_gardens_correspondences_are_true_and_it_has_occlusion(garden):
    truth = exact_match(garden[0].camera, garden[1].camera)
    error = (garden[0].image() - sample(garden[1].image(), truth.warp_ab)).abs().mean(0)
    hidden = in_frame(truth) & (truth.confidence == 0)
    assert error[truth.confidence > 0].mean() < 0.03
    assert hidden.float().mean() > 0.05
    assert error[hidden].mean() > 0.1


def test_depth_matches_land_on_the_truth_and_not_on_what_hides_it(garden, garden_matches):
    found, truth = garden_matches.between(0, 1), exact_match(garden[0].camera, garden[1].camera)
    both = (found.confidence > 0.5) & (truth.confidence > 0)
    pixels = ((found.warp_ab - truth.warp_ab) * torch.tensor([64, 48])).norm(dim=-1)
    assert both.sum() > 0.7 * (truth.confidence > 0).sum()
    assert pixels[both].median() < 0.5
    hidden = in_frame(truth) & (truth.confidence == 0)
    assert found.confidence[hidden].mean() < 0.3
    assert garden_matches.overlap[0, 1] == pytest.approx(found.overlap, abs=0.03)


def test_matches_are_cached_by_content(garden, garden_splat, host):
    def calls(views, splat=garden_splat):
        matcher = Counting(splat, host)
        match_views(views, matcher, host)
        return matcher.calls

    first = calls(garden)
    assert calls(replace(garden, items=tuple(replace(v, name=f"x{v.name}") for v in garden))) == 0
    changed = garden[0].with_image(1 - garden[0].image(), Scratch(host.temporary_folder))
    assert 0 < calls(replace(garden, items=(changed, *garden.items[1:]))) < first / 4
    assert calls(garden, replace(garden_splat, means=garden_splat.means + 1e-3)) == first


@pytest.mark.parametrize("count", [1, 2, 35, 350])
def test_the_shortlist_is_linear_and_connected(count):
    ring = orbit(count, 64)
    far = np.eye(4)
    far[0, 3] = 500
    cameras = ring + [replace(c, world_to_camera=c.world_to_camera @ far) for c in ring]
    pairs = np.array(shortlist(cameras))
    assert len(pairs) <= 7 * len(cameras)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cameras),) * 2)
    assert connected_components(graph, directed=False)[0] == 1


@given(st.integers(1, 30), st.integers(1, 3), st.integers(0, 1000))
def test_each_view_is_edited_once_after_its_best_neighbours(count, neighbours, seed):
    random = np.random.default_rng(seed)
    overlap = random.uniform(0.1, 1, (count, count)) * (random.random((count, count)) < 0.3)
    np.fill_diagonal(overlap, 0)
    steps = plan(overlap, neighbours)
    order = [step.view for step in steps]
    assert sorted(order) == list(range(count))
    for done, step in enumerate(steps):
        shares = sorted((overlap[step.view, other] for other in order[:done]), reverse=True)
        assert [overlap[step.view, other] for other in step.neighbours] == [
            s for s in shares[:neighbours] if s
        ]
