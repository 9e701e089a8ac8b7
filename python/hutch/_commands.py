"""The methods of `Sandbox` that run commands: the stateful shells, and single processes."""

from __future__ import annotations

import binascii
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict

from hutch._backend import Exchange, finish
from hutch._handle import Handle, given
from hutch.errors import InvalidArgumentError
from hutch.options import Path
from hutch.results import Chunk, ExecResult, Json, ShellResult, from_json
from hutch.stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Waiting(TypedDict, total=False):
    """Which shell, and how long to wait for it, in seconds."""

    shell: str | None
    timeout: float | None
    idle_timeout: float | None
    on_timeout: Literal["keep", "kill"]
    until_done: bool
    max_output: int | None


class Launch(TypedDict, total=False):
    """Where and as whom a process starts. `shell` lends its directory and exports."""

    env: Mapping[str, str] | None
    cwd: Path | None
    user: str | None
    shell: str | None
    timeout: float | None
    max_output: int | None


_shell_result = functools.partial(from_json, ShellResult)


def _run_params(command: str, interactive: bool, waiting: Waiting) -> Json:
    stdin = "terminal" if interactive else "null"
    return {"command": command, "stdin": stdin, "on_timeout": "kill"} | given(**waiting)


def _words(argv: Sequence[Path]) -> list[Path]:
    if isinstance(argv, str):
        raise InvalidArgumentError("argv is a list, such as ['ls', '-l']; run() takes shell text")
    return list(argv)


def _chunk(params: Json) -> Chunk:
    stream: Literal["stdout", "stderr"] = "stderr" if "stderr" in params else "stdout"
    return Chunk(stream, params[stream])


class Commands(Handle):
    def run(
        self, command: str, *, interactive: bool = False, **waiting: Unpack[Waiting]
    ) -> ShellResult:
        """Runs text in a bash that keeps its directory and variables. A timeout kills it.

        It reads no input unless it is `interactive`; then this returns when it waits for some.
        """
        params = _run_params(command, interactive, waiting)
        return _shell_result(finish(self._backend.exchange("shell.run", params)))

    def stream(self, command: str, **waiting: Unpack[Waiting]) -> Stream[str, ShellResult]:
        """Like run(), but yields the output as it is written. A slow reader slows the command."""
        params = _run_params(command, False, waiting) | {"stream": True, "on_slow_client": "wait"}
        exchange = self._backend.exchange("shell.run", params)
        return Stream(exchange, lambda params: str(params["output"]), _shell_result)

    def send_input(
        self, text: str, *, literal: bool = False, **waiting: Unpack[Waiting]
    ) -> ShellResult:
        """Types into the running command; add "\\n" for Enter. If `literal`, no byte is a key."""
        return _shell_result(self.call("shell.input", text=text, literal=literal, **waiting))

    def wait(self, **waiting: Unpack[Waiting]) -> ShellResult:
        """Waits for the running command. Here a timeout leaves it running."""
        return _shell_result(self.call("shell.wait", **waiting))

    def interrupt(self, **waiting: Unpack[Waiting]) -> ShellResult:
        """Presses Ctrl-C, and waits."""
        return _shell_result(self.call("shell.interrupt", **waiting))

    def resize(self, rows: int, columns: int, *, shell: str | None = None) -> None:
        """Sets the size of a shell's terminal."""
        self.call("shell.resize", rows=rows, columns=columns, shell=shell)

    def shells(self) -> list[Json]:
        """The `name`, `state` and `cwd` of each shell."""
        return list(self.call("shell.list")["shells"])

    def close_shell(self, shell: str) -> None:
        """Kills a shell and its command."""
        self.call("shell.close", shell=shell)

    def _exec(self, argv: Sequence[Path], stdin: str | bytes | None, params: Json) -> Exchange:
        params = given(argv=_words(argv), pipes=None if stdin is None else ["stdin"], **params)
        feed = stdin.encode() if isinstance(stdin, str) else stdin
        return self._backend.exchange("exec", params, feed)

    def exec(
        self, argv: Sequence[Path], *, stdin: str | bytes | None = None, **launch: Unpack[Launch]
    ) -> ExecResult[str]:
        """Runs one process, with no shell, until it ends. A timeout kills it."""
        return from_json(ExecResult, finish(self._exec(argv, stdin, {**launch})))

    def exec_bytes(
        self, argv: Sequence[Path], *, stdin: str | bytes | None = None, **launch: Unpack[Launch]
    ) -> ExecResult[bytes]:
        """Like exec(), with the exact bytes of its output."""
        result = finish(self._exec(argv, stdin, {**launch, "encoding": "base64"}))
        streams = {name: binascii.a2b_base64(result[name]) for name in ("stdout", "stderr")}
        return from_json(ExecResult, result | streams)

    def exec_stream(
        self, argv: Sequence[Path], *, stdin: str | bytes | None = None, **launch: Unpack[Launch]
    ) -> Stream[Chunk, ExecResult[str]]:
        """Like exec(), but yields the output as it is written."""
        exchange = self._exec(argv, stdin, {**launch, "stream": True, "on_slow_client": "wait"})
        return Stream(exchange, _chunk, functools.partial(from_json, ExecResult))

    def spawn(self, argv: Sequence[Path], **launch: Unpack[Launch]) -> int:
        """Starts a process in the background, and returns its pid. Its output goes to events()."""
        return int(self.call("exec", argv=_words(argv), background=True, **launch)["pid"])
