"""Local sandboxes: the command line makes and removes them; the socket does the rest."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hutch._backend import Exchange, finish
from hutch._connection import Connection, UndeliveredError
from hutch._program import Program, to_json
from hutch.errors import NotFoundError, StoppedError
from hutch.results import Json

if TYPE_CHECKING:
    from hutch.sandbox import Sandbox

_MAX_IDLE_CONNECTIONS = 4


def _host_path(path: str) -> str:
    """`hutch cp` would read a:b as a path in the sandbox a. A final "/" or "/." must stay."""
    return os.path.join(os.getcwd(), path)


class LocalBackend:
    """Each call has a connection to itself, so no thread ever reads another's reply."""

    def __init__(self, program: Program, name: str, level: str, socket: str | None) -> None:
        self.program, self.name, self.level = program, name, level
        self._socket = socket
        self._idle: list[Connection] = []
        self._pid = os.getpid()

    def _take_idle(self) -> Connection | None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.disconnect()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _connect(self) -> Connection:
        self._socket = self._socket or self.inspect()["socket"]
        if not self._socket:
            raise StoppedError(f"the sandbox {self.name} is stopped; resume() starts it")
        return Connection(self.name, self._socket)

    def send(
        self, method: str, params: Json, feed: bytes | None = None, fds: Sequence[int] = ()
    ) -> Connection:
        """Returns the connection on which the reply will come. `fds` stay the caller's."""
        while True:
            idle = self._take_idle()
            connection = idle or self._connect()
            try:
                connection.send(method, params, feed, fds)
                return connection
            except BaseException as error:
                connection.close()
                # An idle one may lead to the supervisor from before a stop and a resume.
                if not (idle and isinstance(error, UndeliveredError)):
                    raise

    def exchange(self, method: str, params: Json, feed: bytes | None = None) -> Exchange:
        connection = self.send(method, params, feed)
        try:
            return (yield from connection.receive())
        finally:
            is_wanted = method != "stop" and len(self._idle) < _MAX_IDLE_CONNECTIONS
            if connection.is_reusable and is_wanted:
                self._idle.append(connection)
            else:
                connection.close()

    def tool(self, box: Sandbox, name: str, request: Json) -> Json:
        from hutch import tools

        return tools.call(box, name, request)

    def inspect(self) -> Json:
        facts: Json = self.program.json("inspect", "--", self.name)
        return facts

    def resume(self) -> None:
        self.program.run("resume", "--", self.name)

    def fork(self, params: Json, stay: bool) -> list[LocalBackend]:
        result = finish(self.exchange("fork", {**params, "owner": None if stay else os.getpid()}))
        return [
            LocalBackend(self.program, child["name"], self.level, child["socket"])
            for child in result["children"]
        ]

    def upload(self, source: str, destination: str, user: str | None) -> None:
        flags = [f"--user={user}"] if user else []
        self.program.run("cp", *flags, "--", _host_path(source), f"{self.name}:{destination}")

    def download(self, source: str, destination: str) -> None:
        self.program.run("cp", "--", f"{self.name}:{source}", _host_path(destination))

    def remove(self) -> None:
        self.disconnect()
        with contextlib.suppress(NotFoundError):
            self.program.run("rm", "--force", "--", self.name)

    def disconnect(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        self.disconnect()


class LocalHost:
    def __init__(self, program: Program | None = None) -> None:
        self._program = program or Program()

    def _backend(self, facts: Json) -> LocalBackend:
        return LocalBackend(self._program, facts["name"], facts["level"], facts["socket"])

    def _has_tools(self, policy: object) -> bool:
        """They are on by default here, but an option would override a policy that says no."""
        if not isinstance(policy, str | os.PathLike):
            return True
        shown = self._program.json("policy", "show", "--json", "--", os.fspath(policy))
        return bool(shown.get("tools", True))

    def start(
        self, options: Json, command: Sequence[str], service: bool, stay: bool, notices: list[str]
    ) -> LocalBackend:
        words = ["start", "--json", "--options=-"]
        words += [] if stay else [f"--owner={os.getpid()}"]
        words += ["--service"] if service else []
        if "tools" not in options:
            options = options | {"tools": self._has_tools(options.get("policy"))}
        output = self._program.run(*words, "--", *command, stdin=to_json(options), notices=notices)
        return self._backend(json.loads(output))

    def attach(self, name: str) -> LocalBackend:
        return self._backend(self._program.json("inspect", "--", name))

    def sandboxes(self) -> list[Json]:
        return list(self._program.json("ls", "--json"))
