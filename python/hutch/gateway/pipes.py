"""Bulk data, to and from a sandbox.

A sandbox can make any use of a pipe block for good, so a thread of its own works each one, and
nothing waits for that thread. An upload is taken whole before it is passed on: one that is cut off
then changes nothing, and a command that writes before it has read all cannot block its caller.
"""

import asyncio
import contextlib
import os
import socket
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import IO

from hutch.errors import InvalidArgumentError, TooLargeError
from hutch.gateway.call import Call
from hutch.gateway.member import Member

_CHUNK = 256 << 10


def _start_thread(member: Member, work: Callable[[], None], own: list[int]) -> None:
    """The thread closes its `own` descriptors."""
    loop = asyncio.get_running_loop()

    def release() -> None:
        member.threads -= 1

    def run() -> None:
        with contextlib.suppress(OSError):
            work()
        for descriptor in own:
            os.close(descriptor)
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(release)

    threading.Thread(target=run, daemon=True).start()
    member.threads += 1


@contextlib.contextmanager
def spool() -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        try:
            yield file
        finally:
            # A thread that is stuck still has it open.
            file.truncate(0)


async def take_upload(call: Call, file: IO[bytes]) -> bytes:
    """Returns the body's first line, and writes the rest to `file`."""
    head = bytearray()
    has_line = False
    async for chunk in call.request.stream():
        if not has_line:
            start, newline, chunk = chunk.partition(b"\n")
            head += start
            has_line = bool(newline)
            if len(head) > call.fleet.bounds.body:
                raise TooLargeError(f"the params are at most {call.fleet.bounds.body} bytes here")
        file.write(chunk)
    if not has_line:
        raise InvalidArgumentError("an upload is the params as one line of JSON, and then the data")
    return bytes(head)


def pipe_from(member: Member, file: IO[bytes]) -> IO[bytes]:
    """The end for the sandbox."""
    file.flush()
    member.check_threads()
    readable, writable = os.pipe()
    source = os.dup(file.fileno())

    def fill() -> None:
        offset = 0
        while data := os.pread(source, _CHUNK, offset):
            offset += os.write(writable, data)

    _start_thread(member, fill, [source, writable])
    return open(readable, "rb", buffering=0)


@contextlib.asynccontextmanager
async def pipe_to(member: Member) -> AsyncIterator[tuple[IO[bytes], AsyncIterator[bytes]]]:
    """The end for the sandbox, and what it writes there."""
    ours, theirs = socket.socketpair()
    with theirs:
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=_CHUNK)
        with contextlib.closing(writer):
            member.check_threads()
            readable, writable = os.pipe()
            relay = theirs.detach()

            def drain() -> None:
                while data := os.read(readable, _CHUNK):
                    while data:
                        data = data[os.write(relay, data) :]

            async def chunks() -> AsyncIterator[bytes]:
                while data := await reader.read(_CHUNK):
                    yield data

            _start_thread(member, drain, [readable, relay])
            with open(writable, "wb", buffering=0) as pipe:
                yield pipe, chunks()
