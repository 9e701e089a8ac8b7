"""A worker's loop, and what its tool's module may use. Runs inside, as the user."""

import contextlib
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
from typing import Any

from . import _python_facts

Json = dict[str, Any]

READY = b"."
_MAX_REPLY = 32 << 20
_PIPE_HOLDS = 1 << 20  # at most
_CA_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class Refusal(Exception):
    """Fails a request, and keeps the worker."""

    def __init__(self, message: str, kind: str = "invalid_params") -> None:
        super().__init__(message)
        self.kind = kind


class Crash(Exception):
    """Ends the worker, with a message in place of a traceback."""


class Spent(Crash):
    """Raised before acting, by a worker whose child has died. A new worker gets the request."""


class _Needs(BaseException):
    """Carries the answer that asks the host for a part."""


def describe_end(status: int) -> str:
    """Of a returncode."""
    if status >= 0:
        return f"it exited with status {status}"
    return f"it was killed by signal {-status} ({signal.strsignal(-status)})"


def trusting_environment() -> dict[str, str]:
    """This process's, for a child on hutch's own Python, whose OpenSSL knows other paths."""
    found = [path for path in _CA_BUNDLES if os.path.exists(path)]
    return ({"SSL_CERT_FILE": found[0]} if found else {}) | dict(os.environ)


class Output:
    """Reads a pipe in the background, and keeps the first and the last of `limit` bytes."""

    def __init__(self, pipe: int, limit: int) -> None:
        self._pipe, self._half = pipe, limit // 2
        self._kept, self._dropped = bytearray(), 0
        self._lock = threading.Lock()
        os.set_blocking(pipe, False)
        threading.Thread(target=self._follow, daemon=True).start()

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe, _PIPE_HOLDS)
        except BlockingIOError:
            return True
        self._kept += data
        return bool(data)

    def _cut(self) -> None:
        excess = max(0, len(self._kept) - 2 * self._half)
        del self._kept[self._half : self._half + excess]
        self._dropped += excess

    def _follow(self) -> None:
        is_open = True
        while is_open:
            select.select([self._pipe], [], [])
            with self._lock:
                is_open = self._read()
                if len(self._kept) > 4 * self._half:
                    self._cut()

    def take(self) -> str:
        """All that was written since the last time, up to this moment."""
        with self._lock:
            self._read()
            self._cut()
            if self._dropped:
                self._kept[self._half : self._half] = b"\n[%d bytes cut]\n" % self._dropped
            kept, self._kept, self._dropped = self._kept, bytearray(), 0
        return kept.decode(errors="replace")


class Call:
    """One request's."""

    def __init__(self, connection: socket.socket, provided: dict[str, str]) -> None:
        self._connection, self._provided = connection, provided
        self.is_last = False
        """Set it to end the worker after the reply."""

    def is_abandoned(self) -> bool:
        """Whether the caller has gone."""
        return bool(select.select([self._connection], [], [], 0)[0])

    def restart_clock(self) -> None:
        """Keeps a slow start from counting as lateness."""
        with contextlib.suppress(OSError):
            self._connection.send(b" ")

    def need(self, name: str, python: Json | None = None) -> str:
        """The path of one of the tool's ON_DEMAND parts, by default for the worker's own Python.

        This may end `handle`, which is then called anew: so ask before acting.
        """
        if name not in self._provided:
            raise _Needs({"needs": name} | (python or _python_facts.facts()))
        return self._provided[name]


def _encode(answer: Json) -> bytes:
    line = json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n"
    if len(line) < _MAX_REPLY - 4096:
        return line
    return _encode(
        {"refusal": "the request ran, but its reply is over 32 MiB", "kind": "too_large"}
    )


def _answer(worker: Any, request: Json, call: Call) -> Json:
    try:
        return {"reply": worker.handle(request, call)}
    except Refusal as refusal:
        return {"refusal": str(refusal), "kind": refusal.kind}
    except Spent:
        call.is_last = True
        return {"spent": True}
    except _Needs as needs:
        return dict(needs.args[0])


def _read_message(connection: socket.socket) -> Json | None:
    try:
        connection.send(READY)
        with connection.makefile("rb") as lines:
            line = lines.readline()
    except OSError:
        return None
    return dict(json.loads(line)) if line.endswith(b"\n") else None


def serve(order: Json, listener: socket.socket, ready: int) -> None:
    settings = order["settings"] | {"folder": os.getcwd()}
    os.chdir(order["cwd"])
    os.environ.update(order["env"])
    sys.path += order["paths"]
    worker = importlib.import_module(f"{__package__}.{order['tool']}").Worker(settings)
    os.write(ready, READY)
    while True:
        connection = listener.accept()[0]
        if message := _read_message(connection):
            call = Call(connection, message["provided"])
            line = _encode(_answer(worker, message["request"], call))
            if call.is_last:
                listener.close()
            with contextlib.suppress(OSError):
                connection.sendall(line)
            if call.is_last:
                return
        connection.close()
