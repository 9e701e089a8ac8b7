"""Gives variables to the agent's shells, present and future. Runs on the host.

They travel in files, because the event log keeps the text of every command.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from hutch.actions.shell import Shell
from hutch.errors import InvalidArgumentError, NotFoundError
from hutch.sandbox import Sandbox

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_NEEDS_ESCAPE = re.compile(r"[\x01-\x1f'\\]")
_MAX_BASHRC = 16 << 20


def _export(name: str, value: str) -> bytes:
    """One line, whatever the value."""
    if not _NAME.fullmatch(name) or "\0" in value:
        raise InvalidArgumentError(
            f"cannot set the variable {name!r}: use letters, digits and _, and no NUL in a value"
        )
    quoted = _NEEDS_ESCAPE.sub(lambda match: f"\\x{ord(match[0]):02x}", value)
    return f"export {name}=$'{quoted}'\n".encode(errors="surrogateescape")


class Variables:
    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self.values: dict[str, str] = {}
        self._unsent: dict[str, bytes] = {}
        self._home = ""

    def add(self, values: Mapping[str, str]) -> None:
        """Saves them in ~/.bashrc, for each new shell."""
        exports = {name: _export(name, value) for name, value in values.items()}
        if not exports:
            return
        self._home = self._home or self._box.exec(["sh", "-c", 'printf %s "$HOME"']).check().stdout
        bashrc = f"{self._home}/.bashrc"
        try:
            lines = self._box.read_bytes(bashrc, max_size=_MAX_BASHRC).splitlines()
        except NotFoundError:
            lines = []
        outdated = tuple(f"export {name}=$'".encode() for name in exports)
        kept = [line + b"\n" for line in lines if not line.startswith(outdated)]
        self._box.write(bashrc, b"".join([*kept, *exports.values()]))
        self.values.update(values)
        self._unsent.update(exports)

    def send(self, shell: Shell) -> None:
        """Brings a shell up to date. One that has a command gets them before its next."""
        if not self._unsent or shell.is_busy():
            return
        path = f"{self._home}/.hutch-variables"
        self._box.write(path, b"".join(self._unsent.values()), mode=0o600)
        shell.run_quietly(f"{{ \\builtin . {shlex.quote(path)} ||:; }} 2>/dev/null")
        self._box.remove_file(path)
        self._unsent.clear()
