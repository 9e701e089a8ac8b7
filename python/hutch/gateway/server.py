"""The listening socket, and uvicorn on it."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import stat
from typing import cast

import uvicorn
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from hutch.errors import HutchError, InvalidArgumentError

_MAX_HEAD = 64 << 10
_SECONDS_FOR_HEAD = 20
_KEEP_ALIVE_SECONDS = 75
_MAX_FILES = 65536


class Caller:
    """A request's scope["caller"]. ASGI's own way to see a hang-up costs each request a task."""

    def __init__(self) -> None:
        self.has_left = False
        self.waiting: set[asyncio.Task[object]] = set()

    def leave(self) -> None:
        self.has_left = True
        for task in self.waiting:
            task.cancel()


class _BoundedProtocol(HttpToolsProtocol):
    """uvicorn would take a request's head of any size at any pace, before its key is known."""

    _outside_body = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._caller = Caller()
        self._set_deadline()

    def _set_deadline(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(
            _SECONDS_FOR_HEAD, self.transport.close
        )

    def _clear_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)
        self._caller.leave()

    def data_received(self, data: bytes) -> None:
        if len(data) > _MAX_HEAD and self._is_between_requests():
            self.data_received(data[:_MAX_HEAD])
            data = data[_MAX_HEAD:]
        if self.transport.is_closing():
            return
        self._outside_body += len(data)
        super().data_received(data)
        if self._outside_body >= _MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"A request's head is at most {_MAX_HEAD} bytes.")
        elif self._outside_body and self._is_between_requests():
            self._set_deadline()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def on_headers_complete(self) -> None:
        self._outside_body = 0
        self._clear_deadline()
        cast(Scope, self.scope)["caller"] = self._caller
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._outside_body = 0
        super().on_body(body)


def _listen_at_path(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) != 0:
            os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    # The key decides, as it does on loopback: a container's user is seldom the gateway's.
    os.chmod(path, 0o666)
    listener.listen(socket.SOMAXCONN)
    return listener


def listen(address: str, has_tls: bool) -> tuple[socket.socket, str]:
    """Also returns the URL."""
    try:
        if address.startswith(("unix:", "/")):
            path = os.path.abspath(address.removeprefix("unix:").replace("//", "/"))
            return _listen_at_path(path), f"unix://{path}"
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or int(port) >= 1 << 16:
            raise InvalidArgumentError("write --listen as PORT, ADDRESS:PORT or unix:PATH")
        host = host or "127.0.0.1"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(
            (host.strip("[]"), int(port)), family=family, backlog=socket.SOMAXCONN
        )
    except OSError as error:
        raise HutchError(
            f"cannot listen on {address}: {error.strerror or error}; choose another --listen"
        ) from None
    return listener, f"{'https' if has_tls else 'http'}://{host}:{listener.getsockname()[1]}"


def serve(
    app: ASGIApp, listener: socket.socket, max_message: int, cert: str | None, key: str | None
) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_FILES)), hard))
    # uvicorn raises the signal again when it is done, and Python would then wait for each thread.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    config = uvicorn.Config(
        app,
        http=_BoundedProtocol,
        ws="websockets-sansio",
        ws_max_size=max_message,
        ws_per_message_deflate=False,
        log_config=None,
        log_level="warning",
        # Links are secrets.
        access_log=False,
        server_header=False,
        backlog=socket.SOMAXCONN,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
        ssl_certfile=cert,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        raise HutchError(f"cannot use --tls-cert and --tls-key: {error}") from None
    uvicorn.Server(config).run([listener])
