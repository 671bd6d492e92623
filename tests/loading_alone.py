"""A program, run in ComfyUI's folder: load the pack as if none of its libraries were installed.

It prints the seconds that loading took, and then what training a splat says.
"""

import asyncio
import sys
import time
from importlib import import_module
from pathlib import Path

# Those that requirements.txt adds to ComfyUI's own.
OURS = (
    "cv2",
    "diffusers",
    "gsplat",
    "gsply",
    "lpips",
    "matplotlib",
    "numba",
    "platformdirs",
)
OURS += ("pycolmap", "romatch", "typer", "websocket", "zstandard", "loguru")


async def main(folder):
    sys.path[0], sys.argv[1:] = ".", ["--cpu", f"--base-directory={folder}"]
    import_module("comfy.options").enable_args_parsing()
    names = ("utils.install_util", "nodes", "server", "comfy_extras.nodes_custom_sampler")
    _, nodes, server, _ = map(import_module, names)
    Path(folder, "user").mkdir()
    server.PromptServer(asyncio.get_running_loop())
    sys.modules |= dict.fromkeys(OURS)
    start = time.perf_counter()
    assert await nodes.load_custom_node(str(Path(__file__).parents[1]))
    print(time.perf_counter() - start)
    views = nodes.NODE_CLASS_MAPPINGS["MVEditDemoScene"].execute(count=2, size=32)[0]
    try:
        nodes.NODE_CLASS_MAPPINGS["MVEditTrainSplat"].execute(views=views, steps=1)
    except Exception as error:
        print(error)


asyncio.run(main(sys.argv[1]))
