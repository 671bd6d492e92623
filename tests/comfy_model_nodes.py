"""Small instances of ComfyUI's own model classes, with random weights, for the real server."""

import json
import sys
from pathlib import Path

import comfy.model_management as management
import comfy.sd
import folder_paths
import torch
from comfy import supported_models
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.wan.vae import WanVAE
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import ComfyExtension, io
from comfy_extras.nodes_model_advanced import ModelSamplingAuraFlow

CPU, WIDTH = torch.device("cpu"), 32
FLUX = {
    "hidden_size": 128,
    "num_heads": 1,
    "context_in_dim": WIDTH,
    "depth": 1,
    "depth_single_blocks": 1,
}
MODELS = {
    "kontext": (
        supported_models.Flux,
        FLUX
        | {
            "image_model": "flux",
            "axes_dim": [16, 56, 56],
            "mlp_ratio": 4.0,
            "theta": 10000,
            "in_channels": 16,
            "out_channels": 16,
            "patch_size": 2,
            "qkv_bias": True,
            "txt_ids_dims": [],
            "vec_in_dim": WIDTH,
            "guidance_embed": True,
        },
    ),
    "flux2": (
        supported_models.Flux2,
        FLUX
        | {
            "image_model": "flux2",
            "axes_dim": [32] * 4,
            "mlp_ratio": 3.0,
            "theta": 2000,
            "in_channels": 128,
            "out_channels": 128,
            "patch_size": 1,
            "qkv_bias": False,
            "txt_ids_dims": [3],
            "vec_in_dim": None,
            "guidance_embed": False,
            "global_modulation": True,
            "mlp_silu_act": True,
            "ops_bias": False,
            "default_ref_method": "index",
            "ref_index_scale": 10.0,
        },
    ),
    "qwen": (
        supported_models.QwenImage,
        {
            "image_model": "qwen_image",
            "num_layers": 1,
            "num_attention_heads": 1,
            "joint_attention_dim": WIDTH,
        },
    ),
    "sdxl": (
        supported_models.SDXL,
        {
            "image_size": 32,
            "in_channels": 4,
            "out_channels": 4,
            "model_channels": 64,
            "num_res_blocks": [1, 1],
            "channel_mult": [1, 1],
            "transformer_depth": [0, 1],
            "transformer_depth_middle": 1,
            "transformer_depth_output": [0, 0, 1, 1],
            "use_spatial_transformer": True,
            "use_linear_in_transformer": True,
            "context_dim": WIDTH,
            "legacy": False,
            "num_classes": "sequential",
            "adm_in_channels": WIDTH + 1536,
        },
    ),
}
CALLS = []  # what the VAEs were given and gave


def randomised(module):
    generator = torch.Generator().manual_seed(0)
    for name, weight in module.named_parameters():
        values = torch.empty(weight.shape).uniform_(-1, 1, generator=generator)
        is_gain = weight.squeeze().ndim < 2
        gain = name.endswith(("weight", "scale", "gamma"))
        values = 0.05 * values + gain if is_gain else values * (1.5 / values[0].numel()) ** 0.5
        weight.data = values.to(weight.dtype)
    return module


def place():
    """Where models run, and in which precision."""
    device = management.get_torch_device()
    return device, torch.float16 if device.type == "cuda" else torch.float32


def vae_for(family):
    device, dtype = place()
    if family == "qwen":
        state = randomised(WanVAE(16, 16, [1, 2, 4, 4], 2, [], [False, True, True])).state_dict()
        return comfy.sd.VAE(state, device=device, dtype=dtype)
    channels = {"kontext": 16, "flux2": 32, "sdxl": 4}[family]
    shape = {
        "double_z": True,
        "z_channels": channels,
        "resolution": 256,
        "in_channels": 3,
        "out_ch": 3,
        "ch": 32,
        "ch_mult": [1, 1, 2, 2],
        "num_res_blocks": 1,
        "attn_resolutions": [],
        "batch_norm_latent": family == "flux2",
    }
    options = {"ddconfig": shape, "embed_dim": channels}
    vae = comfy.sd.VAE(
        randomised(AutoencoderKL(**options)).state_dict(), device, {"params": options}, dtype
    )
    vae.downscale_ratio = vae.upscale_ratio = 16 if family == "flux2" else 8
    vae.latent_channels = 128 if family == "flux2" else channels
    return vae


def with_lora(patcher, strength, size=1.0):
    layer = "diffusion_model.double_blocks.0.img_attn.proj"
    lora = {
        f"{layer}.lora_up.weight": size * torch.eye(128, 4),
        f"{layer}.lora_down.weight": torch.eye(4, 128),
    }
    return comfy.sd.load_lora_for_models(patcher, None, lora, strength, 0)[0]


class SmallModel(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        outputs = [io.Model.Output(), io.Conditioning.Output(), io.Vae.Output()]
        return io.Schema(
            "SmallModel", inputs=[io.Combo.Input("family", list(MODELS))], outputs=outputs
        )

    @classmethod
    def execute(cls, family):
        config = MODELS[family][0](MODELS[family][1])
        is_quantised, (device, dtype) = family == "kontext", place()  # that one also has a LoRA
        config.set_inference_dtype(
            torch.float8_e4m3fn if is_quantised else dtype, dtype if is_quantised else None
        )
        model, vae = config.get_model({}, device=CPU), vae_for(family)
        randomised(model.diffusion_model)
        patcher = ModelPatcher(model, device, CPU)
        if is_quantised:
            patcher = with_lora(patcher, 1.0)
            assert patcher.patches
        encode, decode = vae.encode, vae.decode
        vae.encode = lambda pixels: CALLS.append(("encode", latent := encode(pixels))) or latent
        vae.decode = lambda latent: CALLS.append(("decode", latent)) or decode(latent)
        text = torch.randn(1, 5, WIDTH, generator=torch.Generator().manual_seed(0))
        return io.NodeOutput(patcher, [[text, {"pooled_output": text[:, 0]}]], vae)


class LastLatents(io.ComfyNode):
    """The last latent that a small model's VAE gave, and the last that it took."""

    @classmethod
    def define_schema(cls):
        return io.Schema("LastLatents", inputs=[io.AnyType.Input("after")], is_output_node=True)

    @classmethod
    def execute(cls, after):
        last = {kind: latent.flatten().tolist() for kind, latent in dict(CALLS).items()}
        CALLS.clear()
        return io.NodeOutput(ui={"text": [json.dumps(last)]})


class ModelKeys(io.ComfyNode):
    """The keys by which the pack knows versions of one model."""

    @classmethod
    def define_schema(cls):
        return io.Schema("ModelKeys", is_output_node=True)

    @classmethod
    def execute(cls):
        naming = next(m for name, m in sys.modules.items() if name.endswith("adapters.naming"))
        model = MODELS["kontext"][0](MODELS["kontext"][1]).get_model({}, device=CPU)
        plain = ModelPatcher(model, CPU, CPU)
        keys = {"no file": naming.patcher_key(plain)}
        (file := Path(folder_paths.get_temp_directory(), "model.safetensors")).write_text("one")
        plain.cached_patcher_init = (comfy.sd.load_diffusion_model, (str(file), {}))
        with_function = plain.clone()
        with_function.set_model_attn1_patch(lambda *arguments: arguments)
        versions = {
            "plain": plain,
            "cloned": plain.clone(),
            "with a function": with_function,
            "lora": with_lora(plain, 1.0),
            "the same lora": with_lora(plain, 1.0),
            "weaker lora": with_lora(plain, 0.999),
            "another lora": with_lora(plain, 1.0, 1.001),
            "shifted": ModelSamplingAuraFlow().patch_aura(plain, 3.0)[0],
            "shifted more": ModelSamplingAuraFlow().patch_aura(plain, 3.01)[0],
        }
        keys |= {name: naming.patcher_key(patcher) for name, patcher in versions.items()}
        file.write_text("another")
        keys["another file"] = naming.patcher_key(plain)
        return io.NodeOutput(ui={"text": [json.dumps(keys)]})


class Geometry(io.ComfyNode):
    """What Depth Anything 3's node gives, from a file."""

    @classmethod
    def define_schema(cls):
        outputs = [io.Custom("DA3_GEOMETRY").Output()]
        return io.Schema("Geometry", inputs=[io.String.Input("path")], outputs=outputs)

    @classmethod
    def execute(cls, path):
        return io.NodeOutput(torch.load(path))


class Models(ComfyExtension):
    async def get_node_list(self):
        return [SmallModel, LastLatents, ModelKeys, Geometry]


def comfy_entrypoint():
    return Models()
