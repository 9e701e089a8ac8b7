"""The soak's descendants: starts them, reaps them, and tells a hang from a busy machine."""

import contextlib
import ctypes
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_CHILD_SUBREAPER = 36
WAIT_FOR_THREADS_TOO = 0x40000000
IGNORED_HERE = (signal.SIGALRM, signal.SIGINT, signal.SIGPIPE, signal.SIGQUIT, signal.SIGXFSZ)
# Time in which a descendant waits for a CPU or the disk counts towards neither.
IDLE_SECONDS, BUSY_SECONDS = 12, 60


class Fault(Exception):
    """hutch broke a promise."""


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise Fault(complaint)


@dataclass
class Outcome:
    status: int  # negative for a signal
    output: bytes
    errors: str

    def __str__(self) -> str:
        return f"status {self.status}, output {self.output[:200]!r}, errors {self.errors[:400]!r}"


def read_proc(pid: int, name: str) -> str:
    """Empty once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def threads_of(pid: int) -> list[int]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    return []


def descendants(pid: int) -> list[int]:
    lists = [read_proc(pid, f"task/{thread}/children") for thread in threads_of(pid)]
    children = [int(word) for word in " ".join(lists).split()]
    return children + [later for child in children for later in descendants(child)]


def status_of(pid: int) -> dict[str, str]:
    lines = (line.partition(":") for line in read_proc(pid, "status").splitlines())
    return {name: value.strip() for name, _, value in lines}


def kill_descendant(pid: int) -> None:
    """The pidfd is opened first, so the process that is checked is the one that is killed."""
    with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
        pidfd = os.pidfd_open(pid)
        stack.callback(os.close, pidfd)
        if pid in descendants(os.getpid()):
            signal.pidfd_send_signal(pidfd, signal.SIGKILL)


def describe(pids: Sequence[int]) -> str:
    names = (f"{read_proc(pid, 'comm').strip()} in {read_proc(pid, 'wchan')}" for pid in pids)
    return ", ".join(sorted(set(names)))


@contextlib.contextmanager
def patience() -> Iterator[None]:
    """Raises a Fault in the body once all descendants have long been asleep, or one spins."""
    idle = 0
    first_ticks: dict[int, int] = {}

    def look(*_: object) -> None:
        nonlocal idle
        pids = descendants(os.getpid())
        threads = [thread for pid in pids for thread in threads_of(pid)]
        rows = {thread: read_proc(thread, "stat").rpartition(")")[2].split() for thread in threads}
        idle += not any(row and row[0] in "RDt" for row in rows.values())
        expect(idle < IDLE_SECONDS, f"a hang: {describe(pids)}")
        for thread, row in rows.items():
            ticks = int(row[11]) + int(row[12]) if row else 0
            seconds = (ticks - first_ticks.setdefault(thread, ticks)) / os.sysconf("SC_CLK_TCK")
            expect(seconds < BUSY_SECONDS, f"a busy loop: {describe([thread])}")
        signal.alarm(1)

    signal.signal(signal.SIGALRM, look)
    signal.alarm(1)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.alarm(0)


def content_of(fd: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size, 0)


class Family:
    """As a subreaper, this process keeps every daemon and orphan among its descendants."""

    def __init__(self) -> None:
        if LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
            raise OSError(ctypes.get_errno(), "cannot become a subreaper")
        self.residents: set[int] = set()  # started by the soak to stay

    def notice(self, pid: int, status: int) -> None:
        """Is told of all that waitpid reports."""

    def step(self, options: int = 0) -> tuple[int, int]:
        pid, status = os.waitpid(-1, WAIT_FOR_THREADS_TOO | options)
        if pid:
            self.notice(pid, status)
        return pid, status

    def spawn(
        self,
        uid: int,
        argv: Sequence[str],
        env: dict[str, str],
        fds: Sequence[int],
        before_exec: Callable[[int], None] | None = None,
    ) -> int:
        # A fork of Python would cost more than most of what is run.
        command = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *argv]
        gate, opener = os.pipe()
        if before_exec:
            command, fds = ["sh", "-c", 'read _ <&3; exec "$@" 3<&-', "sh", *command], [*fds, gate]
        moves = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds)]
        pid = os.posix_spawnp(
            command[0], command, env, file_actions=moves, setsid=True, setsigdef=IGNORED_HERE
        )
        if before_exec:
            before_exec(pid)
        os.close(gate)
        os.close(opener)
        return pid

    def wait(self, pid: int) -> int:
        with patience():
            while True:
                reported, status = self.step()
                if reported == pid and not os.WIFSTOPPED(status):
                    return os.waitstatus_to_exitcode(status)

    def run(
        self,
        uid: int,
        argv: Sequence[str],
        env: dict[str, str],
        given: bytes = b"",
        before_exec: Callable[[int], None] | None = None,
    ) -> Outcome:
        fds = [os.memfd_create(name) for name in ("input", "output", "errors")]
        try:
            os.pwrite(fds[0], given, 0)
            status = self.wait(self.spawn(uid, argv, env, fds, before_exec))
            return Outcome(status, content_of(fds[1]), content_of(fds[2]).decode(errors="replace"))
        finally:
            for fd in fds:
                os.close(fd)

    def visitors(self) -> list[int]:
        return [pid for pid in descendants(os.getpid()) if pid not in self.residents]

    def await_empty(self) -> None:
        with patience():
            while self.visitors():
                self.step()

    def kill_visitors(self) -> None:
        with patience():
            while pids := self.visitors():
                for pid in pids:
                    kill_descendant(pid)
                self.step()
