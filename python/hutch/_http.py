"""Requests to a gateway. One that may have been carried out is never sent again."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import os
import select
import socket
import ssl
import time
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import urlsplit

from hutch._backend import Exchange
from hutch._cancel import cancellable
from hutch._program import to_json
from hutch.errors import (
    BusyError,
    HutchError,
    InvalidArgumentError,
    PermissionDeniedError,
    StoppedError,
    error_of,
)
from hutch.results import Json

Feed = bytes | IO[bytes] | None
_MAX_IDLE_CONNECTIONS = 4
# Well within the time after which a gateway closes one, lest that cross a request.
_IDLE_SECONDS = 30
_SECONDS_TO_CONNECT = 30
_RATE_PAUSES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8)
_CHUNK = 1 << 20
_CLASSES = {
    "unauthorized": PermissionDeniedError,
    "rate_limited": BusyError,
    "too_many": BusyError,
    "host_full": BusyError,
}
_tls = functools.cache(ssl.create_default_context)


def _error(document: Json) -> HutchError:
    kind, message = document["error"]["kind"], document["error"]["message"]
    return _CLASSES[kind](message, kind) if kind in _CLASSES else error_of(kind, message)


def _keep_probing(connection: socket.socket) -> None:
    """A command may be silent for hours: this keeps a NAT open, and notices a lost machine."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 6)):
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _shut(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _body(params: Json | None, feed: Feed) -> tuple[bytes | Iterator[bytes], int]:
    line = b"" if params is None else to_json(params)
    if feed is None:
        return line, len(line)
    if isinstance(feed, bytes):
        return iter([line + b"\n", feed]), len(line) + 1 + len(feed)

    def chunks() -> Iterator[bytes]:
        yield line + b"\n"
        feed.seek(0)
        yield from iter(lambda: feed.read(_CHUNK), b"")

    return chunks(), len(line) + 1 + feed.seek(0, os.SEEK_END)


class Connection(http.client.HTTPConnection):
    """Sends a request's head and its JSON in one write, so that the gateway wakes only once."""

    _held: list[bytes] | None = None

    def send(self, data: Any) -> None:
        if self._held is None:
            super().send(data)
        else:
            self._held.append(data)

    def endheaders(self, message_body: Any = None, *, encode_chunked: bool = False) -> None:
        self._held = [] if isinstance(message_body, bytes) else None
        super().endheaders(message_body, encode_chunked=encode_chunked)
        held, self._held = self._held, None
        if held:
            self.send(b"".join(held))


class _TlsConnection(Connection, http.client.HTTPSConnection):
    pass


class Client:
    """Each request has a connection to itself. It uses no proxy, and follows no redirect."""

    def __init__(self, url: str, key: str) -> None:
        self.url, self.key = url, key
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self._pid = os.getpid()
        try:
            self._parts = urlsplit(url)
            self._port = self._parts.port
        except ValueError as error:
            raise InvalidArgumentError(f"'{url}' is not a URL: {error}") from None
        is_unix = self._parts.scheme == "unix"
        if not (is_unix or (self._parts.scheme in ("http", "https") and self._parts.hostname)):
            raise InvalidArgumentError(f"write '{url}' like http://HOST:8790 or unix:///PATH")
        self._prefix = "/v1" if is_unix else self._parts.path.rstrip("/") + "/v1"

    def another(self) -> Client:
        return Client(self.url, self.key)

    def disconnect(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop()[0].close()

    def __del__(self) -> None:
        self.disconnect()

    def _take_idle(self) -> http.client.HTTPConnection | None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.disconnect()
        with contextlib.suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                closing = select.poll()
                closing.register(connection.sock, select.POLLIN)
                if time.monotonic() - since < _IDLE_SECONDS and not closing.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self) -> http.client.HTTPConnection:
        host, patience = self._parts.hostname or "localhost", _SECONDS_TO_CONNECT
        connection = (
            _TlsConnection(host, self._port, timeout=patience, context=_tls())
            if self._parts.scheme == "https"
            else Connection(host, self._port, timeout=patience)
        )
        try:
            if self._parts.scheme == "unix":
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.connect(self._parts.path)
            else:
                connection.connect()
                _keep_probing(connection.sock)
        except OSError as error:
            connection.close()
            raise StoppedError(
                f"cannot reach the gateway at {self.url}: {error.strerror or error}"
            ) from None
        return connection

    def exchange(
        self,
        verb: str,
        path: str,
        params: Json | None = None,
        feed: Feed = None,
        timeout: float | None = None,
    ) -> Exchange:
        """Closing the generator, or cancelling, hangs up; the gateway then kills the command."""
        for pause in _RATE_PAUSES:
            try:
                return (yield from self._attempt(verb, path, params, feed, timeout))
            except BusyError as error:
                if error.kind != "rate_limited":
                    raise
            time.sleep(pause)
        return (yield from self._attempt(verb, path, params, feed, timeout))

    def _attempt(
        self, verb: str, path: str, params: Json | None, feed: Feed, timeout: float | None
    ) -> Exchange:
        body, size = _body(params, feed)
        headers = {
            "Authorization": f"Bearer {self.key}",
            "Content-Type": "application/json" if feed is None else "application/octet-stream",
            "Content-Length": str(size),
        }
        connection = self._take_idle() or self._connect()
        wire = connection.sock
        wire.settimeout(timeout)

        def ask() -> http.client.HTTPResponse:
            # A gateway that refuses a body hangs up, but has said why.
            with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                connection.request(verb, self._prefix + path, body, headers)
            return connection.getresponse()

        hang_up = functools.partial(_shut, wire)
        try:
            with cancellable(ask, hang_up) as response:
                if response.getheader("Content-Type") == "application/x-ndjson":
                    while "data" in (last := json.loads(cancellable(response.readline, hang_up))):
                        yield last["data"]
                    response.read()
                else:
                    last = self._document(response, cancellable(response.read, hang_up))
        except BaseException as error:
            if not isinstance(error, HutchError):
                hang_up()
            connection.close()
            is_lost = isinstance(error, OSError | http.client.HTTPException | json.JSONDecodeError)
            if is_lost and not isinstance(error, HutchError):
                raise StoppedError(
                    f"the gateway at {self.url} hung up before it answered"
                ) from None
            raise
        if connection.sock and len(self._idle) < _MAX_IDLE_CONNECTIONS:
            self._idle.append((connection, time.monotonic()))
        else:
            connection.close()
        if "error" in last:
            raise _error(last)
        result: Json = last["result"]
        return result

    def _document(self, response: http.client.HTTPResponse, text: bytes) -> Json:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            document: Json = json.loads(text)
            if response.status == 200:
                return {"result": document}
            if "kind" in document["error"]:
                return document
        # A proxy in front of the gateway has spoken, or it is no gateway.
        failure = StoppedError if response.status in (502, 503, 504) else HutchError
        raise failure(f"{self.url} answered {response.status} {response.reason}: {text[:200]!r}")
