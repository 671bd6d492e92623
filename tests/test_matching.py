"""The generated scene's truth, the depth matcher, the cache and the edit order."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import cropped, repainted
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mvedit_core.capture.camera import separations, spread_order
from mvedit_core.garden.scene import exact_match, orbit
from mvedit_core.imaging.operations import sample
from mvedit_core.matching.covering import SMALL_HOLES, Coverage
from mvedit_core.matching.depth import DepthMatcher, match_by_depth, rough_geometry
from mvedit_core.matching.graph import chain, choose_keys, keys_first, shortlist
from mvedit_core.matching.match_set import match_views
from mvedit_core.matching.overlap import overlap_by_geometry
from mvedit_core.matching.sky import with_sky_where_unmatched
from mvedit_core.matching.warp import Match
from mvedit_core.splats.render.rasterisers import render
from mvedit_core.splats.surface.fusion import Surface


class Counting(DepthMatcher):
    calls = 0

    def match(self, *arguments):
        self.calls += 1
        return super().match(*arguments)


def transformed(match):
    return (match.warp_ab.abs() < 1).all(-1)


def test_the_gardens_correspondences_are_true_and_it_has_occlusion(garden):
    truth = exact_match(garden[0].camera, garden[1].camera)
    error = (garden[0].image() - sample(garden[1].image(), truth.warp_ab)).abs().mean(0)
    hidden = transformed(truth) & (truth.confidence == 0)
    assert error[truth.confidence > 0].mean() < 0.03
    assert hidden.float().mean() > 0.05
    assert error[hidden].mean() > 0.1


def test_depth_matches_land_on_the_truth_and_not_on_what_hides_it(garden, garden_matches):
    found, truth = garden_matches.between(0, 1), exact_match(garden[0].camera, garden[1].camera)
    both = (found.confidence > 0.5) & (truth.confidence > 0)
    pixels = ((found.warp_ab - truth.warp_ab) * torch.tensor([64, 48])).norm(dim=-1)
    assert both.sum() > 0.7 * (truth.confidence > 0).sum()
    assert pixels[both].median() < 0.5
    hidden = transformed(truth) & (truth.confidence == 0)
    assert found.confidence[hidden].mean() < 0.3
    assert garden_matches.overlap[0, 1] == pytest.approx(found.overlap, abs=0.03)


def test_matches_are_cached_by_content(garden, garden_splat, host):
    def share_matched(views, splat=garden_splat):
        matcher = Counting(Surface(splat, garden, host), np.eye(4), host)
        steps = match_views(views, matcher, host).plan()
        return matcher.calls / sum(len(step.neighbours) for step in steps)

    assert share_matched(garden) == 1
    renamed = tuple(replace(view, name=f"x{view.name}") for view in garden)
    assert share_matched(replace(garden, items=renamed)) == 0
    changed = garden[0].with_image(1 - garden[0].image(), host.scratch())
    assert 0 < share_matched(replace(garden, items=(changed, *garden.items[1:]))) < 1 / 4
    assert share_matched(garden, replace(garden_splat, means=garden_splat.means + 1e-3)) == 1


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 1000))
def test_the_plan_by_coverage_leaves_little_open_and_matches_only_what_adds(count, most, seed):
    random = np.random.default_rng(seed)
    starts, widths = random.integers(200, size=count), random.integers(20, 90, size=count)
    places = (starts[:, None] + np.arange(100) * widths[:, None] // 100) % 200  # on a ring
    sees = (places[:, None] - starts[None, :, None]) % 200 < widths[None, :, None]
    everything, order = np.ones((count, 100), bool), np.arange(count)
    coverage = Coverage(order, sees, everything, everything)
    keys = coverage.keys()
    assert sees[:, keys].any(1).mean(1).min() >= 0.8
    done, sources = [], []
    for step in coverage.plan(sees.mean(2) - np.eye(count), order, keys, most):
        assert step.is_key == (step.view in keys) == (len(done) < len(keys))
        assert set(step.neighbours) <= set(sources)
        assert len(step.neighbours) <= most
        assert all(sees[step.view, other].mean() > 0.03 for other in step.neighbours)
        if step.is_covered:
            assert sees[step.view, sources].any(0).mean() >= 1 - SMALL_HOLES - 1e-9
        else:
            sources.append(step.view)
        done.append(step.view)
    assert sorted(done) == list(range(count))


def test_rough_geometry_foretells_how_much_the_depth_matcher_finds(
    garden_matches, garden_splat, host
):
    views = garden_matches.views
    geometry, order = rough_geometry(views, garden_splat, host), np.arange(len(views))
    overlap, _ = overlap_by_geometry(views, geometry, order, set(), host)
    found = [garden_matches.between(0, other).overlap for other in order[1:]]
    assert overlap[0, 1:] == pytest.approx(found, abs=0.05)


@pytest.mark.parametrize("count", [1, 2, 35, 350])
def test_the_shortlist_is_linear_and_connected(count):
    ring = orbit(count, 64)
    far = np.eye(4)
    far[0, 3] = 500
    cameras = ring + [replace(c, world_to_camera=c.world_to_camera @ far) for c in ring]
    pairs = np.array([*shortlist(distances := separations(cameras), spread_order(distances))])
    assert len(pairs) <= 5 * len(cameras)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cameras),) * 2)
    assert connected_components(graph, directed=False)[0] == 1


@given(st.integers(1, 30), st.integers(1, 3), st.integers(0, 1000))
def test_each_view_is_edited_once_after_its_best_neighbours(count, neighbours, seed):
    random = np.random.default_rng(seed)
    overlap = random.uniform(0.1, 1, (count, count)) * (random.random((count, count)) < 0.3)
    np.fill_diagonal(overlap, 0)
    steps = chain(overlap, neighbours)
    order = [step.view for step in steps]
    assert sorted(order) == list(range(count))
    for done, step in enumerate(steps):
        shares = sorted((overlap[step.view, other] for other in order[:done]), reverse=True)
        assert [overlap[step.view, other] for other in step.neighbours] == [
            s for s in shares[:neighbours] if s
        ]


@given(st.integers(1, 40), st.integers(0, 1000))
def test_keys_cover_the_rest_and_come_first(count, seed):
    random = np.random.default_rng(seed)
    overlap = random.random((count, count)) * (random.random((count, count)) < 0.3)
    np.fill_diagonal(overlap, 0)
    keys = choose_keys(overlap, order := random.permutation(count))
    steps, done = keys_first(overlap, order, keys), []
    assert [step.is_key for step in steps] == [True] * len(keys) + [False] * (count - len(keys))
    for step in steps:
        assert set(step.neighbours) <= set(done)
        assert step.is_key or overlap[step.view, list(step.neighbours)].max() >= 0.6
        done.append(step.view)
    assert sorted(done) == list(range(count))


def test_fewer_views_are_chosen_by_coverage(garden):
    crowded = garden.subset([0] * 20 + [4, 8, 12])
    assert len({view.name for view in crowded.covering(4)}) == 4


def test_the_sky_is_matched_by_rotation(garden, garden_splat, host):
    """An island, under a sky whose colour depends only on the direction."""
    island = cropped(garden_splat, 1.5)

    def sky(camera):
        rays = camera.unproject(torch.ones(96, 128)) - torch.tensor(camera.centre).float()
        return 0.5 + 0.4 * (5 * torch.nn.functional.normalize(rays, dim=-1)).sin().movedim(-1, 0)

    def photo(view):
        canvas = next(render(island, [view.camera], host))
        return canvas[:3] + (1 - canvas[3:]) * sky(view.camera)

    a, b = views = replace(repainted(garden.subset([0, 1]), host, photo), unedited=None)
    is_sky = next(render(island, [a.camera], host))[3] == 0
    match = match_by_depth(views, island, host).between(0, 1)
    solid = Match(match.warp_ab * ~is_sky[..., None], match.confidence * ~is_sky)
    for found in (match, with_sky_where_unmatched(solid, a, b)):
        matched = is_sky & (found.confidence > 0)
        assert matched.sum() > 500  # the rest is out of b's frame, or hidden
        assert (sample(sky(b.camera), found.warp_ab) - sky(a.camera))[
            :, matched
        ].abs().mean() < 0.005
