"""What `Sandbox` needs of the way to a sandbox, be that a unix socket or a gateway."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Protocol

from hutch.results import Json

if TYPE_CHECKING:
    from hutch.sandbox import Sandbox

# Yields the params of each notification, and returns the result.
Exchange = Generator[Json, None, Json]


class Backend(Protocol):
    """One sandbox. Many threads may use it at once."""

    name: str
    level: str

    def exchange(self, method: str, params: Json, feed: bytes | None = None) -> Exchange:
        """One request of the protocol, which is never sent twice. `feed` is its one passed pipe.

        Closing the generator early, or cancelling, kills an `exec` and a `shell.run` whose
        `on_timeout` is "kill".
        """

    def tool(self, box: Sandbox, name: str, request: Json) -> Json: ...

    def inspect(self) -> Json:
        """Also of a stopped sandbox."""

    def resume(self) -> None: ...

    def fork(self, params: Json, stay: bool) -> Sequence[Backend]: ...

    def upload(self, source: str, destination: str, user: str | None) -> None: ...

    def download(self, source: str, destination: str) -> None: ...

    def remove(self) -> None: ...

    def disconnect(self) -> None: ...


class Host(Protocol):
    """A place where sandboxes are."""

    def start(
        self, options: Json, command: Sequence[str], service: bool, stay: bool, notices: list[str]
    ) -> Backend: ...

    def attach(self, name: str) -> Backend: ...

    def sandboxes(self) -> list[Json]: ...


def open_host(url: str | None, api_key: str | None) -> Host:
    if url is None:
        from hutch._local import LocalHost

        return LocalHost()
    from hutch.remote import RemoteHost

    return RemoteHost(url, api_key)


def finish(exchange: Exchange) -> Json:
    """The result alone."""
    try:
        while True:
            next(exchange)
    except StopIteration as end:
        result: Json = end.value
        return result
