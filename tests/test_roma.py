"""Our RoMa path against romatch's own, on the full architecture at a small resolution."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from conftest import ROMA_SIZES as SIZES

from mvedit_core.capture.formats.photos import capture_of
from mvedit_core.capture.layers import Layers
from mvedit_core.capture.loading import load_views
from mvedit_core.capture.views import View
from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.garden.scene import exact_match, garden_views
from mvedit_core.host import Host
from mvedit_core.imaging.operations import to_pil
from mvedit_core.matching import roma
from mvedit_core.matching.match_set import match_views
from mvedit_core.matching.roma import RoMaMatcher


@pytest.fixture(autouse=True)
def small(request, monkeypatch):
    if "random_roma" in request.fixturenames:
        monkeypatch.setattr(roma, "SIZES", SIZES)


@pytest.mark.slow
def test_our_path_equals_romatchs_match(random_roma, garden, host):
    model, folder = random_roma
    scratch, camera = host.scratch(), garden[0].camera.resized(SIZES[1], SIZES[1])
    crops = (torch.nn.functional.interpolate(view.image()[None], SIZES[1])[0] for view in garden)
    a, b = (View.from_layers(name, camera, Layers(next(crops)), scratch) for name in "ab")
    warp, certainty = model.match(to_pil(a.image()), to_pil(b.image()), device="cpu")
    threshold = float(certainty.quantile(0.3))
    matcher = RoMaMatcher(replace(host, weight_folders=(folder,)), "indoor", threshold)
    ours = matcher.own_matches([a], b)[0]

    assert warp[0, ..., 2:].std() > 0.01
    torch.testing.assert_close(ours.warp_ab.clamp(-1, 1), warp[0, ..., 2:], atol=1e-4, rtol=0)
    expected, clear = (
        certainty[0] * (certainty[0] > threshold),
        (certainty[0] - threshold).abs() > 1e-6,
    )
    torch.testing.assert_close(ours.confidence[clear], expected[clear], atol=1e-4, rtol=0)
    assert ours.overlap == pytest.approx(0.7, abs=0.01)


@pytest.mark.slow
def test_each_view_is_encoded_once_and_a_second_run_loads_no_model(random_roma, garden, host):
    host, views = replace(host, weight_folders=(random_roma[1],)), garden.subset([0, 1, 2])
    kind = type(random_roma[0].encoder.dinov2_vitl14[0])
    with patch.object(
        kind, "forward_features", autospec=True, side_effect=kind.forward_features
    ) as spy:
        first = match_views(views, RoMaMatcher(host, "indoor"), host)
    assert spy.call_count == len(views)
    assert first.overlap[0, 1] > 0
    assert "model" not in vars(first.matcher)

    loads = []
    host = replace(host, reserve=loads.append)
    second = match_views(views, RoMaMatcher(host, "indoor"), host)
    assert (second.overlap == first.overlap).all()
    assert not loads


@pytest.mark.weights
@pytest.mark.parametrize("scene", ["outdoor", "indoor"])
def test_real_weights_find_the_gardens_correspondences(host, scene):
    host = Host(store=host.store)
    a, b = garden_views(host, 12, 512).items[:2]
    matcher, truth = RoMaMatcher(host, scene), exact_match(a.camera, b.camera)
    found = matcher.match(a, b)
    both = (found.confidence > 0.5) & (truth.confidence > 0)
    assert both.sum() > 0.6 * (truth.confidence > 0).sum()
    assert (256 * (found.warp_ab - truth.warp_ab)).norm(dim=-1)[both].median() < 1.5
    assert matcher.overlap(a, b) == pytest.approx(found.overlap, abs=0.2)


def test_it_asks_for_no_cameras(random_roma, garden, host):
    bare = load_views(capture_of(((v.name, v.image()) for v in garden.subset([0, 1])), host), host)
    host = replace(host, weight_folders=(random_roma[1],))
    matches = match_views(bare, RoMaMatcher(host, "indoor"), host)
    edited = edit_views(bare, matches, load_sampler("practice", "make it snowy", host), host)
    assert not edited.has_cameras
    assert (edited[1].image() - bare[1].image()).abs().mean() > 0.03


def test_it_is_loaded_again_whenever_the_host_has_offloaded_it(random_roma, garden, host):
    """As ComfyUI does when the editor runs between two matches."""

    @contextmanager
    def manage(module, working_bytes):
        module[0].decoder.register_forward_pre_hook(lambda *_: uses.append(is_loaded[0]))
        yield lambda: is_loaded.insert(0, True)

    uses, is_loaded = [], [False]
    matcher = RoMaMatcher(replace(host, weight_folders=(random_roma[1],), manage=manage), "indoor")
    for _ in range(2):
        matcher.match(garden[0], garden[1])
        is_loaded.insert(0, False)
    assert uses == [True] * 4


def test_for_apples_gpus_it_needs_no_cholesky_solve(random_roma, garden, host):
    class PretendMps(str):
        type = "mps"

    host = replace(host, weight_folders=(random_roma[1],))
    expected = RoMaMatcher(host, "indoor").own_matches([garden[0]], garden[1])[0]
    matcher = RoMaMatcher(replace(host, device=PretendMps("cpu")), "indoor")
    with patch.object(torch, "cholesky_solve", side_effect=NotImplementedError):
        found = matcher.own_matches([garden[0]], garden[1])[0]
    torch.testing.assert_close(found.warp_ab, expected.warp_ab, atol=1e-3, rtol=0)


def test_a_batch_gives_what_its_pairs_do_alone(random_roma, garden, host, monkeypatch):
    matcher = RoMaMatcher(replace(host, weight_folders=(random_roma[1],)), "indoor")
    views = [garden[1], garden[2]]
    alone = [matcher.own_matches([view], garden[0])[0] for view in views]
    monkeypatch.setattr(roma, "batch_size", lambda *_: 2)
    for found, expected in zip(matcher.own_matches(views, garden[0]), alone, strict=True):
        torch.testing.assert_close(found.warp_ab, expected.warp_ab, atol=1e-3, rtol=0)
    assert (alone[0].warp_ab - alone[1].warp_ab).abs().max() > 1e-2
