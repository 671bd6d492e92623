"""A real ComfyUI server on loopback, with the pack in its custom_nodes."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests
from get_comfyui import ROOT

from mvedit_core.host import home

PACK = Path(__file__).parents[1]


def example(name):
    return json.loads((PACK / f"example_workflows/api/{name}.json").read_text())


def node(class_type, **inputs):
    return {"class_type": class_type, "inputs": inputs}


class Server:
    def __init__(self, base, url, pid):
        self.base, self.url, self.pid = base, url, pid

    def get(self, route, **parameters):
        response = requests.get(self.url + route, parameters, timeout=120)
        response.raise_for_status()
        return response

    def post(self, route, body):
        return requests.post(self.url + route, json=body, timeout=120)

    def queue(self, graph, client="tests"):
        answer = self.post("/prompt", {"prompt": graph, "client_id": client}).json()
        assert not answer["node_errors"], answer
        return answer["prompt_id"]

    def wait(self, job, seconds=1800):
        deadline = time.monotonic() + seconds
        while not (history := self.get(f"/history/{job}").json()):
            assert time.monotonic() < deadline, "the job did not end"
            time.sleep(0.05)
        return history[job]

    def run(self, graph):
        """The history entry of a job that must succeed."""
        result = self.wait(self.queue(graph))
        error = dict(result["status"]["messages"]).get("execution_error")
        assert not error, "".join([*error["traceback"], error["exception_message"]])
        return result

    def error_of(self, graph):
        result = self.wait(self.queue(graph))
        return dict(result["status"]["messages"])["execution_error"]["exception_message"]

    def refusal_of(self, graph):
        """Why it is not even queued."""
        answer = self.post("/prompt", {"prompt": graph})
        assert answer.status_code == 400
        errors = (e for node in answer.json()["node_errors"].values() for e in node["errors"])
        return "\n".join(error["details"] for error in errors)

    def download(self, saved):
        return self.get("/view", **saved).content


@contextmanager
def serve(base, captures, extra_nodes=(), options=(), python=sys.executable, environment=None):
    """`captures` is a folder that the server's owner has listed in extra_model_paths.yaml."""
    assert (ROOT / "main.py").exists(), "Run tests/get_comfyui.py first, or set COMFYUI_ROOT."
    for folder in ("custom_nodes", "input", "user", "models/checkpoints"):
        (base / folder).mkdir(parents=True, exist_ok=True)
    (base / "custom_nodes/comfyui-mvedit").symlink_to(PACK)
    for path in extra_nodes:
        (base / "custom_nodes" / path.name).symlink_to(path)
    paths = {"mvedit_captures": str(captures), "mvedit": str(home() / "models")}
    (base / "extra_model_paths.yaml").write_text(json.dumps({"tests": paths}))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(python, ROOT / "main.py", "--listen=127.0.0.1", f"--port={port}"),
        *("--disable-api-nodes", f"--base-directory={base}", "--database-url=sqlite:///:memory:"),
        *(f"--extra-model-paths-config={base / 'extra_model_paths.yaml'}", *options),
    ]
    with (base / "log.txt").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=base, env=environment)
    try:
        server = Server(base, f"http://127.0.0.1:{port}", process.pid)
        for _ in range(600):
            assert process.poll() is None, (base / "log.txt").read_text()
            with suppress(requests.ConnectionError):
                server.get("/system_stats")
                break
            time.sleep(0.3)
        yield server
    finally:
        process.kill()
        process.wait()
