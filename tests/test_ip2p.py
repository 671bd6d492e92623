"""The library's InstructPix2Pix against diffusers' own pipeline."""

import shutil
import string
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch

from mvedit_core.editing import edit_views, view_seed
from mvedit_core.editors.loading import load_sampler
from mvedit_core.editors.three_way import SamplerSettings
from mvedit_core.errors import MVEditError
from mvedit_core.evaluation import guards, warp_psnr
from mvedit_core.garden.scene import exact_match, garden_views
from mvedit_core.guidance.settings import GuidanceSettings, PaperSettings
from mvedit_core.host import Host
from mvedit_core.job import JobSettings
from mvedit_core.matching.depth import match_by_depth
from mvedit_core.store import sha256_of

PROMPT = "make it snowy"


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    """A small pipeline with random weights, and the folder in which it is saved."""
    import diffusers
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    torch.manual_seed(0)
    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    vocabulary = {
        token: n for n, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])
    }
    text = CLIPTextConfig(
        vocab_size=len(vocabulary), hidden_size=32, intermediate_size=32, num_hidden_layers=2,
        num_attention_heads=4, bos_token_id=0, eos_token_id=1,
    )  # fmt: skip
    unet = diffusers.UNet2DConditionModel(
        sample_size=64, in_channels=8, block_out_channels=(32, 64), layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"), cross_attention_dim=32,
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
    )  # fmt: skip
    vae = diffusers.AutoencoderKL(
        block_out_channels=(16,) * 4, norm_num_groups=4,
        down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4,
    )  # fmt: skip
    scheduler = diffusers.EulerAncestralDiscreteScheduler(1000, 0.00085, 0.012, "scaled_linear")
    tokenizer = CLIPTokenizer(vocabulary, [], model_max_length=77)
    made = diffusers.StableDiffusionInstructPix2PixPipeline(
        vae, CLIPTextModel(text).eval(), tokenizer, unet, scheduler, None, None, None, False
    )
    folder = tmp_path_factory.mktemp("ip2p")
    made.save_pretrained(folder)
    return made, str(folder)


def test_off_equals_diffusers_pipeline(pipeline, garden, host):
    made, folder = pipeline
    views = garden.subset([3])
    ours = edit_views(
        views, None, load_sampler(folder, PROMPT, host), host, GuidanceSettings("off"), 5
    )
    generator = torch.Generator().manual_seed(view_seed(5, views[0]))
    theirs = made(
        PROMPT, views[0].image(), 20, 7.5, 1.5, generator=generator, output_type="pt"
    ).images[0]
    assert theirs.std() > 0.03
    torch.testing.assert_close(ours[0].image(), theirs, atol=0.6 / 255, rtol=0)


@pytest.mark.parametrize("mode", ["fast", "paper"])
def test_guidance_runs_on_it_and_spares_the_first_view(pipeline, garden, garden_splat, host, mode):
    views, sampler = (
        garden.subset([0, 1]),
        load_sampler(pipeline[1], PROMPT, host, SamplerSettings(4)),
    )
    matches = match_by_depth(views, garden_splat, host)
    alone = edit_views(views, None, sampler, host, GuidanceSettings("off"))
    guided = edit_views(
        views,
        matches,
        sampler,
        host,
        GuidanceSettings(mode, paper=PaperSettings(patches=2, backward_rate=5)),
    )
    first, second = (step.view for step in matches.plan(with_keys=mode == "fast"))
    assert torch.equal(guided[first].image(), alone[first].image())
    assert (guided[second].image() - alone[second].image()).abs().mean() > 1 / 255


def test_refinement_decodes_with_taesd_where_it_is_installed(
    pipeline, garden, garden_splat, host, tmp_path
):
    from diffusers import AutoencoderTiny

    AutoencoderTiny().save_pretrained(tmp_path / "taesd")
    host = replace(host, weight_folders=(*host.weight_folders, tmp_path))
    views, sampler = (
        garden.subset([0, 1]),
        load_sampler(pipeline[1], PROMPT, host, SamplerSettings(2)),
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


def test_a_download_from_the_hub_is_checked_against_its_hash(pipeline, host, tmp_path):
    """In the layout of Hugging Face's cache, which is all that is needed once it is there."""
    from huggingface_hub import constants

    repository, commit = tmp_path / "models--someone--editor", "0" * 40
    shutil.copytree(pipeline[1], snapshot := repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    path = next(snapshot.glob("unet/*.safetensors"))
    path.symlink_to(blob := path.rename(repository / sha256_of(path)))
    host = replace(host, weight_folders=(tmp_path,))
    with patch.object(constants, "HF_HUB_OFFLINE", True):
        assert load_sampler("someone/editor", PROMPT, host).codec.multiple == 8
        blob.write_bytes(blob.read_bytes()[:-1] + b"!")
        with pytest.raises(MVEditError, match=r"unet.* is damaged"):
            load_sampler("someone/editor", PROMPT, host)


@pytest.mark.weights
def test_real_weights_edit_consistently(garden_splat, host):
    host = Host(store=host.store)
    views = garden_views(host, 24, 512).subset([0, 1, 2])
    sampler, matches = (
        load_sampler(JobSettings.model, PROMPT, host),
        match_by_depth(views, garden_splat, host),
    )
    sets = [edit_views(views, matches, sampler, host, GuidanceSettings(m)) for m in ("off", "fast")]
    alone, guided = warp_psnr(
        sets, [(a, a + 1, exact_match(*views.cameras[a : a + 2])) for a in (0, 1)]
    )
    assert guided > alone + 3
    assert guards(views, sets[1])["strength"] > 0.05
