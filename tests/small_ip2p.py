"""InstructPix2Pix with random weights, in the files that its publisher has."""

import json
import string

import diffusers
import torch
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer


def small_pipeline():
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
    return diffusers.StableDiffusionInstructPix2PixPipeline(
        vae, CLIPTextModel(text).eval(), tokenizer, unet, scheduler, None, None, None, False
    )


def write_as_published(pipeline, folder):
    """Each network in both precisions, with a safety checker and a checkpoint that go unused."""
    pipeline.save_pretrained(folder)
    pipeline.to(torch.float16).save_pretrained(folder, variant="fp16")
    index = json.loads((folder / "model_index.json").read_text())
    index["safety_checker"] = ["stable_diffusion", "StableDiffusionSafetyChecker"]
    index["feature_extractor"] = ["transformers", "CLIPImageProcessor"]
    (folder / "model_index.json").write_text(json.dumps(index | {"requires_safety_checker": True}))
    (folder / "safety_checker").mkdir()
    unused = ("safety_checker/model.fp16.safetensors", "unet/diffusion_pytorch_model.fp16.bin")
    for name in (*unused, "instruct-pix2pix-00-22000.safetensors"):
        (folder / name).write_text(name)
    return folder
