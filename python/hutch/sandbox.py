"""`Sandbox`: its life, ports, branches and tools. Commands and files are in its base classes."""

from __future__ import annotations

import binascii
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hutch._backend import Backend, open_host
from hutch._commands import Commands
from hutch._files import Files
from hutch._handle import given
from hutch.errors import InvalidArgumentError
from hutch.options import Options
from hutch.results import CellResult, Json, Port, Stats, from_json
from hutch.stream import Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


def list_sandboxes(*, url: str | None = None, api_key: str | None = None) -> list[Json]:
    """Every sandbox, as `hutch ls --json` has it."""
    return open_host(url, api_key).sandboxes()


class Sandbox(Commands, Files):
    """A running sandbox. Any thread may use it.

    It is removed by close(), or when this process ends, unless it is told to `stay`. The options
    are those of `hutch start`. `command` runs in the background; with `service`, the image's does.
    With `url`, the sandbox is on that gateway.
    """

    notices: list[str]
    """What hutch said at the start, such as a limit that it can hold only loosely."""

    def __init__(
        self,
        image: str | None = None,
        *,
        command: Sequence[str] = (),
        service: bool = False,
        stay: bool = False,
        url: str | None = None,
        api_key: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        if isinstance(command, str):
            raise InvalidArgumentError("command is a list, such as ['sh', '-c', 'make serve']")
        notices: list[str] = []
        host = open_host(url, api_key)
        self._take(host.start(given(image=image, **options), command, service, stay, notices), stay)
        self.notices = notices

    def _take(self, backend: Backend, stay: bool) -> None:
        self._backend = backend
        self._owner = None if stay else os.getpid()
        self.notices = []

    @staticmethod
    def _around(backend: Backend, stay: bool) -> Sandbox:
        box = Sandbox.__new__(Sandbox)
        box._take(backend, stay)
        return box

    @staticmethod
    def attach(name: str, *, url: str | None = None, api_key: str | None = None) -> Sandbox:
        """A sandbox that exists, in any state. close() leaves it as it is."""
        return Sandbox._around(open_host(url, api_key).attach(name), stay=True)

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def level(self) -> str:
        """Its isolation: "full" or "confined"."""
        return self._backend.level

    def __repr__(self) -> str:
        return f"<hutch.Sandbox {self.name}>"

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes a sandbox that was started here and not told to stay. Otherwise only lets go."""
        if self._owner == os.getpid():
            self.remove()
        self._backend.disconnect()

    def remove(self) -> None:
        """Kills the sandbox and deletes its files, whoever started it."""
        self._backend.remove()
        # Its name is free for another now.
        self._owner = None

    def pause(self) -> None:
        """Freezes every process."""
        self.call("pause")

    def stop(self, timeout: float | None = None) -> None:
        """Ends every process and keeps the files. `timeout` is from SIGTERM to SIGKILL."""
        if self.inspect()["state"] != "stopped":
            self.call("stop", timeout=timeout)

    def resume(self) -> None:
        """Wakes a paused or stopped sandbox."""
        self._backend.resume()

    def inspect(self) -> Json:
        """Its `state`, its `options`, what is `enforced`, and the rest of `hutch inspect`."""
        return self._backend.inspect()

    def stats(self) -> Stats:
        """What it uses now."""
        return from_json(Stats, self.call("stats"))

    def events(self, tail: int | None = None) -> list[Json]:
        """The event log, or its last `tail` events."""
        return list(self.call("logs", tail=tail)["events"])

    def follow_events(self, tail: int | None = None) -> Stream[Json, None]:
        """Like events(), and then each new one until the sandbox stops."""
        exchange = self._backend.exchange("logs", given(tail=tail, follow=True))
        return Stream(exchange, lambda params: dict(params["event"]), lambda _: None)

    def ports(self) -> list[Port]:
        """Those that are published."""
        return [from_json(Port, port) for port in self.call("port")["ports"]]

    def publish(self, port: int, *, host_port: int = 0, host_address: str = "127.0.0.1") -> Port:
        """Leads a port of the host, by default a free one on loopback, to `port` inside."""
        address = f"[{host_address}]" if ":" in host_address else host_address
        return from_json(Port, self.call("port", add=[f"{address}:{host_port}:{port}"])["added"][0])

    def unpublish(self, host_port: int) -> None:
        """Closes a port of the host."""
        self.call("port", remove=[str(host_port)])

    def snapshot(self, image: str) -> str:
        """Makes an image of the files as they are now, and returns its name."""
        return str(self.call("snapshot", image=image)["image"])

    def restore(self, image: str) -> None:
        """Ends every process, drops the changes, and starts again on that image."""
        self.call("restore", image=image)

    def fork(
        self, name: str | None = None, *, share_volumes: bool = False, stay: bool = False
    ) -> Sandbox:
        """A copy with the same files and shell state, but none of the processes."""
        return self.fork_many(1, name, share_volumes=share_volumes, stay=stay)[0]

    def fork_many(
        self,
        count: int,
        name: str | None = None,
        *,
        share_volumes: bool = False,
        stay: bool = False,
    ) -> list[Sandbox]:
        """Several copies of one moment, which share the cost of copying."""
        params = given(count=count, name=name, share_volumes=share_volumes)
        return [Sandbox._around(child, stay) for child in self._backend.fork(params, stay)]

    def tool(self, name: str, /, **request: object) -> Json:
        """Asks a tool inside, which is installed and started on first use: see docs/tools.md."""
        return self._backend.tool(self, name, given(**request))

    def run_python(self, code: str, *, timeout: float | None = None) -> CellResult:
        """Runs a cell in an IPython kernel that keeps its state. A timeout interrupts it."""
        reply = self.tool("python", code=code, timeout=timeout)
        images = [binascii.a2b_base64(image) for image in reply["images"]]
        return from_json(CellResult, reply | {"images": images})
