"""The nodes, through the API of a real ComfyUI server."""

import io
import json
import shutil

import av
import pytest
import torch
from comfy_server import example, node
from graphs import PRACTICE, PROMPT, cached, copy_graph, edit_graph, exported, pictures, view_graph
from PIL import Image
from scenes import cropped, near_the_cottage

from mvedit_core.capture.formats.transforms import write_transforms
from mvedit_core.capture.loading import load_views, read_capture
from mvedit_core.editing import view_seed
from mvedit_core.evaluation import warp_psnr
from mvedit_core.garden.scene import exact_match
from mvedit_core.imaging.operations import psnr, to_pil
from mvedit_core.runtime.progress import Progress
from mvedit_core.splats.files import read_splat, write_splat
from mvedit_core.splats.render.rasterisers import render


@pytest.fixture(scope="module")
def checkpoint(server):
    server.run({"1": node("WriteRandomCheckpoint", name="random-ip2p.safetensors")})
    yield node("CheckpointLoaderSimple", ckpt_name="random-ip2p.safetensors")
    server.post("/free", {"unload_models": True, "free_memory": True})
    (server.base / "models/checkpoints/random-ip2p.safetensors").unlink()


def test_the_example_gives_an_edited_ply(server, garden, host, tmp_path):
    graph = example("first_run")
    graph["1"] = node("LoadMultiView", capture="garden", size=512)
    graph["2"]["inputs"]["steps"], graph["6"]["inputs"]["epochs"] = 500, 6
    graph["5"]["inputs"]["prompt"], graph["9"]["inputs"]["max_views"] = "splash it with paint", 0
    graph["7"]["inputs"]["filename_prefix"] = "example/splat"  # other tests use the usual one
    result = server.run(graph)

    edited = pictures(server, result, "10")
    splat = exported(server, result, tmp_path)
    renders = torch.stack([canvas[:3] for canvas in render(splat, garden.cameras, host)])
    photos = torch.stack([view.image() for view in garden])
    assert psnr((renders - edited) ** 2) > 22
    assert psnr((renders - edited) ** 2) > psnr((renders - photos) ** 2) + 7
    assert result["outputs"]["7"]["text"] == ["output/example/splat_00001_.ply"]
    assert result["outputs"]["8"]["result"][0].endswith(".ply")  # it reached ComfyUI's viewer

    graph["5"]["inputs"] |= {"prompt": "cover it in moss"}
    again = server.run({key: graph[key] for key in graph.keys() - {"6", "7", "8"}})
    assert cached(again) == {"1", "2", "3", "4"}


def test_guidance_makes_the_views_agree(server, garden, host):
    scratch, sets = host.scratch(), []
    for guidance in ("off", "fast"):
        images = pictures(server, server.run(edit_graph(guidance=guidance)), "10")
        sets.append([v.with_image(image, scratch) for v, image in zip(garden, images, strict=True)])
    truth = [(a, a + 1, exact_match(*garden.cameras[a : a + 2])) for a in range(len(garden) - 1)]
    alone, guided = warp_psnr(sets, truth)
    assert guided > alone + 6


def stock_graph(loader, image, seed, steps):
    """InstructPix2Pix from ComfyUI's own nodes."""
    return {
        "loader": loader,
        "text": node("CLIPTextEncode", clip=["loader", 1], text=PROMPT),
        "empty": node("CLIPTextEncode", clip=["loader", 1], text=""),
        "image": node("LoadImage", image=image),
        "conds": node(
            "InstructPixToPixConditioning",
            positive=["text", 0],
            negative=["empty", 0],
            vae=["loader", 2],
            pixels=["image", 0],
        ),
        "guider": node(
            "DualCFGGuider",
            model=["loader", 0],
            cond1=["conds", 0],
            cond2=["conds", 1],
            negative=["empty", 0],
            cfg_conds=7.5,
            cfg_cond2_negative=1.5,
            style="regular",
        ),
        "noise": node("RandomNoise", noise_seed=seed),
        "sampler": node("KSamplerSelect", sampler_name="euler_ancestral"),
        "sigmas": node(
            "BasicScheduler", model=["loader", 0], scheduler="normal", steps=steps, denoise=1.0
        ),
        "latent": node(
            "SamplerCustomAdvanced",
            noise=["noise", 0],
            guider=["guider", 0],
            sampler=["sampler", 0],
            sigmas=["sigmas", 0],
            latent_image=["conds", 2],
        ),
        "decoded": node("VAEDecode", samples=["latent", 0], vae=["loader", 2]),
        "stock": node("PreviewImage", images=["decoded", 0]),
    }


@pytest.mark.parametrize("model", ["practice", pytest.param("full-size", marks=pytest.mark.slow)])
def test_off_equals_the_stock_graph(server, captures, pair, model, request):
    loader = PRACTICE if model == "practice" else request.getfixturevalue("checkpoint")
    shutil.copy(captures / "pair/images" / pair[1].name, server.base / "input")
    graph = edit_graph("pair", loader=loader, guidance="off", steps=3, seed=7)
    result = server.run(graph | stock_graph(loader, pair[1].name, view_seed(7, pair[1]), 3))
    ours, stock = pictures(server, result, "10")[1], pictures(server, result, "stock")[0]
    assert stock.std() > 0.03
    torch.testing.assert_close(ours, stock, atol=1.01 / 255, rtol=0)


@pytest.mark.slow
def test_a_full_size_checkpoint_runs_in_every_mode_also_after_a_move(server, pair, checkpoint):
    def edited(guidance, moved, **paper):
        graph = edit_graph("pair", 60, checkpoint, guidance=guidance, steps=3, paper=["paper", 0])
        defaults = server.get("/object_info/MVEditPaperSettings").json()["MVEditPaperSettings"]
        settings = {
            name: spec[1]["default"] for name, spec in defaults["input"]["required"].items()
        }
        # Random weights make latents far larger than real ones, so the steps must be too.
        settings |= {"patches": 8, "forward_weight": 20, "backward_rate": 20}
        graph["paper"] = node("MVEditPaperSettings", **settings | paper)
        if moved:
            graph["moved"] = node("MoveWeights", model=["4", 0], vae=["4", 2])
            graph["5"]["inputs"] |= {"model": ["moved", 0], "vae": ["moved", 1]}
        return pictures(server, server.run(graph), "10")

    modes = ("off", "fast", "paper")
    before = {mode: edited(mode, moved=False) for mode in modes}
    assert before["off"].shape == (2, 3, 45, 60)  # no multiple of 8
    for mode in modes:
        torch.testing.assert_close(edited(mode, True), before[mode], atol=2.01 / 255, rtol=0)
    forward_only = edited("paper", moved=True, backward_steps=0)
    for guided in (before["fast"], before["paper"], forward_only):
        assert (guided - before["off"]).abs().mean((1, 2, 3)).max() > 1 / 255


def test_the_loader_reruns_only_when_its_files_change(server, captures, pair):
    shutil.copytree(captures / "pair", server.base / "input/scans/my pair")
    options = server.get("/object_info/LoadMultiView").json()["LoadMultiView"]["input"]["required"]
    assert {"scans/my pair", "garden"} <= set(options["capture"][1]["options"])
    graph = view_graph('"scans\\my pair"')
    assert torch.equal(pictures(server, server.run(graph), "10")[0], pair[0].image())
    assert "1" in cached(server.run(graph))
    Image.new("RGB", (128, 96), "red").save(
        server.base / "input/scans/my pair/images" / pair[0].name
    )
    assert pictures(server, server.run(graph), "10")[0, :, 5, 5].tolist() == [1, 0, 0]


def test_opaque_gaussians_survive_the_splat_socket(server, data, tmp_path):
    shutil.copy(data / "splats/plushdog.ply", server.base / "input")
    before = read_splat(data / "splats/plushdog.ply")
    after = exported(server, server.run(copy_graph("plushdog.ply")), tmp_path)
    assert len(after) == 15105
    assert torch.equal(after.sh, before.sh)
    torch.testing.assert_close(after.opacity_logits.sigmoid(), before.opacity_logits.sigmoid())
    torch.testing.assert_close(after.log_scales, before.log_scales)


def test_stock_nodes_read_our_ply_and_exports_never_overwrite(server, garden_splat, tmp_path):
    graph = copy_graph("garden.ply", "twice")
    graph["first"] = graph["7"]
    graph["stock"] = node("File3DToSplat", model_3d=["first", 0])
    graph["7"] = node("ExportPLY", splat=["stock", 0], filename_prefix="twice")
    splat = exported(server, server.run(graph), tmp_path)
    assert len(list((server.base / "output").glob("twice_*.ply"))) == 2
    for name in ("means", "log_scales", "unit_quats", "sh"):
        torch.testing.assert_close(getattr(splat, name), getattr(garden_splat, name))


def test_mistakes_get_a_message_with_the_fix(server, pair):
    assert '"cover it in moss"' in server.refusal_of(edit_graph("pair", prompt="add a dragon"))
    assert "The prompt is empty" in server.refusal_of(edit_graph("pair", prompt=" "))
    graph = edit_graph("pair")
    del graph["5"]["inputs"]["matches"]
    assert "needs matches" in server.error_of(graph)
    graph = edit_graph("pair", views=["other", 0])
    graph["other"] = node("MVEditDemoScene", count=2, size=64)
    assert "made for other views" in server.error_of(graph)


@pytest.mark.parametrize("kind", ["compressed.ply", "splat", "spz"])
def test_stock_nodes_and_ours_read_the_other_formats_alike(server, garden_splat, tmp_path, kind):
    graph = copy_graph("garden.ply", kind)
    graph["7"]["inputs"]["format"] = kind
    (saved,) = server.run(graph)["outputs"]["7"]["3d"]
    ours = exported(server, server.run(copy_graph(f"{saved['filename']} [output]")), tmp_path)
    assert len(ours) == len(garden_splat)
    torch.testing.assert_close(
        ours.means.sort(0)[0], garden_splat.means.sort(0)[0], atol=0.01, rtol=0
    )
    if kind != "compressed.ply":  # which ComfyUI does not read
        graph["first"], graph["stock"] = graph["7"], node("File3DToSplat", model_3d=["first", 0])
        graph["7"] = node("ExportPLY", splat=["stock", 0], filename_prefix="stock")
        stock = exported(server, server.run(graph), tmp_path)
        for name in ("means", "log_scales", "unit_quats", "sh"):
            torch.testing.assert_close(getattr(stock, name), getattr(ours, name), atol=1e-4, rtol=0)
        torch.testing.assert_close(stock.opacity_logits.sigmoid(), ours.opacity_logits.sigmoid())


def test_every_real_file_gives_the_node_what_it_gives_the_library(server, data, host, tmp_path):
    (server.base / "input/data").symlink_to(data)
    shutil.make_archive(server.base / "input/banana", "zip", data, "banana")
    names = ["banana.zip", "data/bear", "data/sceaux", "data/cameras/blender/transforms_val.json"]
    for name in names:
        graph = view_graph(name)
        graph["1"]["inputs"]["size"], graph["9"]["inputs"]["max_views"] = 64, 1
        views = load_views(read_capture(server.base / "input" / name, host), host, 64)
        result = server.run(graph)
        assert result["outputs"]["1"]["text"][0].startswith(f"{len(views)} views")
        assert torch.equal(pictures(server, result, "10")[0], views[0].image())
    for path in sorted((data / "splats").iterdir()):
        graph = copy_graph(f"data/splats/{path.name}")
        if path.suffix == ".ksplat" or path.is_dir():  # the folder is a SOG
            assert "not in a supported splat format" in server.error_of(graph)
        else:
            through = exported(server, server.run(graph), tmp_path)
            assert torch.equal(through.sh, read_splat(path).sh), path.name
    (server.base / "input/data").unlink()


def test_a_masked_edit_leaves_the_rest_to_60_db_and_blends(
    server, garden, garden_splat, host, tmp_path
):
    frames = [to_pil(near_the_cottage(view)) for view in garden]
    frames[0].save(server.base / "input/masks.png", save_all=True, append_images=frames[1:])
    graph = example("first_run") | edit_graph(steps=4, views=["select", 0])
    graph["load"] = node("LoadImage", image="masks.png")
    graph["masks"] = node("ImageToMask", image=["load", 0], channel="red")
    graph["select"] = node("MVEditSelect", views=["1", 0], masks=["masks", 0])
    graph["6"]["inputs"] |= {"epochs": 1, "geometry": "frozen"}
    tuned = exported(server, server.run(graph), tmp_path)
    graph["blend"] = node("MVEditBlendSplats", original=["2", 0], edited=["6", 0], amount=0.25)
    graph["7"]["inputs"]["splat"] = ["blend", 0]
    quarter = exported(server, server.run(graph), tmp_path)
    torch.testing.assert_close(quarter.sh_dc, garden_splat.sh_dc.lerp(tuned.sh_dc, 0.25))

    kept = (tuned.sh_dc == garden_splat.sh_dc).all(1)
    assert 0.3 < kept.float().mean() < 0.95
    before, after = (
        next(render(g.map(lambda v: v[kept]), garden.cameras, host)) for g in (garden_splat, tuned)
    )
    assert psnr((before - after) ** 2) > 60


def test_a_splat_alone_goes_to_views_and_renders_to_images_and_video(
    server, captures, garden_splat
):
    write_splat(cropped(garden_splat, 2.5), captures / "island.ply")
    graph = example("splat_only")
    graph["2"]["inputs"]["file"], graph["5"]["inputs"]["steps"] = "island.ply", 4
    graph["1"]["inputs"] |= {"count": 12, "size": 63}
    graph["6"]["inputs"]["epochs"], graph["11"]["inputs"]["frames"] = 1, 9
    graph["stills"] = node(
        "MVEditRenderSplat", splat=["2", 0], views=["1", 0], path="cameras", frames=1
    )
    graph["colour"], graph["depth"] = (
        node("PreviewImage", images=["stills", slot]) for slot in (0, 2)
    )
    result = server.run(graph)
    with av.open(io.BytesIO(server.download(result["outputs"]["12"]["images"][0]))) as video:
        assert len(list(video.decode(video=0))) == 9
    colour, depth = (pictures(server, result, name) for name in ("colour", "depth"))
    assert colour.shape == depth.shape == (12, 3, 63, 63)
    assert colour[..., 0, 0].max() == depth[..., 0, 0].max() == 0
    assert min(colour[..., 31, 31].amax(1).min(), depth[..., 31, 31].min()) > 0.1


def test_views_in_a_batch_get_the_noise_that_they_get_alone(server, captures, garden):
    write_transforms(garden.subset([3]), captures / "single", Progress())
    graphs = (edit_graph(name, guidance="off", steps=4) for name in ("garden", "single"))
    batch, alone = (pictures(server, server.run(graph), "10") for graph in graphs)
    torch.testing.assert_close(batch[3], alone[0], atol=1.01 / 255, rtol=0)


def test_views_are_refined_and_scored(server, pair):
    graph = edit_graph("pair", steps=4, refine=2)
    settings = {"held_out": False, "features": True, "source_caption": "", "target_caption": ""}
    graph["score"] = node("MVEditEvaluate", views=["5", 0], matches=["3", 0], steps=0, **settings)
    graph["heat"], graph["plot"] = (node("PreviewImage", images=["score", slot]) for slot in (1, 2))
    result = server.run(graph)
    scores = json.loads(result["outputs"]["score"]["text"][0])
    assert scores["edited"]["warp_psnr"] > 20
    assert scores["edited"]["strength"] > 0.05 > scores["unedited"]["strength"]
    assert pictures(server, result, "heat").shape == (2, 3, 96, 128)
    assert pictures(server, result, "plot").shape == (1, 3, 400, 1000)


@pytest.mark.slow
def test_refinement_runs_on_a_full_size_vae_and_on_taesd(server, pair, checkpoint):
    def edited(neighbours, refine):
        graph = edit_graph("pair", 32, checkpoint, steps=1, refine=refine, consistency=0.7)
        graph["5"]["inputs"]["neighbours"] = neighbours
        return pictures(server, server.run(graph), "10")

    plain, full = edited(1, 0), edited(1, 2)
    server.run({"1": node("WriteRandomTaesd")})
    tiny = edited(2, 2)
    assert not any(torch.equal(a, b) for a, b in ((plain, full), (plain, tiny), (full, tiny)))
