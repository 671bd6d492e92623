"""Downloading files. A download resumes, can be cancelled, and is shared between processes.

Files on Hugging Face come this way too, with the address and the token of the hub's client.
That client's own downloader starts a file again after Ctrl+C, and cannot be cancelled.
"""

import shutil
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ..errors import MVEditError
from ..host import Host
from .digests import digest, sha256_of
from .files import remove, rename
from .progress import in_background

if TYPE_CHECKING:
    from requests import Response

HUB = "https://huggingface.co"
PATIENCE = 10.0  # seconds with no data from a server, after which the job stops
_BLOCK, _MEGABYTE = 2**17, 10**6


class DownloadError(MVEditError):
    """Its text is only the reason. The caller adds which file it is, and what to do."""


@dataclass(frozen=True)
class Download:
    url: str
    path: Path
    size: int  # in bytes; 0 if the server does not say
    version: str  # changes when the published file does
    sha256: str | None = None

    @property
    def draft(self) -> Path:
        """Named by the version, so that parts of two versions are never joined."""
        version = digest(self.size, self.version)[:8]
        return self.path.with_name(f".{self.path.name}.{version}.part")

    def received(self) -> int:
        """Bytes on the disk, whichever process fetched them."""
        for path in (self.draft, self.path):
            with suppress(OSError):
                return path.stat().st_size
        return 0


def no_answer(url: str) -> DownloadError:
    return DownloadError(f"{urlsplit(url).hostname} does not answer")


def _get(url: str, first_byte: int, timeout: float) -> "Response":
    import requests

    headers = {"Accept-Encoding": "identity"}  # so that sizes and ranges are those of the file
    if first_byte:
        headers["Range"] = f"bytes={first_byte}-"
    if url.startswith(f"{HUB}/"):
        from huggingface_hub import constants
        from huggingface_hub.utils import build_hf_headers

        if constants.HF_HUB_OFFLINE:
            raise DownloadError("HF_HUB_OFFLINE is set")
        url, headers = constants.ENDPOINT + url.removeprefix(HUB), build_hf_headers() | headers
    response = requests.get(url, headers=headers, stream=True, timeout=timeout)
    if not response.ok:
        response.close()
        raise DownloadError(f"the server answered {response.status_code} {response.reason}")
    if "html" in response.headers.get("content-type", ""):
        response.close()
        raise DownloadError("the server sent a web page in its place")
    return response


def plan_download(url: str, path: Path, sha256: str | None) -> Download:
    """Ask the server for the file's size and version, which also shows that it can be had."""
    import requests

    try:
        with _get(url, 0, PATIENCE) as response:
            headers = response.headers
    except requests.exceptions.SSLError as error:
        raise DownloadError("the server's certificate is not trusted") from error
    except requests.RequestException as error:
        raise no_answer(url) from error
    version = sha256 or headers.get("etag") or headers.get("last-modified", "")
    return Download(url, path, int(headers.get("content-length", 0)), version, sha256)


def require_room(downloads: Sequence[Download], folder: Path) -> None:
    needed = sum(each.size - each.received() for each in downloads)
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if needed > (free := shutil.disk_usage(existing).free):
        raise MVEditError(
            f"The models need {needed / 1e9:.1f} GB in {folder}, and its disk has only "
            f"{free / 1e9:.1f} GB free. Free some space, then run the job again."
        )


def download_all(
    downloads: Sequence[Download], stage: str, host: Host
) -> dict[Download, DownloadError]:
    """Fetch them side by side, and return those that failed. One failure stops the others."""
    total, stop = sum(each.size for each in downloads) // _MEGABYTE + 1, Event()
    running = {in_background(_download, each, stop): each for each in downloads}
    try:
        while True:
            ended, unfinished = wait(running, 0.1, FIRST_EXCEPTION)
            failed = {}
            for future in ended:
                try:
                    future.result()
                except DownloadError as error:
                    failed[running[future]] = error
            if failed:
                return failed
            if not unfinished:
                host.progress.update(stage, total, total)
                return {}
            received = sum(each.received() for each in downloads) // _MEGABYTE
            host.progress.update(stage, min(received, total - 1), total)
            host.progress.poll()
    finally:
        stop.set()


def _download(download: Download, stop: Event) -> None:
    from filelock import FileLock

    path, draft = download.path, download.draft
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            if path.exists():  # another process has fetched it meanwhile
                return
            _complete_draft(download, stop)
            if stop.is_set():
                return
            if download.sha256 and sha256_of(draft) != download.sha256:
                remove(draft)
                raise DownloadError("the file that arrived does not have the published hash")
            rename(draft, path)
            for outdated in path.parent.glob(f".{path.name}.*.part"):
                remove(outdated)
    except OSError as error:
        raise DownloadError(f"it cannot be saved: {error.strerror}") from error


def _complete_draft(download: Download, stop: Event) -> None:
    """Reconnect for as long as new data keeps coming."""
    import requests

    if download.received() > download.size:  # with no size to check it by, a draft is not kept
        remove(download.draft)
    furthest, deadline = download.received(), time.monotonic() + PATIENCE
    while not (stop.is_set() or (download.size and download.received() == download.size)):
        if (left := deadline - time.monotonic()) <= 0:
            raise DownloadError("the connection was lost; run the job again to resume")
        # A name look-up has no timeout of its own, so the whole request gets one.
        request = in_background(_get, download.url, download.received(), min(left, PATIENCE / 2))
        if not wait([request], left).done:
            continue
        with suppress(requests.RequestException), request.result() as response:
            is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
            with download.draft.open("ab" if is_resumed else "wb") as file:
                for block in response.iter_content(_BLOCK):
                    if stop.is_set():
                        return
                    file.write(block)
                    if file.tell() > furthest:
                        furthest, deadline = file.tell(), time.monotonic() + PATIENCE
            if not download.size or download.received() == download.size:
                return
        stop.wait(0.5)
