"""What the nodes that save share: file names, the saved workflow, and saving again."""

import copy
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from os.path import abspath, lexists
from pathlib import Path
from typing import Any

import folder_paths
from comfy.cli_args import args

from ...mvedit_core.runtime.files import staged

# The page writes the workflow before these widgets have uploaded their file. Each comes first
# in its node.
_UPLOADING = {"Painter": "mask", "LoadMultiView": "capture", "MVEditLoadSplat": "file"}
_VIEWERS_LAST_FILE = "Last Time Model File"

_written: defaultdict[str, set[Path]] = defaultdict(set)  # by prefix, since ComfyUI started
_losses: Counter[str] = Counter()


def new_output(prefix: str, default: str, ending: str) -> Path:
    """An unused, numbered name in the output folder. It is never that of a hidden file."""
    place, slash, name = prefix.strip().replace("\\", "/").rpartition("/")
    folder, stem, counter, *_ = folder_paths.get_save_image_path(
        place + slash + (name.lstrip(". ") or default), folder_paths.get_output_directory()
    )
    names = (Path(abspath(folder), f"{stem}_{number:05}_{ending}") for number in count(counter))
    return next(path for path in names if not lexists(path))


def times_lost(prefix: str | None) -> int:
    """For `fingerprint_inputs`: it rises when a saved file has gone, so that it is saved again."""
    prefixes = list(_written) if prefix is None else [prefix]  # a linked one is not known yet
    for each in prefixes:
        if lost := {path for path in _written[each] if not path.exists()}:
            _written[each] -= lost
            _losses[each] += 1
    return sum(_losses[each] for each in prefixes)


def listed(path: Path) -> dict[str, str]:
    """As /view takes it."""
    subfolder = path.parent.relative_to(folder_paths.get_output_directory()).as_posix()
    return {
        "filename": path.name,
        "subfolder": "" if subfolder == "." else subfolder,
        "type": "output",
    }


def saved(path: Path, prefix: str, hidden: Any, files: list[Path]) -> dict[str, list[Any]]:
    """Write the workflow beside `path`, and return the node's `ui`."""
    _written[prefix] |= {path, *files}
    if not args.disable_metadata:
        workflow = (hidden.extra_pnginfo or {}).get("workflow")
        graph = _as_run(workflow, hidden.prompt) if workflow else hidden.prompt
        with staged(beside := path.with_name(f"{path.name}.json")) as draft:
            draft.write_text(json.dumps(graph))
        files = [*files, beside]
    shown = Path("output", path.relative_to(folder_paths.get_output_directory())).as_posix()
    return {"text": [shown], "files": list(map(listed, files))}


def _as_run(workflow: dict[str, Any], prompt: dict[str, Any]) -> dict[str, Any]:
    """With the files that this run used, and without the splat of the run before."""
    workflow = copy.deepcopy(workflow)
    subgraphs = {g["id"]: g for g in workflow.get("definitions", {}).get("subgraphs", [])}
    for key, node in _nodes_in(workflow, subgraphs, ""):
        node.get("properties", {}).pop(_VIEWERS_LAST_FILE, None)
        used = prompt.get(key, {}).get("inputs", {}).get(_UPLOADING.get(node["type"]))
        if isinstance(used, str) and node.get("widgets_values"):
            node["widgets_values"][0] = used
    return workflow


def _nodes_in(
    graph: dict[str, Any], subgraphs: dict[str, Any], path: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its id in the prompt, which inside a subgraph is such as "12:3"."""
    for node in graph.get("nodes", []):
        yield f"{path}{node['id']}", node
        if node["type"] in subgraphs:
            yield from _nodes_in(subgraphs[node["type"]], subgraphs, f"{path}{node['id']}:")
