"""Sandboxes on a gateway, for `Sandbox(url=…)`. It needs no package, and no hutch program."""

from __future__ import annotations

import atexit
import binascii
import contextlib
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from hutch import _copy_stream
from hutch._backend import Exchange, finish
from hutch._http import Client, Feed
from hutch._program import log_notice
from hutch.errors import HutchError, InvalidArgumentError, NotFoundError, StoppedError
from hutch.results import Json

if TYPE_CHECKING:
    from hutch.sandbox import Sandbox

_LISTS = ("volume", "tmpfs", "ulimit", "allow_host", "publish")
_RETRY_SECONDS = 1.0
_SECONDS_TO_RENEW = 10.0


class _Lease:
    """Ties sandboxes to this process: a thread renews it for as long as it has any."""

    def __init__(self, client: Client) -> None:
        self.id = secrets.token_hex(16)
        self._client = client
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._is_renewed = False
        atexit.register(self._end)

    def add(self, name: str) -> None:
        with self._lock:
            self._names.add(name)
            if not self._is_renewed:
                threading.Thread(target=self._renew, name="hutch-lease", daemon=True).start()
                self._is_renewed = True

    def discard(self, name: str) -> None:
        self._names.discard(name)

    def _ask(self, verb: str) -> Json:
        return finish(self._client.exchange(verb, f"/leases/{self.id}", timeout=_SECONDS_TO_RENEW))

    def _renew(self) -> None:
        while True:
            with self._lock:
                self._is_renewed = bool(self._names)
                if not self._is_renewed:
                    return
            try:
                pause = min(self._ask("PUT")["seconds"] or 60, 60) / 4
            except HutchError:
                # A gateway that comes back gives every lease its whole time.
                pause = _RETRY_SECONDS
            time.sleep(pause)

    def _end(self) -> None:
        if self._names and self._pid == os.getpid():
            with contextlib.suppress(HutchError):
                self._ask("DELETE")


_leases: dict[tuple[int, str, str], _Lease] = {}


def _lease_of(client: Client) -> _Lease:
    holder = (os.getpid(), client.url, client.key)
    return _leases.get(holder) or _leases.setdefault(holder, _Lease(client.another()))


def _variables(env: Mapping[str, str | None] | Sequence[str] | str) -> Json:
    """A name alone passes on this process's variable, never the gateway's."""
    if not isinstance(env, Mapping):
        pairs = [str(text).partition("=") for text in ([env] if isinstance(env, str) else env)]
        env = {name: value if equals else None for name, equals, value in pairs}
    values = {name: os.environ.get(name) if value is None else value for name, value in env.items()}
    return {name: value for name, value in values.items() if value is not None}


def _normal(options: Json) -> Json:
    if "env_file" in options:
        raise InvalidArgumentError("a gateway reads no env_file; pass the variables as env")
    single = [name for name in _LISTS if isinstance(options.get(name), str | int)]
    options = options | {name: [options[name]] for name in single}
    return options | {"env": _variables(options["env"])} if "env" in options else options


class RemoteBackend:
    def __init__(self, client: Client, name: str, level: str, lease: _Lease | None = None) -> None:
        self._client, self.name, self.level, self._lease = client, name, level, lease
        self._path = f"/sandboxes/{quote(name, safe='')}"
        if lease:
            lease.add(name)

    def _ask(self, verb: str, path: str = "") -> Json:
        try:
            return finish(self._client.exchange(verb, self._path + path))
        except HutchError as error:
            raise NotFoundError(str(error)) if error.kind == "unknown_sandbox" else error from None

    def _post(self, path: str, params: Json, feed: Feed = None) -> Exchange:
        try:
            return (yield from self._client.exchange("POST", f"{self._path}/{path}", params, feed))
        except HutchError as error:
            raise StoppedError(str(error)) if error.kind == "unknown_sandbox" else error from None

    def exchange(self, method: str, params: Json, feed: bytes | None = None) -> Exchange:
        if method == "inspect":
            return self.inspect()
        if feed is not None:
            # The gateway makes the pipe, and describes it.
            params = {name: params[name] for name in params.keys() - {"pipes", "length"}}
        return (yield from self._post(quote(method, safe=""), params, feed))

    def tool(self, box: Sandbox, name: str, request: Json) -> Json:
        return finish(self._post(f"tools/{quote(name, safe='')}", request))

    def inspect(self) -> Json:
        return self._ask("GET")

    def resume(self) -> None:
        self._ask("POST", "/resume")

    def fork(self, params: Json, stay: bool) -> list[RemoteBackend]:
        lease = None if stay else _lease_of(self._client)
        result = finish(self._post("fork", params | {"lease": lease and lease.id}))
        return [
            RemoteBackend(self._client.another(), child["name"], self.level, lease)
            for child in result["children"]
        ]

    def upload(self, source: str, destination: str, user: str | None) -> None:
        params = {"path": destination, "name": _copy_stream.name_of(source), "user": user}
        with tempfile.TemporaryFile() as stream:
            _copy_stream.pack(source, stream)
            finish(self._post("file.unpack", params, stream))

    def download(self, source: str, destination: str) -> None:
        def chunks() -> Generator[bytes, None, None]:
            with contextlib.closing(self._post("file.pack", {"path": source})) as pieces:
                for piece in pieces:
                    yield binascii.a2b_base64(piece["bytes"])

        with contextlib.closing(chunks()) as stream:
            _copy_stream.unpack(stream, destination, _copy_stream.name_of(source))

    def remove(self) -> None:
        with contextlib.suppress(NotFoundError):
            self._ask("DELETE")
        if self._lease:
            self._lease.discard(self.name)
        self.disconnect()

    def disconnect(self) -> None:
        self._client.disconnect()


class RemoteHost:
    """`url` is http://…, https://… or unix:///PATH. The key is by default $HUTCH_API_KEY."""

    def __init__(self, url: str, api_key: str | None) -> None:
        key = (api_key or os.environ.get("HUTCH_API_KEY", "")).strip()
        if not key or not (key.isascii() and key.isprintable()):
            raise InvalidArgumentError(
                "a gateway needs its key; give api_key, or set HUTCH_API_KEY"
            )
        self._client = Client(url, key)

    def start(
        self, options: Json, command: Sequence[str], service: bool, stay: bool, notices: list[str]
    ) -> RemoteBackend:
        lease = None if stay else _lease_of(self._client)
        request: Json = {"options": _normal(options), "command": list(command), "service": service}
        request["lease"] = lease and lease.id
        facts = finish(self._client.exchange("POST", "/sandboxes", request))
        for notice in facts["notices"]:
            notices.append(notice)
            log_notice(f"hutch: {notice}")
        return RemoteBackend(self._client, facts["name"], facts["level"], lease)

    def attach(self, name: str) -> RemoteBackend:
        backend = RemoteBackend(self._client, name, "")
        backend.level = backend.inspect()["level"]
        return backend

    def sandboxes(self) -> list[Json]:
        return list(finish(self._client.exchange("GET", "/sandboxes"))["sandboxes"])
