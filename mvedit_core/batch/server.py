"""Running a row through a ComfyUI server's API."""

import json
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import requests
import websocket

from ..capture.folder import content_digest, files_in
from ..capture.loading import whole_of
from ..errors import MVEditError
from ..runtime.progress import Progress, TerminalProgress
from ..serving.uploads import STAGING
from .graphs import Graph, filled_in, usual_job
from .table import Row

_TIMEOUT, _QUIET = 300, 2  # seconds: for an answer; and between looks at the queue
_OUTAGE = 30  # seconds that a server may be out of reach while it runs a job
_DROPPED = (websocket.WebSocketException, OSError)


class Server:
    def __init__(self, url: str, workflow: Graph | None) -> None:
        self.url = (url if "://" in url else f"http://{url}").partition("#")[0].rstrip("/")
        self.workflow, self._uploaded = workflow, {}
        self.schemas = self._ask("GET", "/object_info").json()

    def __call__(self, row: Row, folder: Path) -> None:
        progress = TerminalProgress()

        def upload(cell: str) -> str:
            return self._upload(row, cell, progress)

        def count_photos(cell: str) -> int:
            answer = self._ask("GET", "/mvedit/capture", params={"name": upload(cell)}).json()
            if "error" in answer:
                raise MVEditError(answer["error"])
            return answer["count"]

        graph, cells = (self.workflow, row.cells) if self.workflow else usual_job(row, count_photos)
        graph = filled_in(graph, cells, self.schemas, upload)
        outputs = self._run(graph, progress)
        folder.mkdir()
        (folder / "workflow_api.json").write_text(json.dumps(graph, indent=2))
        for lists in outputs.values():
            entries = [
                e
                for values in lists.values()
                for e in values
                if isinstance(e, dict) and "filename" in e
            ]
            self._download(entries, folder, progress)

    def _ask(self, method: str, route: str, **options: Any) -> requests.Response:
        try:
            response = requests.request(method, self.url + route, timeout=_TIMEOUT, **options)
        except requests.RequestException as error:
            raise MVEditError(f"No ComfyUI answers at {self.url}. Is it running?") from error
        if response.status_code == 413:
            raise MVEditError("A file is over the server's limit. Start it with --max-upload-size.")
        if not response.ok and not (route == "/prompt" and response.status_code == 400):
            raise MVEditError(
                f"{self.url}{route} answered {response.status_code} {response.reason}."
            )
        return response

    def _upload(self, row: Row, cell: str, progress: Progress) -> str:
        """Under a digest of the content. A cell that is no file here names one on the server."""
        if not (path := row.path(cell).resolve()).exists():
            return cell
        whole = whole_of(path)
        if (key := (content_digest(whole), whole.name)) not in self._uploaded:
            self._uploaded[key] = self._send(whole, progress)
        return str(PurePosixPath(self._uploaded[key], path.relative_to(whole).as_posix()))

    def _send(self, whole: Path, progress: Progress) -> str:
        """The server offers it only once all of it has arrived."""
        upload, sizes = uuid.uuid4().hex, {}
        for file in progress.track(f"Uploading {whole.name}", files_in(whole)):
            name = PurePosixPath(file.relative_to(whole.parent).as_posix())
            form = {"subfolder": str(STAGING / PurePosixPath(upload) / name.parent)}
            with file.open("rb") as data:
                self._ask("POST", "/upload/image", data=form, files={"image": (file.name, data)})
            sizes[str(name)] = file.stat().st_size
        body = {"kind": "any", "entry": whole.name, "sizes": sizes}
        answer = self._ask("POST", f"/mvedit/uploads/{upload}", json=body).json()
        if "error" in answer:
            raise MVEditError(answer["error"])
        return answer["name"]

    def _run(self, graph: Graph, progress: Progress) -> dict[str, Any]:
        client, job = uuid.uuid4().hex, str(uuid.uuid4())
        address = f"{self.url.replace('http', 'ws', 1)}/ws?clientId={client}"
        with closing(_ProgressFeed(address, graph, progress)) as feed:
            try:
                body = {"prompt": graph, "client_id": client, "prompt_id": job}
                _require_valid(self._ask("POST", "/prompt", json=body).json())
                while self._is_queued(job):
                    feed.follow()
            except BaseException:
                with suppress(MVEditError):
                    self._ask("POST", "/queue", json={"delete": [job]})
                    self._ask("POST", "/interrupt", json={"prompt_id": job})
                raise
        result = self._ask("GET", f"/history/{job}").json().get(job)
        if not (result and result["status"]["completed"]):
            error = dict(result["status"]["messages"] if result else []).get("execution_error")
            raise MVEditError(
                error["exception_message"].strip() if error else "It was cancelled on the server."
            )
        return result["outputs"]

    def _is_queued(self, job: str) -> bool:
        """The job goes on without us, so a short break in the network is waited out."""
        deadline = time.monotonic() + _OUTAGE
        while True:
            try:
                queue = self._ask("GET", "/queue").json()
                return any(entry[1] == job for part in queue.values() for entry in part)
            except MVEditError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_QUIET)

    def _download(self, entries: list[dict[str, str]], folder: Path, progress: Progress) -> None:
        """One node's files, laid out as they are below the folder that they share."""
        places = [PureWindowsPath(e.get("subfolder", ""), e["filename"]).parts for e in entries]
        shared = min((len(parts) - 1 for parts in places), default=0)
        for entry, parts in zip(progress.track("Downloading", entries), places, strict=True):
            if any(part == ".." or PureWindowsPath(part).anchor for part in parts):
                raise MVEditError(
                    f"The server names a file outside its folders: {entry['filename']}"
                )
            path = (folder / "previews" if entry.get("type") == "temp" else folder).joinpath(
                *parts[shared:]
            )
            while path.exists():  # another node's
                path = path.with_name(f"_{path.name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                self._ask("GET", "/view", params=entry, stream=True) as response,
                path.open("wb") as file,
            ):
                file.writelines(response.iter_content(2**20))


def _require_valid(answer: dict[str, Any]) -> None:
    faults = [
        f"{node['class_type']}: {error['message']}: {error['details']}"
        for node in answer.get("node_errors", {}).values()
        for error in node["errors"][:1]
    ]
    if faults or "error" in answer:
        raise MVEditError(" ".join(faults) or answer["error"]["message"])


class _ProgressFeed:
    """The server's websocket. It only shows progress, so the job does not depend on it."""

    def __init__(self, address: str, graph: Graph, progress: Progress) -> None:
        self.address, self.graph, self.progress = address, graph, progress
        self.socket = websocket.WebSocket()
        with suppress(*_DROPPED):
            self._connect()

    def follow(self) -> None:
        """Show progress, until the queue changes or the server falls quiet."""
        try:
            self._connect()
            while self._show_next():
                pass
        except websocket.WebSocketTimeoutException:
            pass
        except _DROPPED:
            self.close()
            time.sleep(_QUIET)

    def close(self) -> None:
        self.socket.shutdown()

    def _connect(self) -> None:
        if not self.socket.connected:
            self.socket = websocket.create_connection(self.address, _QUIET)

    def _show_next(self) -> bool:
        """False if the queue may have changed."""
        if not (text := self.socket.recv()):
            raise websocket.WebSocketConnectionClosedException
        if not isinstance(text, str):  # a preview image
            return True
        message = json.loads(text)
        if message["type"] == "progress" and (data := message["data"])["node"] in self.graph:
            stage = f"{self.graph[data['node']]['class_type']} ({data['max']})"
            self.progress.update(stage, data["value"], data["max"])
        return message["type"] != "status"
