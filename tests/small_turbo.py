"""A small SD-Turbo and an edge-to-image checkpoint as published, with random weights."""

import torch
from diffusers import AutoencoderKL, DDPMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from peft import LoraConfig
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

SHARED = ["conv", "conv1", "conv2", "conv_shortcut", "conv_out", "to_q", "to_k", "to_v", "to_out.0"]
TARGETS = {
    "unet": [*SHARED, "proj_in", "proj_out", "ff.net.0.proj", "ff.net.2"],
    "vae": [*SHARED, "conv_in", *(f"skip_conv_{n}" for n in range(1, 5))],
}
RANKS, ADAPTERS = {"unet": 8, "vae": 4}, {"unet": "default", "vae": "vae_skip"}


def write_small_turbo(folder):
    """Returns the pipeline that the two files were made from, with PEFT's adapters in it."""
    torch.manual_seed(0)
    letters = [chr(code) + end for code in range(97, 123) for end in ("", "</w>")]
    vocabulary = {t: n for n, t in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    folder.mkdir(parents=True, exist_ok=True)
    pipeline = StableDiffusionPipeline(
        AutoencoderKL(
            3,
            3,
            ("DownEncoderBlock2D",) * 4,
            ("UpDecoderBlock2D",) * 4,
            (8, 16, 32, 32),
            norm_num_groups=4,
        ),
        CLIPTextModel(
            CLIPTextConfig(
                vocab_size=54,
                hidden_size=16,
                intermediate_size=16,
                num_hidden_layers=1,
                num_attention_heads=2,
                bos_token_id=52,
                eos_token_id=53,
            )
        ),
        CLIPTokenizer(vocabulary, [], model_max_length=77),
        UNet2DConditionModel(
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            block_out_channels=(16, 32),
            layers_per_block=1,
            norm_num_groups=4,
            cross_attention_dim=16,
            use_linear_projection=True,
        ),
        DDPMScheduler(
            1000,
            0.00085,
            0.012,
            "scaled_linear",
            clip_sample=False,
            timestep_spacing="trailing",
            steps_offset=1,
        ),
        None,
        None,
        requires_safety_checker=False,
    )
    pipeline.save_pretrained(folder / "sd-turbo")
    for number, (inputs, outputs) in enumerate([(32, 32), (16, 32), (8, 32), (8, 16)], start=1):
        setattr(
            pipeline.vae.decoder,
            f"skip_conv_{number}",
            torch.nn.Conv2d(inputs, outputs, 1, bias=False),
        )
    pipeline.unet.conv_in.reset_parameters()
    checkpoint = {}
    for name, whole in (("unet", "conv_in"), ("vae", "skip")):
        model = getattr(pipeline, name)
        model.add_adapter(
            LoraConfig(r=RANKS[name], target_modules=TARGETS[name], init_lora_weights=False),
            ADAPTERS[name],
        )
        checkpoint[f"rank_{name}"], checkpoint[f"{name}_lora_target_modules"] = (
            RANKS[name],
            TARGETS[name],
        )
        checkpoint[f"state_dict_{name}"] = {
            k: v for k, v in model.state_dict().items() if "lora" in k or whole in k
        }
    torch.save(checkpoint, folder / "edge_to_image_loras.pkl")
    return pipeline
