"""What a sandbox's methods return. The members are the protocol's, which docs/ describes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, AnyStr, Generic, Literal, TypeVar

from hutch.errors import CommandError

Json = dict[str, Any]
_Result = TypeVar("_Result")
_QUOTED_CHARACTERS = 2000


def from_json(kind: type[_Result], members: Json) -> _Result:
    """Leaves out the members that a later hutch may add."""
    known = vars(kind)["__dataclass_fields__"]
    return kind(**{name: value for name, value in members.items() if name in known})


def _check(state: str, exit_code: int | None, output: str | bytes) -> None:
    if exit_code == 0:
        return
    tail = output[-_QUOTED_CHARACTERS:]
    text = tail.decode(errors="replace") if isinstance(tail, bytes) else tail
    what = f"exited with {exit_code}" if state == "done" else f"is in the state {state}"
    raise CommandError(f"the command {what}: {text.strip()}".removesuffix(": "))


@dataclass(frozen=True)
class ShellResult:
    """How a shell's command stands. `output` has both streams, since the last result."""

    state: Literal["done", "running", "waiting_input", "timed_out"]
    exit_code: int | None
    output: str
    cwd: str
    expired: Literal["timeout", "idle_timeout"] | None = None
    dropped_bytes: int = 0
    output_cut_at: int | None = None
    oom: bool = False
    shell_restarted: bool = False

    def check(self) -> ShellResult:
        """Raises CommandError unless the command has ended with 0."""
        _check(self.state, self.exit_code, self.output)
        return self


@dataclass(frozen=True)
class ExecResult(Generic[AnyStr]):
    """How a process ended."""

    state: Literal["done", "timed_out"]
    exit_code: int
    stdout: AnyStr
    stderr: AnyStr
    dropped_bytes: int = 0
    stdout_cut_at: int | None = None
    stderr_cut_at: int | None = None
    oom: bool = False

    def check(self) -> ExecResult[AnyStr]:
        """Raises CommandError unless the process ended with 0."""
        _check(self.state, self.exit_code, self.stderr or self.stdout)
        return self


@dataclass(frozen=True)
class Chunk:
    """A piece of a process's output."""

    stream: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True)
class CellResult:
    """What a Python cell gave: all that it printed and its value, its PNGs, and any traceback."""

    text: str
    images: list[bytes] = field(default_factory=list)
    error: str | None = None
    timed_out: bool = False


@dataclass(frozen=True)
class FileInfo:
    """A file inside. `mode` is octal text, and `target` a link's."""

    path: str
    type: Literal["file", "directory", "symlink", "fifo", "socket", "device"]
    size: int
    mode: str
    uid: int
    gid: int
    mtime: float
    target: str | None = None


@dataclass(frozen=True)
class Listing:
    """A folder's content. `skipped` counts what could not be read."""

    entries: list[FileInfo]
    truncated: bool = False
    skipped: int = 0


@dataclass(frozen=True)
class Match:
    """A line that a search found."""

    path: str
    line: int
    text: str


@dataclass(frozen=True)
class SearchResult:
    """`truncated` says that the search ended early."""

    matches: list[Match]
    truncated: bool = False
    timed_out: bool = False
    skipped: int = 0


@dataclass(frozen=True)
class Change:
    """A difference from the image."""

    path: str
    change: Literal["added", "changed", "deleted"]
    type: str


@dataclass(frozen=True)
class Port:
    """A port of the sandbox's host that leads to `port` inside."""

    host_address: str
    host_port: int
    port: int
    open: bool = True

    @property
    def url(self) -> str:
        """For a web server behind it, as seen from that host."""
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host_address, self.host_address)
        host = f"[{address}]" if ":" in address else address
        return f"http://{host}:{self.host_port}"


@dataclass(frozen=True)
class Stats:
    """What the sandbox uses, in bytes and seconds."""

    memory: int
    cpu_seconds: float
    pids: int
    uptime_seconds: float
    memory_peak: int | None = None
    oom_kills: int = 0
    limits: Json = field(default_factory=dict)
    network: Json = field(default_factory=dict)
