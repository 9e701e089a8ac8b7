"""The protocol's methods that act only inside a sandbox, each as a route."""

import asyncio
import base64
import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import IO

from pydantic_core import to_json

from hutch import results
from hutch.errors import BusyError, HutchError
from hutch.gateway import pipes, shapes
from hutch.gateway.call import Call, parse
from hutch.gateway.channel import Listener
from hutch.gateway.guard import Access, Route, error_document
from hutch.results import Json

SANDBOX = "/v1/sandboxes/{name}"
# What a method's params gain when its data comes through a pipe, by the size of that.
_FED: dict[str, Callable[[int], Json]] = {
    "exec": lambda size: {"pipes": ["stdin"]},
    "file.write": lambda size: {"length": size},
    "file.unpack": lambda size: {},
}


async def _stream(call: Call, work: Callable[[Listener], Awaitable[Json]]) -> None:
    """Answers in lines. An error that comes before the first still gets its own status."""

    async def send(line: Json, is_last: bool = False) -> None:
        if not call.status:
            await call.begin(b"application/x-ndjson")
        await call.write(to_json(line) + b"\n", is_last)

    try:
        with call.while_connected():
            last = {"result": await work(lambda params: send({"data": params}))}
    except HutchError as error:
        if not call.status:
            raise
        last = error_document(error)
    await send(last, is_last=True)


async def _pass_on(
    call: Call, method: str, params: Json, pipe: IO[bytes] | None = None
) -> Json | None:
    channel = call.member.channel

    async def ask(listener: Listener | None = None) -> Json:
        try:
            return await channel.call(method, params, listener, pipe, call.has_left)
        except BusyError:
            # Nothing was started. A caller who has just cancelled a command expects a free shell.
            if method != "shell.run" or not await channel.settle():
                raise
        return await channel.call(method, params, listener, None, call.has_left)

    if params.get("stream") or (method == "logs" and params.get("follow")):
        await _stream(call, ask)
        return None
    with call.while_connected():
        return await ask()


async def _handle(method: str, shape: type[shapes.Shape], call: Call) -> Json | None:
    if not call.is_upload:
        return await _pass_on(call, method, (await call.read(shape)).model_dump(exclude_none=True))
    with pipes.spool() as file:
        params = parse(shape, await pipes.take_upload(call, file)).model_dump(exclude_none=True)
        params |= _FED[method](file.tell())
        with pipes.pipe_from(call.member, file) as pipe:
            return await _pass_on(call, method, params, pipe)


async def _pack(call: Call) -> None:
    params = (await call.read(shapes.FileStat)).model_dump(exclude_none=True)

    async def work(listener: Listener) -> Json:
        async with pipes.pipe_to(call.member) as (pipe, chunks):
            reply = asyncio.create_task(call.member.channel.call("file.pack", params, pipe=pipe))
            try:
                async for chunk in chunks:
                    await listener({"bytes": base64.b64encode(chunk).decode()})
                return await reply
            finally:
                if not reply.cancel():
                    with contextlib.suppress(asyncio.CancelledError):
                        reply.exception()

    await _stream(call, work)


_SHELL = results.ShellResult
_TABLE: list[tuple[str, type[shapes.Shape], str, object]] = [
    ("shell.run", shapes.ShellRun, "Run text in a bash that keeps its state", _SHELL),
    ("exec", shapes.Exec, "Run one process, with no shell", None),
    ("shell.input", shapes.ShellInput, "Type into the running command", _SHELL),
    ("shell.wait", shapes.ShellWait, "Wait for the running command", _SHELL),
    ("shell.interrupt", shapes.ShellWait, "Press Ctrl-C, and wait", _SHELL),
    ("shell.resize", shapes.ShellResize, "Set the size of a shell's terminal", None),
    ("shell.list", shapes.Nothing, "List the shells", None),
    ("shell.close", shapes.OfShell, "Kill a shell and its command", None),
    ("file.read", shapes.FileRead, "Read up to 16 MiB of a file", None),
    ("file.write", shapes.FileWrite, "Write a file", None),
    ("file.edit", shapes.FileEdit, "Replace exact text in a file", None),
    ("file.list", shapes.FileList, "List a folder", results.Listing),
    ("file.stat", shapes.FileStat, "Describe a file", None),
    ("file.remove", shapes.FileRemove, "Remove a file or a tree", None),
    ("file.search", shapes.FileSearch, "Find lines in files", results.SearchResult),
    ("file.unpack", shapes.FileUnpack, "Copy a tree in, from a copy stream", None),
    ("diff", shapes.Diff, "List the changes, or give them as a patch", None),
    ("stats", shapes.Nothing, "Say what the sandbox uses", results.Stats),
    ("logs", shapes.Logs, "Read or follow the event log", None),
    ("pause", shapes.Nothing, "Freeze every process", None),
    ("stop", shapes.Stop, "End every process and keep the files", None),
]

ROUTES = [
    *(
        Route(
            "POST",
            f"{SANDBOX}/{method}",
            Access.SANDBOX,
            functools.partial(_handle, method, shape),
            summary,
            shape,
            reply,
            upload=None if method in _FED else False,
        )
        for method, shape, summary, reply in _TABLE
    ),
    Route(
        "POST",
        f"{SANDBOX}/file.pack",
        Access.SANDBOX,
        _pack,
        "Copy a tree out, as a copy stream in lines of base64",
        shapes.FileStat,
    ),
]
