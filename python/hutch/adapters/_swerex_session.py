"""One of SWE-ReX's bash sessions, on one of a sandbox's shells. Runs in the caller's process."""

from __future__ import annotations

import contextlib
import re
import shlex
import time
import uuid

from swerex.exceptions import (
    BashIncorrectSyntaxError,
    CommandTimeoutError,
    NoExitCodeError,
    NonZeroExitCodeError,
)
from swerex.runtime import abstract as rex

from hutch.adapters._output import MAX_OUTPUT, marked
from hutch.aio import AsyncSandbox
from hutch.errors import HutchError, NotFoundError, StoppedError

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b[=>]|\r(?=\n)")
# How often the output of a busy program is searched for an expected string.
_POLL_SECONDS = 0.05
# An expected string may begin this far back in the output that was searched before.
_LOOK_BACK = 1 << 16


def failure_message(action: rex.BashAction | rex.Command, exit_code: int, output: str) -> str:
    prefix = f"{action.error_msg}: " if action.error_msg else ""
    return f"{prefix}{action.command!r} failed with exit code {exit_code}, and printed {output!r}"


def _source(path: str) -> str:
    home = "~/" if path.startswith("~/") else ""
    return f"source {home}{shlex.quote(path.removeprefix(home))}"


class _Deadline:
    def __init__(self, command: str, seconds: float | None) -> None:
        self._command, self._seconds = command, seconds
        self._start = time.monotonic()

    def left(self, at_most: float | None = None) -> float | None:
        if self._seconds is None:
            return at_most
        left = max(0.0, self._start + self._seconds - time.monotonic())
        return left if at_most is None else min(left, at_most)

    def check(self) -> None:
        if self.left() == 0:
            raise CommandTimeoutError(
                f"timeout after {self._seconds} seconds while running {self._command!r}; "
                "a BashInterruptAction ends what is running"
            )


class Session:
    """As in SWE-ReX, a timeout leaves the command running, and no output is thrown away."""

    def __init__(self, box: AsyncSandbox) -> None:
        self._box = box
        # A session's name may be any text, and a shell's may not.
        self._shell = f"swerex-{uuid.uuid4().hex[:12]}"
        self._state = "done"
        self._exit_code: int | None = None
        self._unread = ""

    @property
    def _is_busy(self) -> bool:
        return self._state in ("running", "waiting_input")

    async def _ask(self, method: str, **params: object) -> None:
        self._state = "running"  # in case this is cancelled
        reply = await self._box.call(method, shell=self._shell, max_output=MAX_OUTPUT, **params)
        self._state, self._exit_code = reply["state"], reply["exit_code"]
        output = marked(reply["output"], reply.get("output_cut_at"))
        self._unread += _TERMINAL_CODES.sub("", output)
        if len(self._unread) > 2 * MAX_OUTPUT:
            half = MAX_OUTPUT // 2
            self._unread = marked(self._unread[:half] + self._unread[-half:], half)

    def _take_unread(self) -> str:
        output, self._unread = self._unread, ""
        return output

    def _take_until(self, expect: list[str], start: int = 0) -> tuple[str, str] | None:
        """The output before the earliest match, and the pattern that matched."""
        searches = (
            re.compile(pattern, re.DOTALL).search(self._unread, start) for pattern in expect
        )
        match = min(filter(None, searches), key=re.Match.start, default=None)
        if match is None:
            return None
        before, self._unread = self._unread[: match.start()], self._unread[match.end() :]
        return before, match.re.pattern

    async def _send(
        self,
        method: str,
        expect: list[str],
        deadline: _Deadline,
        until_done: bool = True,
        **params: object,
    ) -> tuple[str, str]:
        """Makes a request, and then waits for an expected string or the command's end."""
        pause = _POLL_SECONDS if expect else None
        until_done = until_done and not expect
        await self._ask(method, timeout=deadline.left(pause), until_done=until_done, **params)
        searched = 0
        while not (found := self._take_until(expect, max(0, searched - _LOOK_BACK))):
            is_asking = self._state == "waiting_input"
            if not self._is_busy or (is_asking and not until_done and not expect):
                return self._take_unread(), ""
            deadline.check()
            searched = len(self._unread)
            await self._ask(
                "shell.wait", timeout=deadline.left(pause), until_done=until_done or is_asking
            )
        return found

    async def _check_syntax(self, command: str) -> None:
        result = await self._box.exec(
            ["bash", "-O", "extglob", "-n"], stdin=command, env={"BASH_ENV": ""}
        )
        if result.exit_code != 0:
            raise BashIncorrectSyntaxError(
                f"{command!r} was not run, as it is not valid bash:\n{result.stderr}",
                extra_info={"bash_stdout": result.stdout, "bash_stderr": result.stderr},
            )

    async def start(self, request: rex.CreateBashSessionRequest) -> str:
        await self._ask("shell.run", command=":")
        if not request.startup_source:
            return self._take_unread()
        command = "\n".join(map(_source, request.startup_source))
        deadline = _Deadline(command, request.startup_timeout)
        return (await self._send("shell.run", [], deadline, command=command))[0]

    async def run(self, action: rex.BashAction) -> rex.BashObservation:
        """Nothing of a command with a syntax error may run. Bash reads a whole line before it
        runs any of it, so a single line needs the check only once it has failed."""
        is_one_line = "\n" not in action.command.strip()
        if not is_one_line:
            await self._check_syntax(action.command)
        deadline = _Deadline(action.command, action.timeout)
        while self._is_busy:
            await self._ask("shell.wait", timeout=deadline.left(), until_done=True)
            if self._is_busy:
                deadline.check()
        output, matched = await self._send(
            "shell.run", action.expect, deadline, command=action.command, echo=False
        )
        exit_code = self._exit_code
        if is_one_line and exit_code and output:
            await self._check_syntax(action.command)
        if action.check == "raise" and exit_code is None:
            raise NoExitCodeError(
                f"{action.command!r} printed {matched!r} and is still running; "
                "set is_interactive_command, or another `check`"
            )
        if action.check == "raise" and exit_code:
            raise NonZeroExitCodeError(failure_message(action, exit_code, output))
        exit_code = None if action.check == "ignore" else exit_code
        return rex.BashObservation(output=output, exit_code=exit_code, expect_string=matched)

    async def converse(self, action: rex.BashAction) -> rex.BashObservation:
        """Types a line into the running program, or else starts one."""
        deadline = _Deadline(action.command, action.timeout)
        how = (action.expect, deadline, action.is_interactive_quit)
        try:
            output, matched = await self._send("shell.input", *how, text=f"{action.command}\n")
        except HutchError as error:
            if error.kind != "idle":
                raise
            output, matched = await self._send(
                "shell.run", *how, command=action.command, echo=False
            )
        if action.is_interactive_command:
            output = output.lstrip().removeprefix(action.command).strip()
        return rex.BashObservation(output=output, exit_code=0, expect_string=matched)

    async def interrupt(self, action: rex.BashInterruptAction) -> rex.BashObservation:
        """Presses Ctrl-C, and kills a program that does not give way."""
        for _ in range(action.n_retry):
            deadline = _Deadline("Ctrl-C", action.timeout)
            with contextlib.suppress(CommandTimeoutError):
                output, matched = await self._send("shell.interrupt", action.expect, deadline)
                return rex.BashObservation(
                    output=output.strip(), exit_code=0, expect_string=matched
                )
        output = self._take_unread()
        # Bash's word of the kill stays unread. SWE-ReX, too, gives it with the next command.
        await self._ask("shell.wait", timeout=0, on_timeout="kill", until_done=True)
        return rex.BashObservation(output=output.strip(), exit_code=0)

    async def close(self) -> None:
        with contextlib.suppress(NotFoundError, StoppedError):
            await self._box.close_shell(self._shell)
