"""What ComfyUI adds: the pack's loading, any-model sampling, and the inspector at 350 views."""

import subprocess
import sys
from statistics import median

import typer
from common import fresh_host, row, timed
from browser import front_end
from comfy_server import PACK, example, node, serve
from get_comfyui import ROOT

SCRUB = """async () => {
  const slider = document.querySelector(".mvedit input[type=range]"), gaps = [];
  let last = await new Promise(requestAnimationFrame);
  for (let view = 0; view <= slider.max; view++) {
    slider.value = view;
    slider.dispatchEvent(new Event("input"));
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""
SHOW = """async (graph) => {
  await app.loadApiJson(graph, "inspector");
  for (const node of app.graph.nodes) node.pos = node.id == 20 ? [200, 150] : [3000, 0];
  Object.assign(app.canvas.ds, { scale: 1, offset: [0, 0] });
  await app.queuePrompt(0);
}"""


def sampling(family: str) -> dict[str, dict]:
    """For each way of sampling, its nodes. All of them take the scene's views through one model."""
    shared = {
        "model": node("SmallModel", family=family),
        "latent": node("VAEEncode", pixels=["keys", 1], vae=["model", 2]),
        "text": node("ReferenceLatent", conditioning=["model", 1], latent=["latent", 0]),
    }
    inputs = {"model": ["model", 0], "positive": ["text", 0], "negative": ["text", 0]}
    inputs |= {"latent_image": ["latent", 0], "seed": 0, "steps": 20, "cfg": 1.0, "denoise": 1.0}
    inputs |= {"sampler_name": "euler", "scheduler": "simple"}
    ours = node("MVEditSampler", choice=["keys", 0], vae=["model", 2], consistency=1.0, **inputs)
    stock = {
        "sampled": node("KSampler", **inputs),
        "5": node("VAEDecode", samples=["sampled", 0], vae=["model", 2]),
    }

    def keys(edit: str) -> dict:
        return shared | {
            "keys": node("MVEditKeyViews", views=["1", 0], matches=["3", 0], edit=edit)
        }

    return {
        "KSampler on all views": keys("all views") | stock,
        "Ours on all views": keys("all views") | {"5": ours},
        "Ours on the key views": keys("key views") | {"5": ours},
    }


def main(views: int = 350, size: int = 128) -> None:
    folder = fresh_host().temporary_folder
    (folder / "alone").mkdir()
    printed = subprocess.check_output(
        [sys.executable, PACK / "tests/loading_alone.py", folder / "alone"],
        cwd=ROOT,
        stderr=subprocess.DEVNULL,
    )
    row("Loading the pack, s", float(printed.split()[0]))
    helpers = [PACK / f"tests/comfy_{kind}_nodes.py" for kind in ("helper", "model")]
    with serve(folder / "comfyui", folder / "alone", helpers, ["--cpu"]) as server:
        first = example("first_run")
        first["1"]["inputs"]["size"], first["2"]["inputs"]["steps"] = size, 500
        scene = {key: first[key] for key in "123"}
        for family in ("kontext", "qwen"):
            server.run(
                scene
                | {
                    "model": node("SmallModel", family=family),
                    "a": node("End", anything=["3", 0]),
                    "b": node("End", anything=["model", 0]),
                }
            )
            for name, nodes in sampling(family).items():
                row(
                    f"A small {family}",
                    name,
                    timed(server.run, scene | nodes | {"end": node("End", anything=["5", 0])})[1],
                )

        first["1"]["inputs"]["count"] = views
        graph = {key: first[key] for key in "12345"}
        server.run(graph | {"end": node("End", anything=["5", 0])})
        row(
            f"Preparing the inspector for {views} views, s",
            timed(server.run, graph := graph | {"20": first["20"]})[1],
        )
        with front_end(server) as page:
            page.evaluate(SHOW, graph)
            page.get_by_label("Error heat map").check(timeout=600_000)
            page.get_by_label("Before", exact=True).fill("50")
            gaps = sorted(page.evaluate(SCRUB))
            row(
                "A view a frame, ms: median, 95th percentile, worst",
                median(gaps),
                gaps[int(0.95 * len(gaps))],
                gaps[-1],
            )


if __name__ == "__main__":
    typer.run(main)
