"""One connection to a sandbox's socket, which carries one request at a time."""

import contextlib
import json
import os
import socket
from collections.abc import Sequence

from hutch._backend import Exchange
from hutch._cancel import cancellable
from hutch._pipes import pipe_from
from hutch._program import to_json
from hutch.errors import PermissionDeniedError, StoppedError, TooLargeError, error_of
from hutch.results import Json

_MAX_LINE = 64 << 20
_SIGKILL = 9
_SECONDS_TO_DIE = 10


class UndeliveredError(StoppedError):
    """The sandbox did not get the request."""


def way_to_kill(method: str, params: Json, request: int) -> Json | None:
    if method == "exec" and not params.get("background"):
        return {"method": "exec.signal", "params": {"request": request, "signal": _SIGKILL}}
    if method.startswith("shell.") and params.get("on_timeout") == "kill":
        return {"method": "shell.kill", "params": {"request": request}}
    return None


class Connection:
    def __init__(self, name: str, path: str) -> None:
        self._name = name
        self._last_id = 0
        self._killer: Json | None = None
        self.is_reusable = True
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.settimeout(None)
            # A socket's address holds only 107 bytes.
            folder = os.open(os.path.dirname(path), os.O_PATH)
            try:
                self._socket.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
            finally:
                os.close(folder)
        except OSError as error:
            self._socket.close()
            if isinstance(error, FileNotFoundError | ConnectionError):
                raise StoppedError(f"the sandbox {name} has stopped, or was removed") from None
            if isinstance(error, PermissionError):
                raise PermissionDeniedError(f"the sandbox {name} is another user's") from None
            raise
        self._lines = self._socket.makefile("rb")

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def send(self, method: str, params: Json, feed: bytes | None, fds: Sequence[int] = ()) -> None:
        self._last_id += 1
        if feed is not None or fds:
            params = {**params, "fds": len(fds) + (feed is not None)}
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        line = to_json(request) + b"\n"
        if len(line) > _MAX_LINE:
            raise TooLargeError("a request holds at most 64 MiB; write the data to a file")
        self._killer = way_to_kill(method, params, self._last_id)
        own = [] if feed is None else [pipe_from(feed)]
        try:
            sent = socket.send_fds(self._socket, [line], [*own, *fds]) if own or fds else 0
            if sent < len(line):
                self._socket.sendall(line[sent:], socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise UndeliveredError(f"the sandbox {self._name} has stopped") from None
        finally:
            for pipe in own:
                os.close(pipe)

    def receive(self) -> Exchange:
        try:
            while "method" in (message := cancellable(self._read, self._abandon)):
                yield message["params"]
        except BaseException:
            self._abandon()
            self._await_reply()
            raise
        if error := message.get("error"):
            raise error_of(error["data"]["kind"], error["message"])
        result: Json = message["result"]
        return result

    def _read(self) -> Json:
        try:
            line = self._lines.readline()
        except ConnectionError:
            line = b""
        if not line.endswith(b"\n"):
            raise StoppedError(f"the sandbox {self._name} ended before it answered")
        message: Json = json.loads(line)
        return message

    def _abandon(self) -> None:
        """Makes the reply come soon, or never."""
        if not self.is_reusable:
            return
        self.is_reusable = False
        with contextlib.suppress(OSError):
            if self._killer:
                self._socket.sendall(to_json({"jsonrpc": "2.0", **self._killer}) + b"\n")
            else:
                self._socket.shutdown(socket.SHUT_RDWR)

    def _await_reply(self) -> None:
        """So that the caller's next command finds the shell free."""
        with contextlib.suppress(OSError, ValueError, StoppedError):
            self._socket.settimeout(_SECONDS_TO_DIE)
            while "method" in self._read():
                pass
