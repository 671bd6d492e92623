"""Key views, late starts, batches, and what the fast path keeps of each view."""

from statistics import fmean

import pytest
import torch

from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.garden.scene import exact_match, garden_views
from mvedit_core.guidance.descent import descend
from mvedit_core.guidance.loss import target_loss
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.guidance.target import Neighbour, warped_target
from mvedit_core.imaging.operations import box_blur, psnr
from mvedit_core.imaging.perceptual import Perceptual
from mvedit_core.matching.depth import match_by_depth

PROMPT = "splash it with paint"


@pytest.fixture(scope="module")
def ring(garden_splat, shared_host):
    return match_by_depth(garden_views(shared_host, 40, 96), garden_splat, shared_host)


def around(views):
    pairs = [(a, (a + 1) % len(views)) for a in range(len(views))]
    return [(a, b, exact_match(views[a].camera, views[b].camera)) for a, b in pairs]


def test_it_costs_less_than_no_guidance_and_closes_the_orbit(ring, host):
    sampler, rows = load_sampler("practice", PROMPT, host), []
    sampler.editor.denoiser.register_forward_hook(lambda *call: rows.append(len(call[2])))
    edited = edit_views(ring.views, ring, sampler, host)
    assert 60 * len(ring.keys) <= sum(rows) < 0.3 * 60 * len(edited)
    assert max(rows) > 3  # batches

    scores = torch.tensor([warp_psnr([edited, ring.views], [pair]) for pair in around(edited)])
    assert (scores[:, 0] - scores[:, 1]).min() > -4

    # The first key view sets the strength of a whole edit, so this takes several seeds.
    late = [step.view for step in ring.plan()[-10:]]
    photos, off = ring.views.subset(late), GuidanceSettings(mode="off")
    theirs = edit_metrics(photos, edit_views(photos, None, sampler, host, off))
    sets = [edited, *(edit_views(ring.views, ring, sampler, host, seed=seed) for seed in (1, 2))]
    ours = [edit_metrics(photos, views.subset(late)) for views in sets]
    for name, value in theirs.items():
        assert fmean(each[name] for each in ours) > 0.75 * value, (ours, theirs)

    weights = torch.cat([view.layers().edit_weight for view in edited])
    assert weights[:, 30:50, 30:60].mean() > 0.98
    assert weights.min() == pytest.approx(0.25, abs=0.01)


def test_consistency_runs_from_free_to_locked(garden, garden_matches, host):
    sampler = load_sampler("practice", PROMPT, host)
    levels = [GuidanceSettings(consistency=level) for level in (0, 0.3, 0.6, 1)]
    sets = [edit_views(garden, garden_matches, sampler, host, settings) for settings in levels]
    assert sets[0].key == edit_views(garden, None, sampler, host, GuidanceSettings(mode="off")).key
    scores = torch.tensor(warp_psnr(sets, around(garden)))
    assert scores.diff().min() > 0.5, scores


def test_a_views_own_exposure_and_highlight_survive(garden):
    photo, other = 0.8 * garden[0].image(), garden[1].image()
    match = exact_match(garden[0].camera, garden[1].camera)
    plain = warped_target(photo, [Neighbour(other, other, match)])
    y, x = divmod(int(box_blur(plain.confidence, 8)[0, 8:-8].argmax()) + 8 * 128, 128)
    photo[:, y - 1 : y + 2, x - 1 : x + 2] += 0.08
    bluer = other.lerp(torch.ones(1), torch.tensor([0, 0, 0.2])[:, None, None])
    target = warped_target(photo, [Neighbour(other, bluer, match)])
    trusted = target.confidence[0] > 0.9
    assert psnr((target.image - photo)[:2, trusted] ** 2) > 35
    assert target.image[:2, y, x].tolist() == pytest.approx(photo[:2, y, x].tolist(), abs=0.02)


def test_refinement_descends_on_lpips_with_the_targets_features_kept(garden, host):
    vae, lpips = load_sampler("practice", PROMPT, host).vae, Perceptual(host)
    target, everywhere = garden[0].image(), torch.ones(1, 96, 128)
    start = vae.encode(0.8 * target + 0.1)
    distance = lpips.to_target(target, everywhere)
    stock = lpips(vae.decode(start)[None], target[None])[0]
    torch.testing.assert_close(distance(vae.decode(start)), stock)
    with torch.inference_mode():
        better = descend(
            start, vae.decode, target_loss(target, everywhere, lpips), 8, host.progress
        )
    assert distance(vae.decode(better)) < 0.9 * distance(vae.decode(start))
