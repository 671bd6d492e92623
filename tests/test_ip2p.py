"""The library's InstructPix2Pix against diffusers' own pipeline."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from small_ip2p import small_pipeline

from mvedit_core.editing import edit_views, view_seed
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.errors import MVEditError
from mvedit_core.evaluation import edit_metrics, warp_psnr
from mvedit_core.garden.scene import exact_match, garden_views
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.host import Host
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.plan import JobSettings

PROMPT = "make it snowy"


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """A small pipeline with random weights, and the folder in which it is saved."""
    made = small_pipeline()
    folder = tmp_path_factory.mktemp("ip2p")
    made.save_pretrained(folder)
    return made, str(folder)


def test_off_equals_diffusers_pipeline(pipeline, garden, host):
    made, folder = pipeline
    views = garden.subset([3])
    ours = edit_views(
        views, None, load_sampler(folder, PROMPT, host), host, GuidanceSettings(mode="off"), 5
    )
    generator = torch.Generator().manual_seed(view_seed(5, views[0]))
    theirs = made(
        PROMPT, views[0].image(), 20, 7.5, 1.5, generator=generator, output_type="pt"
    ).images[0]
    assert theirs.std() > 0.03
    torch.testing.assert_close(ours[0].image(), theirs, atol=0.6 / 255, rtol=0)


@pytest.mark.parametrize("mode", ["fast", "paper"])
def test_guidance_brings_the_second_view_to_the_first(
    pipeline, garden, garden_splat, host, mode, monkeypatch
):
    # Random weights draw nothing that could be registered to a photo.
    monkeypatch.setattr("mvedit_core.editing.model_pass.registered", lambda edit, photo: edit)
    views, sampler = (
        garden.subset([0, 1]),
        load_sampler(pipeline[1], PROMPT, host, SamplerSettings(steps=4)),
    )
    matches = match_by_depth(views, garden_splat, host)
    alone = edit_views(views, None, sampler, host, GuidanceSettings(mode="off"))
    guided = edit_views(
        views,
        matches,
        sampler,
        host,
        GuidanceSettings(mode=mode, paper=PaperSettings(patches=2, backward_rate=50)),
    )
    first, second = (step.view for step in matches.plan(with_keys=mode == "fast"))
    assert torch.equal(guided[first].image(), alone[first].image())
    before, after = warp_psnr([alone, guided], [(second, first, matches.between(second, first))])
    print(f"Warp PSNR: alone {before:.2f}, guided {after:.2f} dB")
    assert after > before + 0.1


def test_refinement_decodes_with_taesd_where_it_is_installed(
    pipeline, garden, garden_splat, host, tmp_path
):
    from diffusers import AutoencoderTiny

    AutoencoderTiny().save_pretrained(tmp_path / "taesd")
    host = replace(host, weight_folders=(*host.weight_folders, tmp_path))
    views, sampler = (
        garden.subset([0, 1]),
        load_sampler(pipeline[1], PROMPT, host, SamplerSettings(steps=2)),
    )
    matches = match_by_depth(views, garden_splat, host)
    with patch.object(
        AutoencoderTiny, "decode", autospec=True, side_effect=AutoencoderTiny.decode
    ) as spy:
        keys = {
            edit_views(views, matches, sampler, host, GuidanceSettings(refine=n)).key
            for n in (0, 3)
        }
    assert (spy.call_count, len(keys)) == (4, 2)  # one more judges the last step


def test_a_missing_model_is_a_message_with_its_address(host, tmp_path):
    with pytest.raises(MVEditError, match=r"huggingface\.co/timbrooks/instruct-pix2pix"):
        load_sampler(str(tmp_path), PROMPT, host)


@pytest.mark.weights
def test_real_weights_edit_consistently(garden_splat, host):
    host = Host(store=host.store)
    views = garden_views(host, 24, 512).subset([0, 1, 2])
    sampler, matches = (
        load_sampler(JobSettings.model, PROMPT, host),
        match_by_depth(views, garden_splat, host),
    )
    sets = [
        edit_views(views, matches, sampler, host, GuidanceSettings(mode=m)) for m in ("off", "fast")
    ]
    alone, guided = warp_psnr(
        sets, [(a, a + 1, exact_match(*views.cameras[a : a + 2])) for a in (0, 1)]
    )
    assert guided > alone + 3
    assert edit_metrics(views, sets[1])["strength"] > 0.05
