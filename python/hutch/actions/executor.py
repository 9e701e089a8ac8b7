"""`Executor`: what OpenHands' action server does for one sandbox, done from the host."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import IO

from hutch.actions import editor, files, transfer
from hutch.actions.cells import Kernel
from hutch.actions.mcp import McpServers
from hutch.actions.shell import Shell, run_static
from hutch.actions.variables import Variables
from hutch.actions.wire import error
from hutch.errors import HutchError, InvalidArgumentError, PausedError, StoppedError
from hutch.results import Json
from hutch.sandbox import Sandbox

_TEXT_ARGUMENTS = {
    "run": ("command",),
    "run_ipython": ("code",),
    "read": ("path",),
    "write": ("path", "content"),
    "edit": ("path", "command"),
    "browse": ("url",),
    "browse_interactive": ("browser_actions",),
}
_DEFAULT_TIMEOUT = 120


def _check(action: Json) -> None:
    kind, args = action.get("action"), action.get("args")
    if not isinstance(kind, str) or kind not in _TEXT_ARGUMENTS:
        raise InvalidArgumentError(f"Action {kind} is not supported in the current runtime.")
    for name in _TEXT_ARGUMENTS[kind]:
        if not isinstance(args, dict) or not isinstance(args.get(name), str):
            raise InvalidArgumentError(f"The action {kind} needs the text argument {name}.")


class Executor:
    """Acts as the sandbox's own user. Any thread may use it. Make a new one after a restart.

    Commands start in `workspace`. `idle_timeout` is the soft timeout, in seconds.
    """

    def __init__(
        self, box: Sandbox, workspace: str, *, browser: bool = True, idle_timeout: float = 10
    ) -> None:
        self.box, self.workspace = box, workspace
        self.mcp = McpServers(box)
        self._has_browser, self._idle_timeout = browser, idle_timeout
        self._variables = Variables(box)
        self._kernel = Kernel(box)
        self._shell_lock = threading.Lock()
        self._shell = Shell(box, "main", workspace, idle_timeout)
        self._shell.adopt()

    def execute(self, action: Json) -> Json:
        """The observation for an action, both in wire form. Nothing is ever tried twice.

        Any failure is an `error` observation, but for StoppedError and PausedError.
        """
        try:
            _check(action)
            return self._dispatch(action)
        except (StoppedError, PausedError):
            raise
        except HutchError as failure:
            return error(str(failure))

    def _dispatch(self, action: Json) -> Json:
        kind, args, cwd = action["action"], action["args"], self._shell.cwd
        timeout = action.get("timeout", _DEFAULT_TIMEOUT)
        if kind == "run":
            return self._run(args, timeout)
        if kind == "run_ipython":
            return self._kernel.run(args, timeout, cwd, self._variables.values)
        if kind == "read" and args.get("impl_source") == editor.SOURCE:
            return editor.view(self.box, args, self.workspace, timeout)
        if kind == "read":
            return files.read(self.box, args, cwd)
        if kind == "write":
            return files.write(self.box, args, cwd)
        if kind == "edit":
            return editor.edit(self.box, args, self.workspace, timeout)
        if not self._has_browser:
            return error("Browser functionality is not supported or disabled.")
        from hutch.actions.browse import browse

        return browse(self.box, action, workspace=self.workspace, user=None)

    def _run(self, args: Json, timeout: float) -> Json:
        if args.get("is_static"):
            cwd = self._in_workspace(args.get("cwd"))
            return run_static(self.box, args, timeout, cwd, self._idle_timeout)
        with self._shell_lock:
            self._variables.send(self._shell)
            return self._shell.run(args, timeout)

    def _in_workspace(self, path: str | None) -> str:
        return files.resolve(path or ".", self.workspace)

    def add_env(self, variables: Mapping[str, str]) -> None:
        """For the shells and the kernel, and in ~/.bashrc. The values are not expanded."""
        with self._shell_lock:
            self._variables.add(variables)

    def list_files(self, path: str | None = None) -> list[str]:
        """One level: folders, with a "/", and then files. A missing folder is empty."""
        return transfer.list_files(self.box, self._in_workspace(path))

    def upload(self, source: str, folder: str) -> None:
        """Copies a file or folder of the host into a folder, which is made if need be."""
        transfer.upload(self.box, [source], self._in_workspace(folder))

    def upload_zip(self, archive: str | IO[bytes], folder: str) -> None:
        """Unpacks a zip into a folder, which is made if need be."""
        transfer.upload_zip(self.box, archive, self._in_workspace(folder))

    def download_zip(self, folder: str, archive: IO[bytes]) -> None:
        """Writes a zip of a folder's content. A plain file gives an empty one."""
        transfer.download_zip(self.box, self._in_workspace(folder), archive)
