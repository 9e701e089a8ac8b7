"""The routes of OpenHands' action server, for a sandbox of the Remote Runtime API.

No such server runs inside: the gateway carries out each action, with `hutch.actions`.
"""

import asyncio
import contextlib
import io
import os
import secrets
import shutil
import tempfile
import threading
import time
import weakref
import zipfile
from collections.abc import Callable
from typing import IO, Any, TypeVar

from pydantic import BaseModel, RootModel
from pydantic_core import to_json
from starlette.datastructures import UploadFile
from starlette.responses import RedirectResponse, Response

from hutch.actions import Executor
from hutch.actions.browse import announce_viewer
from hutch.errors import (
    BusyError,
    HutchError,
    InvalidArgumentError,
    NotFoundError,
    PausedError,
    StoppedError,
    TooLargeError,
)
from hutch.gateway import shapes
from hutch.gateway.call import Call, form_of
from hutch.gateway.guard import EDITOR_LINK, Access, Route, link_token
from hutch.gateway.member import Member, unknown
from hutch.results import Json
from hutch.sandbox import Sandbox

_Result = TypeVar("_Result")
_CHUNK = 256 << 10
_BYTES_OF_A_FILE = 4096
_MAX_ZIP_DIRECTORY = 16 << 20
_MAX_UNSENT = 16
_SECONDS_BETWEEN_PINGS = 15
_making: weakref.WeakKeyDictionary[Member, threading.Lock] = weakref.WeakKeyDictionary()
_mcp_streams: dict[tuple[str, str], "asyncio.Queue[Json]"] = {}


class _Action(BaseModel):
    action: str
    args: Json = {}
    timeout: shapes.Seconds | None = None


class _Execute(BaseModel):
    action: _Action


class _Folder(BaseModel):
    path: str | None = None


class _McpServer(BaseModel):
    name: str
    command: str
    args: list[str] = []
    env: dict[str, str] = {}


class _McpMessage(BaseModel):
    id: int | str | None = None
    method: str | None = None
    params: Json | None = None


def _session(call: Call) -> Json:
    if not call.member.session:
        raise unknown(call.member.name)
    return call.member.session


async def _act(call: Call, act: Callable[[Executor], _Result]) -> _Result:
    member, session = call.member, _session(call)
    making = _making.setdefault(member, threading.Lock())

    def run(box: Sandbox) -> _Result:
        with making:
            if not (executor := member.executor):
                workspace, patience = session["workspace"], session["idle_timeout"]
                executor = Executor(
                    box, workspace, browser=session["browser"], idle_timeout=patience
                )
                if session["browser"]:
                    announce_viewer(box)
                    box.exec(["mkdir", "-p", "--", f"{workspace}/.downloads"])
                executor.mcp.add(session["mcp"])
                member.executor = executor
        return act(executor)

    try:
        return await member.use(run)
    except (StoppedError, PausedError) as error:
        # This status has OpenHands resume it.
        raise HutchError(str(error), "asleep") from None


def _query(call: Call, name: str) -> str:
    value = call.request.query_params.get(name, "")
    if not value.startswith("/"):
        raise InvalidArgumentError(f"{name} must be an absolute path")
    return value


async def _alive(call: Call) -> Json:
    await _act(call, lambda executor: executor.box.exec(["true"]))
    return {"status": "ok"}


async def _server_info(call: Call) -> Json:
    idle = time.monotonic() - call.member.last_used
    stats = await _act(call, lambda executor: executor.box.stats())
    average = 100 * stats.cpu_seconds / max(stats.uptime_seconds, 1)
    resources = {"cpu_percent": average, "memory": {"rss": stats.memory}}
    return {"uptime": stats.uptime_seconds, "idle_time": idle, "resources": resources}


async def _execute(call: Call) -> Json:
    action = (await call.read(_Execute)).action.model_dump(exclude_none=True)
    try:
        return await _act(call, lambda executor: executor.execute(action))
    except (TypeError, AttributeError, ValueError) as error:
        raise InvalidArgumentError(
            f"the action has an argument of the wrong type: {error}"
        ) from None


async def _list_files(call: Call) -> list[str]:
    path = (await call.read(_Folder)).path
    return await _act(call, lambda executor: executor.list_files(path))


class _SmallReads:
    """zipfile reads an archive's whole directory at once, and holds ten times as much."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell

    def read(self, size: int = -1) -> bytes:
        if size > _MAX_ZIP_DIRECTORY:
            raise TooLargeError("the zip has too many files; split it")
        return self._file.read(size)


def _unzipped_size(archive: IO[bytes], check: Callable[[int], None]) -> int:
    """On the disk, with the folders that its paths imply."""
    try:
        with zipfile.ZipFile(_SmallReads(archive)) as content:
            members = content.infolist()
    except zipfile.BadZipFile as error:
        raise InvalidArgumentError(f"cannot unpack the zip: {error}") from None
    size = 0
    folders: dict[tuple[int, str], int] = {}
    for member in members:
        # zipfile inflates the other kinds with no bound.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidArgumentError("a zip's files must be stored or deflated")
        parent = 0
        for name in member.filename.split("/")[:-1]:
            parent = folders.setdefault((parent, name), len(folders) + 1)
        size += max(member.file_size, _BYTES_OF_A_FILE)
        check(size + len(folders) * _BYTES_OF_A_FILE)
    return size + len(folders) * _BYTES_OF_A_FILE


async def _upload(call: Call) -> Json:
    destination = _query(call, "destination")
    is_tree = call.request.query_params.get("recursive", "").lower() == "true"
    async with form_of(call) as form:
        file = form.get("file")
        name = os.path.basename(file.filename or "") if isinstance(file, UploadFile) else ""
        if not isinstance(file, UploadFile) or name in ("", ".", "..") or "\0" in name:
            raise InvalidArgumentError("the form needs a field `file`, with a file's name")
        if len(name.encode()) > 255:
            raise InvalidArgumentError("a file's name is at most 255 bytes")

        def copy(executor: Executor) -> None:
            if is_tree or name.endswith(".zip"):
                with call.fleet.room.reserving(_unzipped_size(file.file, call.fleet.check_copy)):
                    return executor.upload_zip(file.file, destination)
            with tempfile.TemporaryDirectory() as folder:
                with open(os.path.join(folder, name), "xb") as copied:
                    shutil.copyfileobj(file.file, copied)
                executor.upload(copied.name, destination)

        await _act(call, copy)
    return {"filename": name, "destination": destination, "recursive": is_tree}


class _NoRoomError(Exception):
    """No HutchError, which would be taken for a link that leads nowhere."""


class _BoundedFile(io.BufferedRandom):
    """Many links to one file make a zip far larger than its folder."""

    def __init__(self, file: IO[bytes], check: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(file.fileno(), "r+", closefd=False))
        self._check = check

    def write(self, data: Any) -> int:
        try:
            self._check(self.tell() + len(data))
        except HutchError as error:
            raise _NoRoomError from error
        return super().write(data)


async def _download(call: Call) -> None:
    path = _query(call, "path")
    with tempfile.TemporaryFile() as file, _BoundedFile(file, call.fleet.check_copy) as archive:
        try:
            await _act(call, lambda executor: executor.download_zip(path, archive))
        except _NoRoomError as error:
            raise error.__cause__ or error from None
        archive.seek(0)
        await call.begin(b"application/zip")
        while data := archive.read(_CHUNK):
            await call.write(data)
        await call.write(b"", is_last=True)


async def _editor_token(call: Call) -> Json:
    """The editor needs an origin of its own, and so a published port."""
    is_offered = _session(call)["editor"] and call.fleet.policy.publish_addresses
    return {"token": link_token(call.member, EDITOR_LINK) if is_offered else None}


async def _open_editor(call: Call) -> Response:
    address = next(iter(call.fleet.policy.publish_addresses), "127.0.0.1")
    request = {"address": address, "folder": _session(call)["workspace"]}
    editor = await _act(call, lambda executor: executor.box.tool("vscode", **request))
    url = call.request.base_url.replace(scheme="http", port=editor["port"], path="")
    return RedirectResponse(f"{url}{editor['path']}", headers={"Referrer-Policy": "no-referrer"})


# ---- The sandbox's stdio MCP servers, as one over SSE ----


async def _update_mcp(call: Call) -> Json:
    servers = (await call.read(RootModel[list[_McpServer]])).model_dump()
    failures = await _act(call, lambda executor: executor.mcp.add(servers))
    # OpenHands does not send them again to a gateway that was restarted.
    _session(call)["mcp"] = servers
    call.member.save()
    return {"detail": "MCP server updated successfully", "router_error_log": "\n".join(failures)}


async def _mcp_events(call: Call) -> None:
    _session(call)
    name, stream = call.member.name, secrets.token_hex(16)
    replies = _mcp_streams[name, stream] = asyncio.Queue(_MAX_UNSENT)
    # OpenHands never closes these, so they keep no sandbox from being idle.
    call.member.users -= 1
    try:
        await call.begin(b"text/event-stream")
        await call.write(f"event: endpoint\ndata: messages?session_id={stream}\n\n".encode())
        with call.while_connected():
            while call.member.exists():
                event = b": ping\n\n"
                with contextlib.suppress(asyncio.TimeoutError):
                    reply = await asyncio.wait_for(replies.get(), _SECONDS_BETWEEN_PINGS)
                    event = b"event: message\ndata: %s\n\n" % to_json(reply)
                await call.write(event)
        await call.write(b"", is_last=True)
    finally:
        call.member.users += 1
        del _mcp_streams[name, stream]


async def _mcp_message(call: Call) -> None:
    message = (await call.read(_McpMessage)).model_dump(exclude_none=True)
    replies = _mcp_streams.get((call.member.name, call.request.query_params.get("session_id", "")))
    if replies is None:
        raise NotFoundError("there is no such MCP session")
    if replies.full():
        raise BusyError("that MCP session has too many unread replies")
    await Response(status_code=202)(call.scope, call.receive, call.send)
    try:
        reply = await _act(call, lambda executor: executor.mcp.answer(message))
    except HutchError as error:
        failure = {"code": -32000, "message": str(error)}
        reply = {"jsonrpc": "2.0", "id": message.get("id"), "error": failure}
    with contextlib.suppress(asyncio.QueueFull):
        if reply:
            replies.put_nowait(reply)


ROUTES = [
    Route("GET", "/{name}/alive", Access.SANDBOX, _alive),
    Route("GET", "/{name}/server_info", Access.SANDBOX, _server_info),
    Route("POST", "/{name}/execute_action", Access.SANDBOX, _execute),
    Route("POST", "/{name}/list_files", Access.SANDBOX, _list_files),
    Route("POST", "/{name}/upload_file", Access.SANDBOX, _upload, upload=True),
    Route("GET", "/{name}/download_files", Access.SANDBOX, _download),
    Route("GET", "/{name}/vscode/connection_token", Access.SANDBOX, _editor_token),
    Route("GET", "/{name}/vscode", Access.LINK, _open_editor),
    Route("POST", "/{name}/update_mcp_server", Access.SANDBOX, _update_mcp),
    Route("GET", "/{name}/mcp/sse", Access.SANDBOX, _mcp_events),
    Route("POST", "/{name}/mcp/messages", Access.SANDBOX, _mcp_message),
]
