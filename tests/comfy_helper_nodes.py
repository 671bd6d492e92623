"""Nodes that the tests add to the real server. They prepare models; they replace nothing."""

import gc
import json
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import comfy.model_management as memory
import comfy.sd1_clip
import execution
import folder_paths
import torch
from comfy.latent_formats import SD15
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy.ldm.modules.diffusionmodules.openaimodel import UNetModel
from comfy.taesd.taesd import TAESD
from comfy_api.latest import ComfyExtension, io
from safetensors.torch import save_file

UNET = {
    "image_size": 32,
    "in_channels": 8,
    "out_channels": 4,
    "model_channels": 320,
    "num_res_blocks": [2, 2, 2, 2],
    "channel_mult": [1, 2, 4, 4],
    "transformer_depth": [1, 1, 1, 1, 1, 1, 0, 0],
    "transformer_depth_middle": 1,
    "transformer_depth_output": [1] * 9 + [0] * 3,
    "use_spatial_transformer": True,
    "context_dim": 768,
    "num_heads": 8,
    "legacy": False,
}
VAE = {
    "double_z": True,
    "z_channels": 4,
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 128,
    "ch_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "attn_resolutions": [],
}


class WriteRandomCheckpoint(io.ComfyNode):
    """A full-size InstructPix2Pix checkpoint in the published layout, with random weights."""

    @classmethod
    def define_schema(cls):
        return io.Schema(
            "WriteRandomCheckpoint", inputs=[io.String.Input("name")], is_output_node=True
        )

    @classmethod
    def execute(cls, name):
        with torch.device("meta"):
            parts = {
                "model.diffusion_model.": UNetModel(**UNET, device="meta"),
                "first_stage_model.": AutoencoderKL(ddconfig=VAE, embed_dim=4),
                "cond_stage_model.transformer.": comfy.sd1_clip.SDClipModel("meta").transformer,
            }
        generator, weights = torch.Generator().manual_seed(0), {}
        for prefix, module in parts.items():
            for key, empty in module.state_dict().items():
                values = torch.empty(empty.shape).uniform_(-1, 1, generator=generator)
                if empty.ndim > 1:
                    values *= (1.5 / empty[0].numel()) ** 0.5
                else:
                    values = 0.05 * values + key.endswith("weight")
                weights[prefix + key] = values.half()
        save_file(weights, f"{folder_paths.get_folder_paths('checkpoints')[0]}/{name}")
        return io.NodeOutput()


class WriteRandomTaesd(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        return io.Schema("WriteRandomTaesd", is_output_node=True)

    @classmethod
    def execute(cls):
        generator, layout = torch.Generator().manual_seed(0), TAESD().taesd_decoder.state_dict()
        weights = {k: 0.04 * torch.randn(v.shape, generator=generator) for k, v in layout.items()}
        (folder := Path(folder_paths.get_folder_paths("vae_approx")[0])).mkdir(exist_ok=True)
        save_file(weights, folder / "taesd_decoder.safetensors")
        return io.NodeOutput()


class MoveWeights(io.ComfyNode):
    """Moves weights under inference mode, as loading to a GPU does. On a CPU nothing else would."""

    @classmethod
    def define_schema(cls):
        return io.Schema(
            "MoveWeights",
            inputs=[io.Model.Input("model"), io.Vae.Input("vae")],
            outputs=[io.Model.Output(), io.Vae.Output()],
        )

    @classmethod
    def execute(cls, model, vae):
        assert torch.is_inference_mode_enabled()
        for module in (model.model.diffusion_model, vae.first_stage_model):
            for layer in module.children():
                weights = list(layer.parameters())
                if weights:
                    dtype = weights[0].dtype
                    layer.to(torch.float64).to(dtype)
            assert all(weight.is_inference() for weight in module.parameters())
        return io.NodeOutput(model, vae)


class LimitBatch(io.ComfyNode):
    """Makes the allocator fail for batches of more than `rows`."""

    @classmethod
    def define_schema(cls):
        inputs = [io.Model.Input("model"), io.Int.Input("rows")]
        return io.Schema("LimitBatch", inputs=inputs, outputs=[io.Model.Output()])

    @classmethod
    def execute(cls, model, rows):
        def limited(apply, call):
            torch.empty(2**60 * (len(call["input"]) > rows), dtype=torch.uint8)
            return apply(call["input"], call["timestep"], **call["c"])

        (model := model.clone()).set_model_unet_function_wrapper(limited)
        return io.NodeOutput(model)


class ShortOfMemory(io.ComfyNode):
    """Any request for memory now offloads all models. On a card the VAE could then not run."""

    @classmethod
    def define_schema(cls):
        return io.Schema("ShortOfMemory", inputs=[io.Vae.Input("vae")], outputs=[io.Vae.Output()])

    @classmethod
    def execute(cls, vae):
        def require_loaded(*_):
            assert vae.patcher in memory.loaded_models(), "the VAE's weights are not on the device"

        memory.DISABLE_SMART_MEMORY = True
        for layer in vae.first_stage_model.children():
            layer.register_forward_pre_hook(require_loaded)
        return io.NodeOutput(vae)


class PlentyOfMemory(io.ComfyNode):
    @classmethod
    def define_schema(cls):
        return io.Schema("PlentyOfMemory", is_output_node=True)

    @classmethod
    def execute(cls):
        memory.DISABLE_SMART_MEMORY = False
        return io.NodeOutput()


class ThroughOurCodec(io.ComfyNode):
    """Saves what the pack's adapter makes of a picture, for a model with SD 1.5's latents."""

    @classmethod
    def define_schema(cls):
        inputs = [io.Vae.Input("vae"), io.Image.Input("image")]
        return io.Schema("ThroughOurCodec", inputs=inputs, is_output_node=True)

    @classmethod
    def execute(cls, vae, image):
        (module,) = (m for name, m in sys.modules.items() if name.endswith("nodes.adapters.vae"))
        vae = module.ComfyVAE(vae, SimpleNamespace(get_model_object=lambda name: SD15()))
        latent = vae.encode(image[0].movedim(-1, 0))
        results = {"latent": latent.contiguous(), "decoded": vae.decode(latent).contiguous()}
        save_file(results, f"{folder_paths.get_output_directory()}/codec.safetensors")
        return io.NodeOutput()


class Report(io.ComfyNode):
    """torch's global state, checksums of the inputs, and which of the pack's models are alive."""

    @classmethod
    def define_schema(cls):
        inputs = [io.AnyType.Input(name, optional=True) for name in ("views", "splat", "model")]
        return io.Schema("Report", inputs=[io.String.Input("salt"), *inputs], is_output_node=True)

    @classmethod
    def execute(cls, salt, views=(), splat=None, model=None):
        def checksum(tensor):
            return zlib.crc32(tensor.detach().cpu().numpy().tobytes())

        state = [
            *(checksum(torch.get_rng_state()), torch.get_num_threads(), torch.get_default_dtype()),
            *(torch.get_default_device(), torch.get_float32_matmul_precision()),
            *(torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
            *(torch.backends.cudnn.allow_tf32, torch.is_grad_enabled()),
        ]
        inputs = [(checksum(view.image()), view.camera.key) for view in views]
        if splat and model:
            inputs += [checksum(v) for v in vars(splat).values() if torch.is_tensor(v)]
            inputs += [checksum(weight) for weight in model.model.parameters()]
            inputs += [model.model_options, model.wrappers, model.additional_models]
        ours = {"RegressionMatcher", "DinoVisionTransformer", "LPIPS"}
        gc.collect()
        alive = sorted({type(thing).__name__ for thing in gc.get_objects()} & ours)
        text = json.dumps({"torch": state, "inputs": inputs, "alive": alive}, default=str)
        return io.NodeOutput(ui={"text": [text]})


class End(io.ComfyNode):
    """Makes whatever leads to it run."""

    @classmethod
    def define_schema(cls):
        return io.Schema("End", inputs=[io.AnyType.Input("anything")], is_output_node=True)

    @classmethod
    def execute(cls, anything):
        return io.NodeOutput()


class Validate(io.ComfyNode):
    """The server's own validation of a graph, without running that."""

    @classmethod
    def define_schema(cls):
        return io.Schema("Validate", inputs=[io.String.Input("graph")], is_output_node=True)

    @classmethod
    async def execute(cls, graph):
        is_valid, error, _, faults = await execution.validate_prompt("", json.loads(graph), None)
        assert is_valid, error
        assert not faults, faults
        return io.NodeOutput()


class Helpers(ComfyExtension):
    async def get_node_list(self):
        return [
            WriteRandomCheckpoint,
            WriteRandomTaesd,
            MoveWeights,
            LimitBatch,
            ShortOfMemory,
            PlentyOfMemory,
            ThroughOurCodec,
            Report,
            End,
            Validate,
        ]


def comfy_entrypoint():
    return Helpers()
