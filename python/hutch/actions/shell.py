"""The `run` action, on one of a sandbox's shells. Runs on the host.

The texts in brackets are OpenHands' protocol: its prompts and its tests quote them.
"""

from __future__ import annotations

import contextlib
import re
import shlex
import uuid

from hutch.actions.screen import render
from hutch.actions.wire import error, observation
from hutch.errors import BusyError, HutchError, NotFoundError
from hutch.results import Json, ShellResult, from_json
from hutch.sandbox import Sandbox

HINT = (
    "You may wait longer to see additional output by sending empty command '', "
    "send other commands to interact with the current process, "
    'send keys ("C-c", "C-z", "C-d") to interrupt/kill the previous command before sending your '
    "new command, or use the timeout parameter in execute_bash for future commands."
)
_CONTINUED = "[Below is the output of the previous command.]\n"
_KEPT_LINES = 11_000  # upstream's terminal: 10,000 of history and 1,000 on the screen
_MAX_OUTPUT = 2 << 20
_MAX_HIDDEN_OUTPUT = 32 << 20  # a git view gets whole files as one line of JSON
_MAX_PARSED = 64 << 10
_CONTROL_KEY = re.compile(r"C-([@-_a-z])")
_QUIET_SECONDS = 60
# In braces, so that `set -x` shows nothing. A background job may print around the marked part.
_ASK_FACTS = (
    r"{ \builtin printf '\36%s\37' "
    r'"${!:--1}" "${USER-}" "${HOSTNAME-}"; '
    r"\builtin printf '\36'; \builtin type -P python ||:; \builtin printf '\37'; "
    r"\builtin printf '\36'; \builtin jobs -rl; \builtin printf '\37'; "
    "STATUS} 2>/dev/null"
)
_FACT = re.compile("\x1e([^\x1e\x1f]*)\x1f")


def split_commands(text: str) -> list[str]:
    """The commands that start on lines of their own. What bashlex cannot parse counts as one."""
    if "\n" not in text or len(text) > _MAX_PARSED:
        return [text]
    import bashlex  # type: ignore[import-untyped]  # slow to import, and few commands need it

    try:
        starts = [node.pos[0] for node in bashlex.parse(text)][1:]
    except Exception:  # it fails in many ways, on valid bash too
        return [text]
    bounds = zip([0, *starts], [*starts, len(text)], strict=True)
    return [text[start:end].rstrip() for start, end in bounds]


def _report(command: str, content: str, **metadata: object) -> Json:
    metadata = {"exit_code": -1, "pid": -1, "prefix": "", "suffix": "", **metadata}
    return observation("run", content, command=command, metadata=metadata, hidden=False)


def _refuse_several(commands: list[str]) -> Json:
    numbered = "\n".join(f"({number}) {text}" for number, text in enumerate(commands, 1))
    return error(
        "ERROR: Cannot execute multiple commands at once.\n"
        "Please run each command separately OR chain them into a single command via && or ;\n"
        f"Provided commands:\n{numbered}"
    )


def _remarks(result: ShellResult) -> str:
    """What hutch knows and the output does not show."""
    oom = "[A process was killed: the sandbox is out of memory.]\n"
    ended = "[The shell exited. A new one has its directory and exported variables.]\n"
    return oom * result.oom + ended * result.shell_restarted


class Shell:
    """One caller at a time. A timeout never kills: the command runs on, and can be typed to."""

    def __init__(self, box: Sandbox, name: str, cwd: str, idle_timeout: float) -> None:
        self._box, self._name, self._idle_timeout = box, name, idle_timeout
        self.cwd = cwd
        self._is_running = False
        self._has_shown_output = False
        self._unshown = ""
        self._last_job = "-1"

    def _listed(self) -> Json:
        return next((shell for shell in self._box.shells() if shell["name"] == self._name), {})

    def adopt(self) -> None:
        """Takes over the state of the sandbox's shell of this name, or else starts it."""
        if listed := self._listed():
            self.cwd, self._is_running = listed["cwd"], listed["state"] == "running"
        else:
            with contextlib.suppress(BusyError):
                self.enter()

    def enter(self) -> bool:
        """Whether a new shell could go to its directory."""
        return self.run_quietly(f"cd -- {shlex.quote(self.cwd)} 2>/dev/null").exit_code == 0

    def is_busy(self) -> bool:
        """Also while the agent has not yet been told how its command ended."""
        return self._is_running or self._listed().get("state") == "running"

    def run_quietly(self, text: str) -> ShellResult:
        """For hutch's own commands. What jobs print meanwhile is kept for the agent."""
        result = self._box.run(text, shell=self._name, timeout=_QUIET_SECONDS)
        self._unshown += _FACT.sub("", result.output)
        self.cwd = result.cwd
        return result

    def run(self, args: Json, timeout: float) -> Json:
        command, is_input = args["command"].strip(), args.get("is_input", False)
        key = _CONTROL_KEY.fullmatch(command)
        if not self._is_running and not command:
            return _report("", "ERROR: No previous running command to retrieve logs from.")
        if not self._is_running and (is_input or key):
            return _report("", "ERROR: No previous running command to interact with.")
        if not is_input and len(commands := split_commands(command)) > 1:
            return _refuse_several(commands)

        waiting = {
            "timeout": timeout or None,
            "idle_timeout": None if args.get("blocking") else self._idle_timeout,
            "max_output": _MAX_HIDDEN_OUTPUT if args.get("hidden") else _MAX_OUTPUT,
        }
        try:
            result = self._send(command, is_input, waiting)
        except BusyError:
            return self._refuse_while_busy(command)
        typed = command if is_input else ""
        if result.state == "done":
            sent = f" CTRL+{key[1].upper()} was sent." if key else ""
            report = self._finish(command, result, typed, sent)
        elif result.expired == "idle_timeout":
            why = f"The command has no new output after {self._idle_timeout:g} seconds."
            report = self._go_on(command, result, typed, f"\n[{why} {HINT}]")
        else:
            why = f"The command timed out after {float(timeout)} seconds."
            report = self._go_on(command, result, typed, f"\n[{why} {HINT}]")
        report["extras"]["hidden"] = args.get("hidden", False)
        return report

    def _ask(self, method: str, **params: object) -> ShellResult:
        reply = self._box.call(method, shell=self._name, until_done=True, **params)
        return from_json(ShellResult, reply)

    def _send(self, command: str, is_input: bool, waiting: Json) -> ShellResult:
        if not command:
            return self._ask("shell.wait", **waiting)
        if not is_input:
            result = self._ask("shell.run", command=command, **waiting)
            self._has_shown_output = False
            return result
        key = _CONTROL_KEY.fullmatch(command)
        text = chr(ord(key[1]) & 0x1F) if key else command + "\r"
        try:
            if text == "\x03":
                return self._ask("shell.interrupt", **waiting)
            return self._ask("shell.input", text=text, **waiting)
        except HutchError as failure:
            if failure.kind != "idle":
                raise
            return self._ask("shell.wait", **waiting)

    def _refuse_while_busy(self, command: str) -> Json:
        suffix = (
            f'\n[Your command "{command}" is NOT executed. The previous command is still running '
            "- You CANNOT send new commands until the previous command is completed. By setting "
            f"`is_input` to `true`, you can interact with the current process: {HINT}]"
        )
        return self._go_on(command, self._ask("shell.wait", timeout=0), "", suffix)

    def _show(self, result: ShellResult, typed: str) -> tuple[str, str]:
        """The text, and the prefix that says what is missing from it."""
        output = result.output
        if cut := result.output_cut_at:
            output = f"{output[:cut]}\n[... {result.dropped_bytes} bytes cut ...]\n{output[cut:]}"
        output, self._unshown = self._unshown + output, ""
        lines, prefix = render(output.rstrip()), _remarks(result)
        if len(lines) > _KEPT_LINES:
            lines = lines[-_KEPT_LINES:]
            prefix += (
                "[Previous command outputs are truncated. "
                f"Showing the last {len(lines)} lines of the output below.]\n"
            )
        return "\n".join(lines).lstrip().removeprefix(typed).strip(), prefix

    def _go_on(self, command: str, result: ShellResult, typed: str, suffix: str) -> Json:
        content, prefix = self._show(result, typed)
        prefix = _CONTINUED * self._has_shown_output + prefix
        self._is_running = self._has_shown_output = True
        return _report(command, content, prefix=prefix, suffix=suffix)

    def _finish(self, command: str, result: ShellResult, typed: str, sent: str) -> Json:
        self._is_running, self.cwd = False, result.cwd
        content, prefix = self._show(result, typed)
        facts = self._facts(result.exit_code)
        new_job = facts.pop("new_job", "")
        return _report(
            command,
            f"{new_job}\n{content}".strip() if "&" in command else content,
            exit_code=result.exit_code,
            working_dir=result.cwd,
            prefix=prefix,
            suffix=f"\n[The command completed with exit code {result.exit_code}.{sent}]",
            **facts,
        )

    def _facts(self, status: int | None) -> Json:
        """What upstream reads from its prompt. The agent's next command still sees its `$?`."""
        restore = rf"(\builtin exit {status}) &&:; " if status else ""
        try:
            answer = self.run_quietly(_ASK_FACTS.replace("STATUS", restore))
            pid, user, host, python, jobs = _FACT.findall(answer.output)
            facts = {"pid": int(pid), "username": user, "hostname": host}
            new_job = self._announce(pid, jobs)
            return facts | {"py_interpreter_path": python.strip(), "new_job": new_job}
        except (HutchError, ValueError):
            # The command has run, and its result matters more than these.
            return {}

    def _announce(self, pid: str, jobs: str) -> str:
        """The line `[1] 42` with which bash at a prompt, but not hutch's, starts a job."""
        is_new, self._last_job = pid != self._last_job, pid
        listed = (job.split() for job in jobs.split("\n["))
        numbers = [words[0].strip("[]+-") for words in listed if pid in words]
        return f"[{numbers[-1]}] {pid}" if is_new and numbers else ""


def run_static(box: Sandbox, args: Json, timeout: float, cwd: str, idle_timeout: float) -> Json:
    """In a shell of its own, so it need not wait for the agent's command."""
    name = f"static-{uuid.uuid4().hex[:12]}"
    shell = Shell(box, name, cwd, idle_timeout)
    try:
        if not shell.enter():
            return error(f"Cannot run the command in {cwd}: there is no such directory.")
        return shell.run(args, timeout)
    finally:
        with contextlib.suppress(NotFoundError):
            box.close_shell(name)
