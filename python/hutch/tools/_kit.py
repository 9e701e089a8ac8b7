"""What a tool's module works with: installing parts, and asking its worker. Runs on the host.

Each request is one `exec` of inside/_relay.py, so nothing of a worker is kept here. All that comes
back is hostile.
"""

from __future__ import annotations

import copy
import functools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

from hutch._json_size import has_more_values
from hutch._program import to_json
from hutch.errors import BusyError, TooLargeError, ToolError, UnsupportedError, error_of
from hutch.results import ExecResult, Json
from hutch.tools._cache import INSIDE_PACKAGE, Cache
from hutch.tools._parts import OWN_PYTHON, Part, Python
from hutch.tools.inside import _relay

if TYPE_CHECKING:
    from hutch._local import LocalBackend
    from hutch.sandbox import Sandbox

_MAX_REPLY = 32 << 20
_MAX_VALUES = 2_000_000
_QUOTED_CHARACTERS = 4000
_SECONDS_TO_START = 300
_REFUSALS = ("invalid_params", "not_found", "too_large", "unsupported", "busy")
_STATE_LOST = "Its state is lost, and the next request starts it afresh."
_KEEPER = (
    f"import sys; sys.path.append(sys.argv[1]); import {INSIDE_PACKAGE}._keeper as k; k.main()"
)


@dataclass(frozen=True)
class Start:
    """A worker's additions to sys.path, the argument of its class, and its added variables."""

    paths: Sequence[str] = ()
    settings: Json = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)


def open_cache(box: Sandbox) -> Cache:
    """The cache as a local sandbox sees it."""
    tools = box.call("inspect").get("tools")
    if not tools:
        raise UnsupportedError(f"the sandbox {box.name} has no tools; start it with --tools")
    # An installer must see the same cache, whatever this process's variables say.
    program = copy.copy(cast("LocalBackend", box._backend).program)
    program.env = program.env | {"HUTCH_TOOLS": os.path.dirname(tools["source"])}
    return Cache(program, box.level, Path(tools["source"]), tools["target"])


def _last_words(result: ExecResult[str]) -> str:
    said = (result.stdout + result.stderr)[-_QUOTED_CHARACTERS:].strip()
    memory = "\nThe sandbox ran out of memory." if result.oom else ""
    late = "it does not answer" if result.state == "timed_out" else ""
    return (said or late or f"status {result.exit_code}") + memory


class Kit:
    def __init__(self, box: Sandbox, name: str, tool: ModuleType) -> None:
        self.box, self.name, self._tool = box, name, tool
        self._cache = open_cache(box)

    def install(self, part: Part) -> str:
        """Makes a part if it is missing, and returns its path inside."""
        return self._cache.install(part)

    @functools.cached_property
    def interpreter(self) -> str:
        """The path inside of hutch's own Python, on which workers run."""
        return f"{self.install(OWN_PYTHON)}/bin/python3"

    @functools.cached_property
    def own_python(self) -> Python:
        return self._cache.describe_python(OWN_PYTHON)

    def ask(self, request: Json, instance: str = "") -> Json:
        """The worker's reply. Each `instance` of a tool has a worker of its own."""
        worker = self.name + instance
        if request.get("stop"):
            self._relay(worker, "stop", request, b"")
            return {}
        on_demand = getattr(self._tool, "ON_DEMAND", {})
        provided: Json = {}
        restarted: Json = {}
        while True:
            message = to_json({"request": request, "provided": provided})
            answer = self._deliver(worker, request, message)
            if answer is None:
                restarted |= self._start(worker, request)
                answer = self._read(self._relay(worker, "ask", request, message))
            # A worker that lacks a part says so before it acts.
            name = answer.get("needs")
            if not isinstance(name, str) or name not in on_demand or name in provided:
                return self._reply(answer) | restarted
            python = Python(str(answer.get("version")), str(answer.get("libc")))
            if not python.is_known:
                raise self.malformed()
            provided[name] = self.install(on_demand[name](python))

    def malformed(self) -> ToolError:
        return ToolError(f"the tool {self.name} sent a malformed reply")

    def pick(self, reply: Json, **members: type | tuple[type, ...]) -> Json:
        """Those members of a reply, each checked for its type."""
        if not all(isinstance(reply.get(name), kind) for name, kind in members.items()):
            raise self.malformed()
        restarted = {"restarted": True} if reply.get("restarted") else {}
        return {name: reply.get(name) for name in members} | restarted

    def _place(self) -> str:
        """Where workers keep their sockets: in memory, which no snapshot or diff has."""
        return "" if self.box.level == "confined" else "/dev/shm"

    def _relay(self, worker: str, verb: str, request: Json, message: bytes) -> ExecResult[str]:
        timeout = request.get("timeout", _relay.SECONDS_LATE if verb == "stop" else 0)
        script = f"{self._cache.install_workers()}/{INSIDE_PACKAGE}/_relay.py"
        return self.box.exec(
            [self.interpreter, "-IS", script, self._place(), worker, verb, str(timeout)],
            stdin=message,
            user=request.get("user"),
            cwd="/",
            # The relay keeps the time, unless something inside stops it.
            timeout=2 * timeout + _SECONDS_TO_START if timeout else None,
            max_output=_MAX_REPLY,
        )

    def _deliver(self, worker: str, request: Json, message: bytes) -> Json | None:
        """The answer; or None if no worker was there to run the request."""
        result = self._relay(worker, "ask", request, message)
        if result.exit_code == _relay.UNDELIVERED:
            return None
        answer = self._read(result)
        return None if answer.get("spent") else answer

    def _start(self, worker: str, request: Json) -> Json:
        start: Start = self._tool.prepare(self, request)
        order: Json = {"place": self._place(), "worker": worker, "tool": self.name}
        order |= {"paths": list(start.paths), "settings": start.settings}
        order |= {"env": {**start.env, **request.get("env", {})}}
        result = self.box.exec(
            [self.interpreter, "-I", "-Xutf8", "-c", _KEEPER, self._cache.install_workers()],
            stdin=to_json(order),
            user=request.get("user"),
            cwd=request.get("cwd"),
            timeout=_SECONDS_TO_START,
        )
        if result.exit_code != 0:
            raise ToolError(f"the tool {self.name} cannot start: {_last_words(result)}")
        return {"restarted": True} if result.stdout == "restarted" else {}

    def _read(self, result: ExecResult[str]) -> Json:
        if result.exit_code == _relay.BUSY:
            raise BusyError(f"the tool {self.name} is busy with another request; this did not run")
        if result.exit_code in (_relay.LOST, _relay.UNDELIVERED):
            raise ToolError(f"the tool {self.name} has ended: {_last_words(result)}\n{_STATE_LOST}")
        if result.exit_code != 0:
            raise ToolError(f"cannot reach the tool {self.name}: {_last_words(result)}")
        if result.dropped_bytes or has_more_values(result.stdout.encode(), _MAX_VALUES):
            raise TooLargeError(
                f"the reply of the tool {self.name} is over 32 MiB, or {_MAX_VALUES} values"
            )
        try:
            answer = json.loads(result.stdout)
            # NaN and half a surrogate pair would break whoever passes the reply on.
            to_json(answer)
        except (ValueError, RecursionError):
            raise self.malformed() from None
        if not isinstance(answer, dict):
            raise self.malformed()
        return answer

    def _reply(self, answer: Json) -> Json:
        if isinstance(reply := answer.get("reply"), dict):
            return reply
        if not isinstance(message := answer.get("refusal"), str):
            raise self.malformed()
        kind = answer["kind"] if answer.get("kind") in _REFUSALS else ToolError.kind
        raise error_of(kind, message[:_QUOTED_CHARACTERS])
