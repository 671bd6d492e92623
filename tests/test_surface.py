"""The one surface behind the depth matcher: accurate, the same from all sides, with sharp edges."""

import pytest
import torch
from scenes import match_errors, round_trips

from mvedit_core.garden.scene import exact_depth
from mvedit_core.matching.depth import DEPTH_TOLERANCE, reproject
from mvedit_core.splats.render.rasterisers import own_rasteriser
from mvedit_core.splats.surface.depth_maps import near_edge, smoothed
from mvedit_core.splats.surface.fusion import Surface

PAIRS = [(0, 1), (0, 2), (5, 7), (9, 10), (14, 12)]  # 22 and 45 degrees apart


@pytest.fixture(scope="module")
def surface(garden, garden_splat, shared_host):
    return Surface(garden_splat, garden, shared_host)


def test_confident_matches_are_within_a_pixel(garden_matches):
    errors, share = match_errors(garden_matches, PAIRS)
    assert (errors < 1).float().mean() > 0.99
    assert share > 0.6


def test_a_match_and_its_reverse_agree(garden_matches):
    assert round_trips(garden_matches, PAIRS).median() < 0.05


def test_it_is_nearer_the_truth_than_the_splats_own_depth(garden, garden_splat, surface, host):
    camera = garden[3].camera
    depths = (surface.seen_by(camera).depth, own_rasteriser(host).depth(garden_splat, camera))
    fused, rough = ((depth / exact_depth(camera) - 1).abs().median() for depth in depths)
    assert fused < 0.5 * rough


def test_a_camera_that_took_no_photo_sees_the_same_surface(garden, surface):
    a, b = garden[0].camera, garden[2].camera.zoomed(1.5).resized(400, 300)
    there = surface.seen_by(b).depth
    assert there.shape == (300, 400)
    match = reproject(a, surface.seen_by(a).depth, b, there, DEPTH_TOLERANCE / 10)
    assert match.overlap > 0.8 * reproject(a, exact_depth(a), b, exact_depth(b), 0.003).overlap


def test_smoothing_keeps_a_slope_a_step_and_empty_space():
    depth = 1 / torch.linspace(0.2, 0.3, 40).expand(30, -1).clone()
    depth[10:20, 10:20], depth[:, 35:] = 2, 0
    torch.testing.assert_close(smoothed(depth, (1, 2)), depth)
    noise = 0.002 * torch.randn(30, 40, generator=torch.Generator().manual_seed(0))
    inside = ~near_edge(depth, 4)
    inside[:3] = inside[-3:] = inside[:, :3] = False
    left = (smoothed(depth * (1 + noise), (1, 2)) / depth - 1)[inside]
    assert left.std() < 0.3 * noise.std()
