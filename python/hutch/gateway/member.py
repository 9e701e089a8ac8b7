"""One of the gateway's sandboxes.

Its record lies in its own folder of the store. So that outlives the gateway, goes with the sandbox
however it is removed, and cannot pass to another sandbox of the same name.
"""

import asyncio
import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from hutch import _copy_stream
from hutch._backend import Exchange, finish
from hutch._connection import Connection
from hutch._local import LocalBackend
from hutch._program import Program
from hutch.actions import Executor
from hutch.aio import in_thread
from hutch.errors import BusyError, HutchError, StoppedError
from hutch.gateway.channel import Channel
from hutch.gateway.policy import Policy
from hutch.results import Json
from hutch.sandbox import Sandbox

RECORD = "gateway.json"
_MAX_THREADS = 128
_CHUNK = 256 << 10
_Result = TypeVar("_Result")


def digest(key: str) -> bytes:
    """Keys are compared by this, so the time that takes tells nothing of them."""
    return hashlib.sha256(key.encode()).digest()


def write_private(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    draft.replace(path)


def unknown(name: str) -> HutchError:
    return HutchError(f"this gateway has no sandbox '{name[:80]}'", "unknown_sandbox")


def _has_key(folder: Path, key: str) -> bool:
    try:
        return bool(json.loads((folder / RECORD).read_bytes())["key"] == key)
    except (FileNotFoundError, ValueError):
        return False


class BoundBackend(LocalBackend):
    """For the tools and OpenHands' actions, which run in the gateway on a caller's behalf."""

    def __init__(
        self,
        program: Program,
        folder: Path,
        record: Json,
        policy: Policy,
        check_copy: Callable[[int], None],
    ) -> None:
        super().__init__(program, folder.name, record["level"], str(folder / "socket"))
        self._folder, self._key = folder, record["key"]
        self._policy, self._check_copy = policy, check_copy

    def _check_is_ours(self) -> None:
        """A call can outlast its sandbox, whose name may then be another's."""
        if not _has_key(self._folder, self._key):
            raise StoppedError(f"the sandbox {self.name} was removed")

    def _connect(self) -> Connection:
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(contextlib.closing(super()._connect()))
            self._check_is_ours()
            on_failure.pop_all()
        return connection

    def upload(self, source: str, destination: str, user: str | None) -> None:
        self._check_is_ours()
        super().upload(source, destination, user)

    def exchange(self, method: str, params: Json, feed: bytes | None = None) -> Exchange:
        if method == "port" and "add" in params:
            params = {"add": [self._policy.port_rule(rule) for rule in params["add"]]}
        return super().exchange(method, params, feed)

    def download(self, source: str, destination: str) -> None:
        """`hutch cp` would let a sparse file fill the gateway's disk."""

        def chunks() -> Iterator[bytes]:
            size = 0
            while data := pipe.read(_CHUNK):
                size += len(data)
                self._check_copy(size)
                yield data
            finish(connection.receive())

        readable, writable = os.pipe()
        with open(readable, "rb") as pipe:
            with open(writable, "wb"):
                connection = self.send("file.pack", {"path": source}, fds=[writable])
            with contextlib.closing(connection):
                _copy_stream.unpack(chunks(), destination, _copy_stream.name_of(source))


class Member:
    def __init__(self, folder: Path, record: Json, backend: BoundBackend) -> None:
        self.name = folder.name
        self.key: str = record["key"]
        self.lease: str | None = record["lease"]
        self.session: Json | None = record["session"]
        """What OpenHands started it with, if it did."""
        self.granted: float = record.get("granted", time.time())
        """When the gateway's key last started it."""
        self._path, self._record = folder / RECORD, record
        self._box = Sandbox._around(backend, stay=True)
        self.channel = Channel(self.name, str(folder), self.exists)
        self.executor: Executor | None = None
        self.opening_port = asyncio.Lock()
        self.users = 0
        self.threads = 0
        self.last_used = time.monotonic()
        self.was_idle = False

    def note_use(self) -> None:
        self.last_used, self.was_idle = time.monotonic(), False

    def save(self) -> None:
        write_private(self._path, json.dumps(self._record | {"granted": self.granted}))

    def exists(self) -> bool:
        return _has_key(self._path.parent, self.key)

    def check_threads(self) -> None:
        if self.threads >= _MAX_THREADS:
            raise BusyError(f"the sandbox has {_MAX_THREADS} unfinished transfers and tool calls")

    async def manage(self, act: Callable[[Sandbox], _Result]) -> _Result:
        """Uses the ordinary client in a thread, for something that the sandbox cannot hold up."""
        if not self.exists():
            raise unknown(self.name)
        return await in_thread(lambda: act(self._box))

    async def use(self, act: Callable[[Sandbox], _Result]) -> _Result:
        """The same, for something that it can."""
        self.check_threads()
        self.threads += 1
        try:
            return await self.manage(act)
        finally:
            self.threads -= 1

    async def describe(self) -> Json:
        try:
            facts = await self.channel.call("inspect")
        except StoppedError:
            facts = await self.manage(Sandbox.inspect)
        return facts | {"socket": None, "supervisor_pid": None, "api_key": self.key}
