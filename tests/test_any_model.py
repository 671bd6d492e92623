"""Any ComfyUI model, and the nodes for the artist's own pictures, through the real server."""

import json
import re
import shutil

import pytest
import torch
from comfy_server import node
from graphs import PROMPT, edit_graph, pictures
from scenes import agreement, as_views, near

from mvedit_core.editing import view_seed
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.locating import locate
from mvedit_core.imaging.operations import dilated, psnr, resize
from mvedit_core.imaging.placement import Placement

FAMILIES = {
    "kontext": {"sampler_name": "euler", "scheduler": "simple", "cfg": 1.0, "denoise": 1.0},
    "flux2": {"sampler_name": "res_multistep", "scheduler": "beta", "cfg": 1.0, "denoise": 1.0},
    "qwen": {"sampler_name": "euler_ancestral", "scheduler": "simple", "cfg": 2.5, "denoise": 1.0},
    "sdxl": {"sampler_name": "dpmpp_2m", "scheduler": "karras", "cfg": 4.0, "denoise": 0.7},
}


def stock_conditioning(prefix, image, family):
    nodes = {f"{prefix}latent": node("VAEEncode", pixels=image, vae=["4", 2])}
    nodes[f"{prefix}positive"] = node(
        "ReferenceLatent", conditioning=["4", 1], latent=[f"{prefix}latent", 0]
    )
    positive = ["4", 1] if family == "sdxl" else [f"{prefix}positive", 0]
    nodes["negative"] = node("ConditioningZeroOut", conditioning=["4", 1])
    inputs = {"model": ["4", 0], "positive": positive, "negative": ["negative", 0], "steps": 4}
    return nodes, inputs | {"latent_image": [f"{prefix}latent", 0]} | FAMILIES[family]


def any_model_graph(family, consistency):
    graph = edit_graph("pair", loader=node("SmallModel", family=family))
    graph["keys"] = node("MVEditKeyViews", views=["1", 0], matches=["3", 0], edit="all views")
    nodes, inputs = stock_conditioning("", ["keys", 1], family)
    graph["5"] = node(
        "MVEditSampler", choice=["keys", 0], vae=["4", 2], seed=7, consistency=consistency, **inputs
    )
    return graph | nodes | {"last": node("LastLatents", after=["5", 0])}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_the_stock_sampler_when_free_and_nears_the_target_when_guided(
    server, captures, pair, host, family
):
    def latents(result):
        return {
            k: torch.tensor(v) for k, v in json.loads(result["outputs"]["last"]["text"][0]).items()
        }

    free, guided = (server.run(any_model_graph(family, level)) for level in (0.0, 1.0))
    target = latents(guided)["encode"]
    before, after = ((latents(result)["decode"] - target).norm() for result in (free, guided))
    assert after < 0.8 * before
    sets = [as_views(pair, pictures(server, result, "10"), host) for result in (free, guided)]
    assert torch.tensor(agreement(sets, pair)).diff() > 2

    shutil.copy(captures / "pair/images" / pair[1].name, server.base / "input")
    nodes, inputs = stock_conditioning("one ", ["image", 0], family)
    stock = nodes | {
        "4": node("SmallModel", family=family),
        "image": node("LoadImage", image=pair[1].name),
        "sampled": node("KSampler", seed=view_seed(7, pair[1]), **inputs),
        "decoded": node("VAEDecode", samples=["sampled", 0], vae=["4", 2]),
        "stock": node("PreviewImage", images=["decoded", 0]),
    }
    expected = pictures(server, server.run(stock), "stock")[0]
    assert expected.std() > 0.03
    torch.testing.assert_close(sets[0][1].image(), expected, atol=1.01 / 255, rtol=0)


def practice_graph(**scaling):
    """The practice editor through stock nodes, which resize and crop each key view."""
    graph = edit_graph()
    graph["keys"] = node("MVEditKeyViews", views=["1", 0], matches=["3", 0], edit="key views")
    graph["scaled"] = node("ImageScale", image=["keys", 1], upscale_method="bicubic", **scaling)
    graph["text"], graph["empty"] = (
        node("CLIPTextEncode", clip=["4", 1], text=t) for t in (PROMPT, "")
    )
    graph["conds"] = node(
        "InstructPixToPixConditioning",
        positive=["text", 0],
        negative=["empty", 0],
        vae=["4", 2],
        pixels=["scaled", 0],
    )
    graph["latent"] = node("VAEEncode", pixels=["scaled", 0], vae=["4", 2])
    graph["5"] = node(
        "MVEditSampler",
        choice=["keys", 0],
        model=["4", 0],
        vae=["4", 2],
        positive=["conds", 0],
        negative=["conds", 1],
        latent_image=["latent", 0],
        seed=0,
        steps=4,
        cfg=5.0,
        sampler_name="euler",
        scheduler="normal",
        denoise=1.0,
        consistency=1.0,
    )
    return graph


@pytest.mark.parametrize("crop", ["center", "disabled"])
def test_key_views_that_stock_nodes_cropped_or_stretched_come_back_aligned(
    server, garden, host, crop
):
    result = server.run(practice_graph(width=176, height=160, crop=crop))
    edited = as_views(garden, pictures(server, result, "10"), host)
    whole = Placement.padded((128, 96), 1)
    for photo, edit in zip(garden, edited, strict=True):
        assert (edit.image() - photo.image()).abs().mean() > 0.04
        found, likeness = locate(edit.image(), photo.image(), [whole])
        assert likeness > 0.3
        assert found.box == pytest.approx(whole.box, abs=1)
    ours, theirs = agreement([edited, garden], garden)
    assert ours > theirs - 4
    forecasts = re.findall(r"for the model to edit: (\d+)", (server.base / "log.txt").read_text())
    assert 0 < int(forecasts[-1]) < 8


def test_tries_are_shown_and_stop_the_graph(server, garden):
    result = server.run(edit_graph(steps=3, seed=5, tries=3))
    assert "10" not in result["outputs"]
    tries = pictures(server, result, "5")[..., 24:, :]  # below their labels
    whole = pictures(server, server.run(edit_graph(steps=3, seed=6)), "10")[..., 24:, :]
    assert [any(torch.equal(tried, view) for view in whole) for tried in tries] == [
        False,
        True,
        False,
    ]


def test_edits_from_a_folder_or_an_image_are_harmonized_followed_and_rerolled(server, garden, host):
    tints = torch.rand(16, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    for view, tint in zip(garden, tints, strict=True):
        save_picture(
            resize(view.image().lerp(tint, 0.4), 256, 192),
            server.base / f"input/edits/{view.stem}.webp",
        )
    common, graph = {"views": ["1", 0], "matches": ["3", 0]}, edit_graph(steps=3)
    graph["again"] = node("GuidedIP2PSampler", **graph["5"]["inputs"] | {"anchors": ["pick", 1]})
    graph["edits"] = node("MVEditLoadEdits", views=["1", 0], folder="edits")
    graph["5"] = node("MVEditHarmonize", edits=["edits", 0], consistency=1.0, **common)
    graph["pick"] = node("MVEditPickViews", views=["5", 0], names="2, garden_007")
    graph["image"] = node("LoadImage", image="edits/garden_004.webp")
    graph["anchor"] = node("MVEditImagesToEdits", views=["1", 0], images=["image", 0], names="5")
    graph["follow"] = node("MVEditFollowAnchors", anchors=["anchor", 0], **common)
    for name in ("again", "follow"):
        graph[f"{name} images"] = node("MVEditViewsToImages", views=[name, 0], max_views=0)
        graph[f"{name} shown"] = node("PreviewImage", images=[f"{name} images", 0])
    result = server.run(graph)
    harmonized, again, followed = (
        pictures(server, result, n) for n in ("10", "again shown", "follow shown")
    )
    assert agreement([as_views(garden, harmonized, host)], garden)[0] > 22
    assert [n for n in range(16) if not torch.equal(again[n], harmonized[n])] == [1, 7]
    assert psnr((followed[12] - garden[12].image().lerp(tints[4], 0.4)) ** 2) > 25
    assert "Paint garden_0" in result["outputs"]["follow"]["text"][0]


def test_harmonizing_takes_a_preferred_view_and_a_splat(server, garden):
    for number, view in enumerate(garden):
        tint = torch.tensor([0, 0, 1.0] if number == 3 else [1.0, 0, 0])[:, None, None]
        save_picture(view.image().lerp(tint, 0.5), server.base / "input/tinted" / view.name)
    graph = edit_graph()
    graph["edits"] = node("MVEditLoadEdits", views=["1", 0], folder="tinted")
    inputs = {"views": ["1", 0], "matches": ["3", 0], "edits": ["edits", 0], "consistency": 1.0}
    graph["5"] = node("MVEditHarmonize", splat=["2", 0], prefer="4: 0, 0, 50%, 100%", **inputs)
    neighbour = pictures(server, server.run(graph), "10")[4, :, 70:]
    red_minus_blue = neighbour[0] - neighbour[2]
    assert red_minus_blue[:, 20:35].mean() < -0.2
    assert red_minus_blue[:, -25:].mean() > 0.2
    graph["5"]["inputs"]["prefer"] = "40"
    assert "40" in server.error_of(graph)


@pytest.mark.parametrize("sampler", ["GuidedIP2PSampler", "MVEditSampler"])
def test_a_linked_splat_adds_a_second_round(server, sampler):
    graph = edit_graph("pair") if sampler == "GuidedIP2PSampler" else any_model_graph("kontext", 1)
    assert graph["5"]["class_type"] == sampler
    first = pictures(server, server.run(graph), "10")
    graph["5"]["inputs"]["second_round"] = ["2", 0]
    second = pictures(server, server.run(graph), "10")
    assert 12 < psnr((first - second) ** 2) < 45


def test_a_mask_on_one_view_is_carried_and_its_crop_goes_through_stock_nodes(server, garden, host):
    truth = [near(view, [0, -1.9, 0], 0.9) for view in garden]
    save_picture(truth[0], server.base / "input/roof.png")
    graph = practice_graph(width=128, height=128, crop="disabled")
    graph["mask"] = node("LoadImageMask", image="roof.png", channel="red")
    marks = {"view": "", "points": "", "negative": "", "box": "", "refine": False}
    graph["select"] = node(
        "MVEditCarrySelection", views=["1", 0], matches=["3", 0], mask=["mask", 0], **marks
    )
    graph["keys"]["inputs"]["views"] = ["select", 0]
    edited = pictures(server, server.run(graph), "10")
    for number in (0, 1, 15):
        change = (edited[number] - garden[number].image()).abs().amax(0, keepdim=True)
        assert change[truth[number] > 0].mean() > 0.05
        assert change[dilated(truth[number], 9) == 0].max() == 0
