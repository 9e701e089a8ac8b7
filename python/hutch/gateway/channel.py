"""A sandbox's socket, spoken to from the event loop: a hop to a thread costs a command's time."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import IO

from pydantic_core import from_json, to_json

from hutch._connection import _way_to_kill
from hutch.errors import StoppedError, error_of
from hutch.results import Json

_READ_SIZE = 256 << 10
_MAX_IDLE = 2
_SECONDS_TO_DIE = 10
_RECENTLY = 1.0

# Gets the params of each notification.
Listener = Callable[[Json], Awaitable[None]]


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self._unread = bytearray()

    async def read(self) -> Json | None:
        """None at the end. It reads no further ahead than it must, so a slow caller slows it."""
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            try:
                data = await self.reader.read(_READ_SIZE)
            except ConnectionError:
                return None
            if not data:
                return None
            self._unread += data
        message: Json = from_json(self._unread[:end])
        del self._unread[: end + 1]
        return message

    async def kill(self, killer: Json) -> None:
        """Returns when the command has ended, and so its shell is free."""
        self.writer.write(to_json({"jsonrpc": "2.0", **killer}) + b"\n")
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
            self._idle.pop().writer.close()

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
        return _Connection(*await asyncio.open_unix_connection(sock=own))

    def _take_idle(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not (connection.reader.at_eof() or connection.writer.is_closing()):
                return connection
            connection.writer.close()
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
            connection.writer.write(to_json(request) + b"\n")
            while (message := await connection.read()) and "method" in message:
                if listener:
                    await listener(message["params"])
        except BaseException:
            self._abandon(connection, _way_to_kill(method, params, 1) if has_left() else None)
            raise
        if message and pipe is None and len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.writer.close()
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
            with contextlib.closing(connection.writer), contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(connection.kill(killer), _SECONDS_TO_DIE)
            self._last_kill = time.monotonic()

        if killer is None or connection.writer.is_closing():
            connection.writer.close()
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
