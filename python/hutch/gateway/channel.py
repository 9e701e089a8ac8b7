"""A sandbox's socket, spoken to from the event loop: a hop to a thread costs a command's time."""

import asyncio
import collections
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import IO, cast

from pydantic_core import from_json, to_json

from hutch._connection import way_to_kill
from hutch.errors import StoppedError, error_of
from hutch.results import Json

_MAX_IDLE = 2
_SECONDS_TO_DIE = 10
_RECENTLY = 1.0

# Gets the params of each notification.
Listener = Callable[[Json], Awaitable[None]]


class _Connection(asyncio.Protocol):
    """It reads little further ahead than it is asked, so a slow caller slows the command."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._lines: collections.deque[bytes] = collections.deque()
        self._partial: list[bytes] = []
        self._waiter: asyncio.Future[None] | None = None
        self._is_paused = self._has_ended = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *whole, rest = data.split(b"\n")
        for line in whole:
            self._lines.append(b"".join([*self._partial, line]))
            self._partial.clear()
        self._partial.append(rest)
        if len(self._lines) > 1 and not self._is_paused:
            self._is_paused = True
            self.transport.pause_reading()
        if whole:
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._has_ended = True
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def read(self) -> Json | None:
        """None at the end."""
        while not self._lines:
            if self._has_ended:
                return None
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        message: Json = from_json(self._lines.popleft())
        if self._is_paused and not self._lines:
            self._is_paused = False
            if not self.transport.is_closing():
                self.transport.resume_reading()
        return message

    async def kill(self, killer: Json) -> None:
        """Returns when the command has ended, and so its shell is free."""
        self.transport.write(to_json({"jsonrpc": "2.0", **killer}) + b"\n")
        while (message := await self.read()) and "method" in message:
            pass


class Channel:
    """Each request has a connection to itself, and is never sent twice."""

    def __init__(self, name: str, folder: str, is_ours: Callable[[], bool]) -> None:
        self._name, self._folder, self._is_ours = name, folder, is_ours
        self._idle: list[_Connection] = []
        self._killing: set[asyncio.Task[None]] = set()
        self._last_kill = -_RECENTLY

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _connect(self, pipe: IO[bytes] | None) -> _Connection:
        """Sends the pipe, if there is one, with a space in front of the request."""
        own = socket.socket(socket.AF_UNIX)
        own.setblocking(False)
        try:
            # A socket's address holds only 107 bytes.
            folder = os.open(self._folder, os.O_PATH)
            try:
                own.connect(f"/proc/self/fd/{folder}/socket")
            finally:
                os.close(folder)
            # After connecting, since the name can pass to another's sandbox at any time.
            if not self._is_ours():
                raise FileNotFoundError
            if pipe is not None:
                socket.send_fds(own, [b" "], [pipe.fileno()])
        except OSError as error:
            own.close()
            if isinstance(error, FileNotFoundError | ConnectionError):
                raise StoppedError(
                    f"the sandbox {self._name} is stopped; resume() starts it"
                ) from None
            raise
        loop = asyncio.get_running_loop()
        return (await loop.create_unix_connection(_Connection, sock=own))[1]

    def _take_idle(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    async def call(
        self,
        method: str,
        params: Json | None = None,
        listener: Listener | None = None,
        pipe: IO[bytes] | None = None,
        has_left: Callable[[], bool] = lambda: False,
    ) -> Json:
        """Closes `pipe`. If cancelled when the caller `has_left`, kills as the client does."""
        params = params or {}
        try:
            connection = (pipe is None and self._take_idle()) or await self._connect(pipe)
        finally:
            if pipe is not None:
                pipe.close()
                params = params | {"fds": 1}
        try:
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            connection.transport.write(to_json(request) + b"\n")
            while (message := await connection.read()) and "method" in message:
                if listener:
                    await listener(message["params"])
        except BaseException:
            self._abandon(connection, way_to_kill(method, params, 1) if has_left() else None)
            raise
        if message and pipe is None and len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.transport.close()
        if method == "stop":
            self.disconnect()
        if not message:
            raise StoppedError(f"the sandbox {self._name} ended before it answered")
        if error := message.get("error"):
            raise error_of(error["data"]["kind"], error["message"])
        result: Json = message["result"]
        return result

    def _abandon(self, connection: _Connection, killer: Json | None) -> None:
        async def kill(killer: Json) -> None:
            with (
                contextlib.closing(connection.transport),
                contextlib.suppress(asyncio.TimeoutError),
            ):
                await asyncio.wait_for(connection.kill(killer), _SECONDS_TO_DIE)
            self._last_kill = time.monotonic()

        if killer is None or connection.transport.is_closing():
            connection.transport.close()
            return
        task = asyncio.create_task(kill(killer))
        self._killing.add(task)
        task.add_done_callback(self._killing.discard)

    async def settle(self) -> bool:
        """Waits for abandoned commands to die. Returns whether one can have made a shell busy."""
        if self._killing:
            await asyncio.wait(self._killing)
        return time.monotonic() - self._last_kill < _RECENTLY

    async def state(self) -> str:
        try:
            return str((await self.call("inspect"))["state"])
        except StoppedError:
            return "stopped"
