"""Stable Diffusion's real VAE, whose latent space is InstructPix2Pix's."""

from dataclasses import replace

import pytest
import torch
from comfy_server import node
from safetensors.torch import load_file

from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import edit_views
from mvedit_core.editors.ip2p import DiffusersVAE
from mvedit_core.evaluation import warp_psnr
from mvedit_core.guidance.settings import GuidanceSettings
from mvedit_core.imaging.files import save_picture
from mvedit_core.imaging.operations import psnr
from mvedit_core.matching.flow import FlowMatcher
from mvedit_core.matching.match_set import match_views
from mvedit_core.runtime.hub import HubModel

VAE = HubModel("stabilityai/sd-vae-ft-mse", "sd-vae-ft-mse")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def vae(shared_host):
    from diffusers import AutoencoderKL

    return DiffusersVAE(AutoencoderKL.from_pretrained(VAE.fetch(shared_host)))


@pytest.fixture(scope="module")
def photos(data, shared_host):
    capture = read_capture(data / "bear")
    return load_views(replace(capture, photos=capture.photos[:2]), shared_host, 128)


def test_the_librarys_adapter_and_the_nodes_give_the_same(server, vae, photos, shared_host):
    (folder := server.base / "models/vae").mkdir(exist_ok=True)
    (server.base / "output").mkdir(exist_ok=True)
    weights = VAE.fetch(shared_host) / "diffusion_pytorch_model.safetensors"
    (folder / "real.safetensors").symlink_to(weights)
    save_picture(image := photos[0].image(), server.base / "input/bear.png")
    server.run({
        "1": node("VAELoader", vae_name="real.safetensors"),
        "2": node("LoadImage", image="bear.png"),
        "3": node("ThroughOurCodec", vae=["1", 0], image=["2", 0]),
    })  # fmt: skip
    theirs = load_file(server.base / "output/codec.safetensors")
    with torch.no_grad():
        decoded = vae.decode(latent := vae.encode(image)).clamp(0, 1)
    assert 0.5 < latent.std() < 1.5  # the scale that the UNet was trained on
    torch.testing.assert_close(theirs["latent"], latent, atol=2e-3, rtol=0)
    torch.testing.assert_close(theirs["decoded"], decoded, atol=1 / 255, rtol=0)
    assert psnr((decoded - image) ** 2) > 20


class Tinter:
    """An editor whose denoiser wants another tint for each seed. It uses only the latents."""

    size = 128

    def __init__(self, vae):
        self.vae = vae

    def sample(self, images, seeds, guide, start=None, fraction=0.0, batched=True):
        tints = [torch.rand(3, 1, 1, generator=torch.Generator().manual_seed(s)) for s in seeds]
        edits = (image * (0.3 + 0.7 * tint) for image, tint in zip(images, tints, strict=True))
        wanted = torch.cat([self.vae.encode(edit) for edit in edits])
        self.latent = guide(lambda x, sigma: wanted)(wanted, 1.0)
        return self.latent


def test_fast_guidance_makes_two_bear_views_agree_through_it(vae, photos, host):
    matches, editor = match_views(photos, FlowMatcher(host), host), Tinter(vae)
    alone, guided = (
        edit_views(photos, matches, editor, host, GuidanceSettings(mode=mode))
        for mode in ("off", "fast")
    )
    (step,) = (step for step in matches.plan() if step.neighbours)
    a, b = step.view, step.neighbours[0]
    # The guided latent by itself, before any pixel is pasted over it.
    with torch.no_grad():
        decoded = guided[a].with_image(vae.decode(editor.latent), host.scratch())
    by_latent = [decoded if index == a else view for index, view in enumerate(guided)]
    before, latent, after = warp_psnr([alone, by_latent, guided], [(a, b, matches.between(a, b))])
    print(f"Warp PSNR: alone {before:.1f}, guided latent {latent:.1f}, result {after:.1f} dB")
    assert after > latent > before + 4
