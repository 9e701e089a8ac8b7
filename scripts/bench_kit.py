"""What the benchmark's parts share: timing by turns, the report, and a sandbox to talk to."""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

MIB = 1 << 20
CALLERS = {"single": "one id", "range": "subordinate range", "root": "root"}
# A sandbox leaves the kernel some clean-up, which must not count against the next.
SETTLE_SECONDS = 0.02
# It may return its own seconds, to leave out what it does before or after.
Act = Callable[[], float | None]


class Times(list[float]):
    """Seconds."""

    @property
    def median(self) -> float:
        return statistics.median(self)

    @property
    def p99(self) -> float:
        return sorted(self)[len(self) * 99 // 100]

    def __str__(self) -> str:
        scale, unit, form = (1e6, "us", ".0f") if self.median < 1e-3 else (1e3, "ms", ".2f")
        return f"{self.median * scale:{form}} {unit}, p99 {self.p99 * scale:{form}}"


def interleave(
    acts: Mapping[str, Act], rounds: int, batch: int = 1, pause: float = SETTLE_SECONDS
) -> dict[str, Times]:
    """The acts take turns, a batch at a time, and every other round runs backwards."""
    times = {name: Times() for name in acts}
    for turn in range(rounds):
        for name in list(acts)[:: -1 if turn % 2 else 1]:
            time.sleep(pause)
            for _ in range(batch):
                before = time.perf_counter()
                own = acts[name]()
                times[name].append(own or time.perf_counter() - before)
    return times


def spawner(argv: list[str]) -> Act:
    environment = dict(os.environ)
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]

    def spawn() -> None:
        if os.waitpid(os.posix_spawnp(argv[0], argv, environment, file_actions=no_input), 0)[1]:
            sys.exit(f"bench: {' '.join(argv)} failed")

    return spawn


def report(
    what: str,
    figures: str,
    value: float,
    goal: float | None,
    unit: str = "x",
    at_least: bool = False,
) -> None:
    verdict = ""
    if goal is not None:
        is_met = value >= goal if at_least else value <= goal
        verdict = f"goal {'at least ' * at_least}{goal:g}{unit}: {'met' if is_met else 'MISSED'}"
    print(f"{what:<38} {figures:<52} {value:5.2f}{unit:<4}  {verdict}".rstrip(), flush=True)


def encode(method: str, **params: object) -> bytes:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return json.dumps(request).encode() + b"\n"


class Sandbox:
    """A sandbox that is started as the Python client starts one, and a connection to it."""

    def __init__(self, hutch: str, *options: str) -> None:
        start = [hutch, "start", "--json", f"--owner={os.getpid()}", *options]
        self.info = json.loads(subprocess.check_output(start))
        self.name: str = self.info["name"]
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(self.info["socket"])
        self.lines = self.socket.makefile("rb")

    def run(self, command: str) -> Any:
        self.socket.sendall(encode("shell.run", command=command))
        return json.loads(self.lines.readline())["result"]

    def disconnect(self) -> None:
        self.lines.close()
        self.socket.close()

    def processes(self) -> list[Path]:
        """The supervisor and init, in /proc."""
        supervisor = self.info["supervisor_pid"]
        init = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()[0]
        return [Path(f"/proc/{pid}") for pid in (supervisor, init)]

    def pss(self) -> int:
        """Bytes that those two hold, with shared pages divided among their users."""
        return sum(field(path / "smaps_rollup", "Pss") * 1024 for path in self.processes())


def field(path: Path, name: str) -> int:
    """A number from one of the kernel's files of "Name: value" lines."""
    return int(f"\n{path.read_text()}".split(f"\n{name}:")[1].split()[0])


@contextlib.contextmanager
def started(hutch: str, *options: str) -> Iterator[Sandbox]:
    sandbox = Sandbox(hutch, *options)
    try:
        yield sandbox
    finally:
        sandbox.disconnect()
        subprocess.run([hutch, "rm", "-f", sandbox.name], check=True)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the store's filesystem, and in the store, since a caller may own nothing else there."""
    folder = Path(os.environ["HUTCH_HOME"], f"bench-{os.getpid()}")
    folder.mkdir()
    try:
        yield folder
    finally:
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)
