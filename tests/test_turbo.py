"""pix2pix-turbo on random weights, and optimising the seed of any one-step model."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from comfy_server import node
from graphs import edit_graph, pictures
from scenes import agreement, as_views, empty_the_caches
from small_turbo import write_small_turbo

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import edit_views, view_seed
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.errors import MVEditError
from mvedit_core.guidance.loss import ConsistencyLoss
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.guidance.target import Neighbour
from mvedit_core.imaging.operations import to_pil
from mvedit_core.imaging.perceptual import Perceptual
from mvedit_core.matching.flow import FlowMatcher
from mvedit_core.matching.match_set import match_views

CAPTION, OFF = "a cottage made of jade", GuidanceSettings(mode="off")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("turbo")
    return write_small_turbo(folder), folder


def with_folder(host, folder):
    return replace(host, weight_folders=(folder, *host.weight_folders))


@torch.no_grad()
def plainly(pipeline, image, seed):
    """With diffusers' modules, PEFT's adapters unmerged, and the scheduler's own step."""
    encoder, decoder, scale = pipeline.vae.encoder, pipeline.vae.decoder, 0.18215
    edges = (torch.from_numpy(cv2.Canny(np.array(to_pil(image)), 100, 200)) / 255).expand(
        1, 3, -1, -1
    )
    inputs = [encoder.conv_in(edges)]
    for block in encoder.down_blocks[:-1]:
        inputs.append(block(inputs[-1]))
    z = scale * pipeline.vae.encode(edges).latent_dist.sample(torch.Generator().manual_seed(seed))
    text = pipeline.encode_prompt(CAPTION, "cpu", 1, False)[0]
    pipeline.scheduler.set_timesteps(1)
    clean = pipeline.scheduler.step(pipeline.unet(z, 999, text).sample, 999, z).prev_sample
    x = decoder.mid_block(decoder.conv_in(pipeline.vae.post_quant_conv(clean / scale)))
    for number, block in enumerate(decoder.up_blocks, start=1):
        x = block(x + getattr(decoder, f"skip_conv_{number}")(inputs[-number]))
    return (decoder.conv_out(decoder.conv_act(decoder.conv_norm_out(x)))[0].clamp(-1, 1) + 1) / 2


def test_ours_equals_a_plain_diffusers_and_peft_construction(small, pair, host):
    turbo = load_sampler("pix2pix-turbo", CAPTION, with_folder(host, small[1]))
    for photo, edit in zip(pair, edit_views(pair, None, turbo, host, OFF, seed=3), strict=True):
        expected = plainly(small[0], photo.image(), view_seed(3, photo))
        assert expected.std() > 0.05
        torch.testing.assert_close(edit.image(), expected, atol=0.6 / 255, rtol=0)


@pytest.mark.parametrize("key", ["mid_block.nothing.weight", "conv_in.lora_B.default.weight"])
def test_a_key_that_is_not_used_is_an_error(small, host, tmp_path, key):
    checkpoint = torch.load(small[1] / "edge_to_image_loras.pkl")
    checkpoint["state_dict_unet"][key] = torch.zeros(1)
    torch.save(checkpoint, tmp_path / "edge_to_image_loras.pkl")
    with pytest.raises(MVEditError, match=f"not the published .* no place for its {key}"):
        load_sampler("pix2pix-turbo", CAPTION, with_folder(with_folder(host, small[1]), tmp_path))


@pytest.mark.parametrize("model", ["pix2pix-turbo", "practice"])
def test_seed_optimisation_lowers_the_loss_on_real_photos(small, data, host, model):
    """The paper's way copies nothing from the neighbour, so all that it gains is by descent."""
    capture = read_capture(data / "bear")
    photos = load_views(replace(capture, photos=capture.photos[:2]), host, 96)
    matches, host = match_views(photos, FlowMatcher(host), host), with_folder(host, small[1])
    editor = load_sampler(model, "splash it with paint", host, SamplerSettings(steps=1))
    paper, losses = PaperSettings(patches=4, patch_size=32), []
    (step,) = (step for step in matches.plan(with_keys=False) if step.neighbours)
    a, b = step.view, step.neighbours[0]
    for settings in (OFF, GuidanceSettings(mode="paper", paper=paper, seed_steps=12)):
        edited = edit_views(photos, matches, editor, host, settings)
        neighbour = Neighbour(None, edited[b].image(), matches.between(a, b))
        others = (
            replace(paper, patches=40),
            Perceptual(host),
            host,
            torch.Generator().manual_seed(0),
        )
        losses.append(ConsistencyLoss([neighbour], *others)(edited[a].image())[0])
    assert losses[1] < 0.9 * losses[0]


def test_the_node_runs_turbo_as_the_library_does_and_the_practice_editor_too(
    server, small, pair, host
):
    shutil.copytree(small[1], server.base / "models/mvedit", dirs_exist_ok=True)
    graph = edit_graph("pair")
    common = {
        "views": ["1", 0],
        "matches": ["3", 0],
        "seed": 3,
        "steps": 3,
        "canny_low": 100,
        "canny_high": 200,
    }

    def run(guidance, prompt=CAPTION, **model):
        graph["5"] = node("TurboSeedOptimize", prompt=prompt, guidance=guidance, **common, **model)
        return as_views(pair, pictures(server, server.run(graph), "10"), host)

    graph["turbo"] = node("MVEditLoadTurbo")
    alone, guided = (run(guidance, turbo=["turbo", 0]) for guidance in ("off", "fast"))
    expected = plainly(small[0], pair[1].image(), view_seed(3, pair[1]))
    torch.testing.assert_close(alone[1].image(), expected, atol=1.01 / 255, rtol=0)
    practice = {"model": ["4", 0], "clip": ["4", 1], "vae": ["4", 2]}
    others = [run(guidance, "splash it with paint", **practice) for guidance in ("off", "fast")]
    scores = agreement([alone, guided, *others], pair)
    assert scores[1] > scores[0] + 3
    assert scores[3] > scores[2] + 1
    graph["5"]["inputs"]["turbo"] = ["turbo", 0]
    assert server.error_of(graph).startswith("Edit Views (One Step): Link either")


def test_weights_that_a_host_moved_in_inference_mode_still_give_gradients(small, pair, host):
    turbo = load_sampler("pix2pix-turbo", CAPTION, with_folder(host, small[1]))
    matches, settings = match_views(pair, FlowMatcher(host), host), GuidanceSettings(seed_steps=2)
    before = edit_views(pair, matches, turbo, host, settings)
    empty_the_caches(host)
    with torch.inference_mode():
        turbo.networks.to(torch.float64).to(torch.float32)
        assert edit_views(pair, matches, turbo, host, settings).key == before.key


@pytest.mark.weights
def test_the_published_weights_draw_a_picture_along_the_edges(pair, host):
    edited = edit_views(pair, None, load_sampler("pix2pix-turbo", CAPTION, host), host, OFF)
    asked = torch.from_numpy(cv2.Canny(np.array(to_pil(pair[0].image())), 100, 200)) > 0
    slope = torch.hypot(*torch.gradient(edited[0].image().mean(0)))
    assert slope[asked].mean() > 1.5 * slope[~asked].mean()
