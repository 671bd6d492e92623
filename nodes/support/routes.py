"""The routes behind the loaders' panels: previews, and finishing an upload."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import folder_paths
from aiohttp import web
from server import PromptServer

from ...mvedit_core.capture.loading import read_capture
from ...mvedit_core.capture.sfm import was_recovered, with_cameras
from ...mvedit_core.errors import MVEditError
from ...mvedit_core.host import Host
from ...mvedit_core.runtime.files import stamp
from ...mvedit_core.runtime.libraries import explained
from ...mvedit_core.runtime.progress import Progress
from ...mvedit_core.serving import uploads
from ...mvedit_core.serving.capture_preview import capture_preview
from ...mvedit_core.splats.files import read_counted_splat
from ..adapters.host import comfy_host
from . import folders

_UPLOAD = "/mvedit/uploads/{upload:[0-9a-f]{32}}"
_CHECKS: dict[str, Callable[[Path, Host], None]] = {
    "capture": uploads.require_capture,
    "splat": uploads.require_splat,
    "any": lambda path, host: None,
}


def _host() -> Host:
    return replace(comfy_host(), progress=Progress())  # a route is no part of a running job


def _capture(name: str) -> dict[str, Any]:
    capture = read_capture(folders.resolve(name), host := _host())
    return capture_preview(with_cameras(capture, host) if was_recovered(capture, host) else capture)


@lru_cache(32)  # the panel asks again after each undo and each change of tab
def _splat_summary(path: Path, changes: object) -> str:
    return read_counted_splat(path, _host())[1]


def _splat(name: str) -> dict[str, Any]:
    return {"summary": _splat_summary(path := folders.resolve(name), stamp(path))}


def _staged(request: web.Request) -> Path:
    return Path(folder_paths.get_input_directory(), uploads.STAGING, request.match_info["upload"])


async def _answer(work: Callable[[], dict[str, Any]]) -> web.Response:
    try:
        return web.json_response(await asyncio.to_thread(work))
    except MVEditError as error:
        return web.json_response({"error": str(error)})
    except ModuleNotFoundError as error:
        return web.json_response({"error": str(explained(error))})


def register() -> None:
    routes = PromptServer.instance.routes

    @routes.get("/mvedit/capture")
    async def capture(request: web.Request) -> web.Response:
        return await _answer(lambda: _capture(request.query.get("name", "")))

    @routes.get("/mvedit/splat")
    async def splat(request: web.Request) -> web.Response:
        return await _answer(lambda: _splat(request.query.get("name", "")))

    @routes.post(_UPLOAD)
    async def finish(request: web.Request) -> web.Response:
        body = await request.json()

        def check(path: Path) -> None:
            _CHECKS[body["kind"]](path, _host())

        parts = (_staged(request), body["entry"], body["sizes"], check)
        return await _answer(lambda: {"name": uploads.finish_upload(*parts)})

    @routes.delete(_UPLOAD)
    async def discard(request: web.Request) -> web.Response:
        await asyncio.to_thread(uploads.discard_upload, _staged(request))
        return web.json_response({})
