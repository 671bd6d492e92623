"""The guidance's equations, and what it does to the practice editor's pictures."""

import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from comfy_server import PACK

from mvedit_core.editing import edit_views
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.practice.editor import WEIGHTS, load_networks
from mvedit_core.editors.practice.networks import INSTRUCTIONS
from mvedit_core.errors import MVEditError
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.garden.scene import exact_match
from mvedit_core.guidance.loss import ConsistencyLoss
from mvedit_core.guidance.paper import universal_guidance
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.guidance.target import Neighbour, warped_target
from mvedit_core.imaging.operations import box_blur, normalised, pixel_centres, psnr
from mvedit_core.imaging.perceptual import Perceptual
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.matching.warp import Match

OFF = GuidanceSettings(mode="off")


def truth(views):
    return [(a, a + 1, exact_match(*views.cameras[a : a + 2])) for a in range(len(views) - 1)]


def unguided(denoiser):
    return denoiser


def test_the_loss_is_equation_1(garden, host):
    image, other = garden[0].image().requires_grad_(), garden[1].image()
    points, confidence = [(40, 50), (55, 70), (60, 33)], torch.zeros(96, 128)
    for y, x in points:
        confidence[y, x] = 0.06
    match = Match(normalised(pixel_centres(128, 96) + torch.tensor([7, -3]), 128, 96), confidence)
    perceptual, neighbours = Perceptual(host), [Neighbour(other, other, match)]
    value, gradient = ConsistencyLoss(
        neighbours, PaperSettings(), perceptual, host, torch.Generator()
    )(image)

    expected = 0
    for y, x in points:
        ours = image[None, :, y - 32 : y + 32, x - 32 : x + 32]
        theirs = other[None, :, y - 35 : y + 29, x - 25 : x + 39]
        l1 = (image[:, y, x] - other[:, y - 3, x + 7]).abs().sum()
        expected = expected + (l1 + 2 * perceptual(ours, theirs)[0]) / confidence.numel()
    assert value == pytest.approx(expected.item(), rel=1e-4)
    true = torch.autograd.grad(expected, image)[0]
    assert (gradient - true).norm() < 0.01 * true.norm()


def test_paper_guidance_is_equation_2_in_the_papers_own_variables():
    class VAE:
        def decode(self, latent):
            return latent[0].sin()

    def loss(image):
        return None, 2 * (image.detach() - 0.3) / 16

    def total(latent):  # the same loss, times the 16 cells
        return (VAE().decode(latent) - 0.3).square().sum()

    sigma, settings = 1.7, PaperSettings(forward_weight=0.2, backward_rate=0.1)
    root, rest = 1 / math.sqrt(1 + sigma**2), sigma / math.sqrt(1 + sigma**2)
    z = torch.randn(1, 3, 4, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    clean = (z - rest * z.tanh()) / root  # a "model" whose epsilon is tanh
    epsilon = z.tanh() + 0.2 * torch.autograd.grad(total(clean), z)[0]
    delta = torch.zeros_like(z)
    for _ in range(3):
        delta = delta - 0.1 * torch.func.grad(total)(clean.detach() + delta)
    epsilon = epsilon - root / rest * delta

    def denoiser(x, sigma):
        return x - sigma * (root * x).tanh()

    with torch.inference_mode():
        x = z.detach() / root
        guided = universal_guidance(loss, VAE(), settings, below_sigma=2)(denoiser)
        torch.testing.assert_close((x - guided(x, sigma)) / sigma, epsilon.detach())
        assert torch.equal(guided(x, 2.0), denoiser(x, 2.0))


def test_a_target_carries_the_edit_and_distrusts_wrong_matches(garden):
    photo, other = garden[0].image(), garden[1].image()
    match = exact_match(garden[0].camera, garden[1].camera)
    target = warped_target(photo, [Neighbour(other, 0.5 * other + 0.4, match)])
    trusted = target.confidence[0] > 0.9
    assert trusted.float().mean() > 0.5
    assert psnr((target.image - (0.5 * photo + 0.4))[:, trusted] ** 2) > 36
    darker = warped_target(photo, [Neighbour(0.6 * other, 0.6 * other, match)])
    assert abs(darker.confidence.mean() - target.confidence.mean()) < 0.01
    wrong = Neighbour(1 - other, 1 - other, match)
    assert warped_target(photo, [wrong]).confidence.mean() < 0.05


def test_trust_falls_as_an_edit_is_stretched_from_view_to_view():
    grey, (x, y) = torch.full((3, 96, 128), 0.5), pixel_centres(128, 96).unbind(-1)
    squeezed = torch.stack([x.where(x > 40, 0.8 * x + 8), y], -1)  # the left part, to four fifths
    match, targets = Match(normalised(squeezed, 128, 96), torch.ones(96, 128)), []
    for _ in range(3):
        detail = targets[-1].detail if targets else None
        targets.append(warped_target(grey, [Neighbour(grey, grey, match, detail)]))
    assert targets[0].confidence.min() > 0.99
    assert targets[2].confidence[..., 5:20].max() < 0.7
    assert targets[2].confidence[..., 60:].min() > 0.99


@pytest.mark.parametrize("prompt", INSTRUCTIONS)
def test_each_instruction_varies_by_seed_in_colour_and_pattern(garden, host, prompt):
    sampler, views = load_sampler("practice", prompt, host), garden.subset([0])
    edits = torch.stack(
        [edit_views(views, None, sampler, host, OFF, s)[0].image() for s in range(6)]
    )
    colours = edits.mean((2, 3), keepdim=True)
    assert (edits - views[0].image()).abs().mean() > 0.06
    assert colours.std(0).max() > 0.02
    assert box_blur((edits - colours).flatten(0, 1), 2).view_as(edits).std(0).mean() > 0.02


def test_the_practice_editor_is_small_and_its_autoencoder_is_not_linear(garden):
    assert WEIGHTS.stat().st_size < 8e6
    autoencoder, image = load_networks().autoencoder, 2 * garden[0].image()[None] - 1
    latent, middle = autoencoder.encode(image), autoencoder.encode(0 * image)
    assert psnr((autoencoder.decode(latent) - image) ** 2 / 4) > 25
    assert (latent + autoencoder.encode(-image) - 2 * middle).abs().mean() > 0.005


def test_the_training_script_makes_weights_of_the_shipped_layout(tmp_path):
    from safetensors.torch import load_file

    words = ["-m", "tools.train_practice_editor", tmp_path / "new.safetensors", "--effort", "0.001"]
    subprocess.run([sys.executable, *words], cwd=PACK, check=True)
    new = load_file(tmp_path / "new.safetensors")
    load_networks().load_state_dict(new)
    assert all(value.isfinite().all() for value in new.values())


def test_instructions_ignore_case_and_punctuation_but_not_words(host):
    sampler = load_sampler("practice", " Make it  SNOWY!\n", host)
    assert sampler.editor.text[0].tolist() == [1, 0, 0, 0]
    for prompt in ("make it not snowy", "?"):
        with pytest.raises(MVEditError, match="splash it with paint"):
            load_sampler("practice", prompt, host)
    with pytest.raises(MVEditError, match="empty"):
        load_sampler("practice", " ", host)


def test_a_views_noise_depends_only_on_the_seed_and_its_name(garden, host):
    sampler = load_sampler("practice", INSTRUCTIONS[0], host)

    def last(views, seed=1):
        return edit_views(views, None, sampler, host, OFF, seed)[-1].image()

    alone = garden.subset([5])
    renamed = replace(alone, items=(replace(alone[0], name="other.png"),))
    # In a batch the sums are made in another order, which can tip a rounding.
    torch.testing.assert_close(last(garden.subset([2, 9, 5])), last(alone), atol=1.01 / 255, rtol=0)
    for other in (last(alone, seed=2), last(renamed)):
        assert (other - last(alone)).abs().mean() > 0.02


def test_a_late_start_stays_nearer_its_start(garden, host):
    sampler, image = load_sampler("practice", INSTRUCTIONS[3], host), garden[0].image()
    start = sampler.sample(image[None], [0], unguided)
    early, late = (
        sampler.sample(image[None], [1], unguided, start, fraction) for fraction in (0.0, 0.7)
    )
    assert (late - start).norm() < 0.4 * (early - start).norm()


def test_fast_guidance_makes_views_agree_without_fading(garden, garden_matches, host):
    sampler = load_sampler("practice", INSTRUCTIONS[3], host)
    sets = [edit_views(garden, garden_matches, sampler, host, s) for s in (OFF, GuidanceSettings())]
    alone, guided = warp_psnr(sets, truth(garden))
    assert guided > alone + 6
    before, after = (edit_metrics(garden, views) for views in sets)
    assert all(after[name] > 0.7 * before[name] for name in before), (before, after)


@pytest.mark.parametrize(
    "part", [{"forward_weight": 0}, {"backward_steps": 0}], ids=["backward", "forward"]
)
def test_each_half_of_paper_guidance_helps(garden, garden_splat, host, part):
    views, sampler = garden.subset([0, 1]), load_sampler("practice", INSTRUCTIONS[3], host)
    paper = GuidanceSettings(mode="paper", paper=PaperSettings(patches=2, **part))
    matches = match_by_depth(views, garden_splat, host)
    alone, guided = warp_psnr(
        [edit_views(views, matches, sampler, host, s) for s in (OFF, paper)], truth(views)
    )
    assert guided > alone + 1
