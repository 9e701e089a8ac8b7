"""Lists the system calls of hutch's processes, and makes a chosen one fail or be the last.

strace can inject a fault too, but it counts calls in each process apart and injects into all of
them, so the supervisor's third openat would always hide init's.
"""

import contextlib
import ctypes
import functools
import os
import platform
import random
import re
import signal
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from soak_family import LIBC, Family, kill_descendant, status_of

CONT, SYSCALL, GETEVENTMSG, GETREGSET, SETREGSET = 7, 24, 0x4201, 0x4204, 0x4205
SEIZE, LISTEN, GET_SYSCALL_INFO = 0x4206, 0x4208, 0x420E
EVENT_BIRTHS, EVENT_EXEC, EVENT_STOP = (1, 2, 3), 4, 128
# Mark the stops at calls; follow fork, vfork, clone and exec; kill all if the tracer dies.
OPTIONS = 0x1F | 0x100000
AT_CALL, AT_ENTRY = signal.SIGTRAP | 0x80, 1
# Each is a set of registers, and an offset in it.
NUMBER_REGISTER, RESULT_REGISTER = {
    "x86_64": ((1, 120), (1, 80)),
    "aarch64": ((0x404, 0), (1, 0)),
}[platform.machine()]
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGSYS)
TAKES_FD = re.compile(
    "p?(read|write)(64)?|lseek|f(cntl|stat|lock|sync|ch.*)|ioctl|getdents64|(send|recv).*|splice"
)
TAKES_PATH = re.compile("access|chdir|execve|mkdir|open|readlink|rename|l?stat(fs)?|unlink")
TAKES_FOLDER_AND_PATH = re.compile("(?!symlink).*at2?|statx|open_tree")
KILL = 0  # in place of an errno
Item = TypeVar("Item")


@dataclass(frozen=True)
class Call:
    """Names the same call in each run of the same story."""

    step: str
    process: str  # the step that started its line, then each one's rank among its siblings
    name: str
    subject: str
    rank: int  # among the calls that are alike in all of the above
    program: str = field(compare=False)

    def __str__(self) -> str:
        return (
            f"{self.step}: {self.program} ({self.process}) {self.name}({self.subject}) #{self.rank}"
        )


def unlike_first(calls: list[tuple[Call, Item]], chance: random.Random) -> list[Item]:
    """In random order, but so that a run that is cut short has tried the most kinds of call."""
    seen: Counter[object] = Counter()
    turns = []
    for call, item in chance.sample(calls, len(calls)):
        seen[kind := (call.step, call.program, call.name, call.subject, min(call.rank, 8))] += 1
        turns.append((seen[kind], item))
    return [item for _, item in sorted(turns, key=lambda turn: turn[0])]


@dataclass
class Tracee:
    name: str
    program: str = ""
    children: int = 0
    owed_errno: int = 0
    is_loading: bool = False  # its calls are the dynamic loader's, until it has a thread


def ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> None:
    """A tracee can be killed at any time, which is ProcessLookupError."""
    if LIBC.ptrace(request, pid, ctypes.c_void_p(address), ctypes.c_void_p(data)) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace request {request:#x} failed")


def ask(request: int, pid: int, layout: str) -> tuple[int, ...]:
    answer = ctypes.create_string_buffer(struct.calcsize(layout))
    ptrace(request, pid, len(answer), ctypes.addressof(answer))
    return struct.unpack(layout, answer.raw)


def set_register(pid: int, register: tuple[int, int], value: int) -> None:
    kind, offset = register
    registers = ctypes.create_string_buffer(512)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), len(registers))
    ptrace(GETREGSET, pid, kind, ctypes.addressof(vector))
    struct.pack_into("q", registers, offset, value)
    ptrace(SETREGSET, pid, kind, ctypes.addressof(vector))


@functools.cache
def call_name(number: int) -> str:
    resolve = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_num_arch
    resolve.restype = ctypes.c_char_p
    return str((resolve(0, number) or b"call-%d" % number).decode())


def subject_of(pid: int, name: str, first: int, second: int) -> str:
    """The file that a call is about, less what differs from run to run."""
    text = ""
    with contextlib.suppress(OSError, OverflowError):
        if TAKES_FD.fullmatch(name):
            text = os.readlink(f"/proc/{pid}/fd/{first}")
        elif TAKES_PATH.fullmatch(name) or TAKES_FOLDER_AND_PATH.fullmatch(name):
            with open(f"/proc/{pid}/mem", "rb", 0) as memory:
                start = os.pread(
                    memory.fileno(), 256, first if TAKES_PATH.fullmatch(name) else second
                )
            text = start.partition(b"\0")[0].decode(errors="replace")
    text = re.sub(r"[0-9a-f]{8,}|\d+", "N", "/".join(text.split("/")[-2:]))
    if name in ("fcntl", "ioctl"):
        return f"{text}, {second & 0xFFFF:#x}"
    return str(first) if name == "prctl" else text


class Tracer(Family):
    def __init__(self) -> None:
        super().__init__()
        self.tracees: dict[int, Tracee] = {}
        self.unnamed: set[int] = set()  # stopped at birth, before their parents told of them
        self.on_exec: Callable[[int, str], None] = lambda pid, program: None
        # hutch-net takes a connection. With a target, this is told only if that is in hutch-net.
        self.on_accept: Callable[[int], None] = lambda pid: None
        self.aim(None)

    def aim(self, target: Call | None, errno: int = KILL) -> None:
        """With no target, every call is listed in `calls`."""
        self.target, self.errno = target, errno
        self.current_step = ""  # calls count only during a step
        self.has_struck = False
        self.calls: list[Call] = []
        self.ranks: Counter[tuple[str, str, str, str]] = Counter()
        self.statuses: dict[int, int] = {}
        self.crashes: list[str] = []

    def follower(self, name: str) -> Callable[[int], None]:
        def follow(pid: int) -> None:
            ptrace(SEIZE, pid, 0, OPTIONS)
            self.tracees[pid] = Tracee(name)

        return follow

    def resume(self, pid: int, delivered: int = 0) -> None:
        tracee = self.tracees[pid]
        goes_on = not self.has_struck or tracee.program == "hutch-net"
        is_wanted = not self.target or (tracee.name == self.target.process and goes_on)
        is_watched = tracee.owed_errno or (is_wanted and tracee.program.startswith("hutch"))
        with contextlib.suppress(ProcessLookupError):
            ptrace(SYSCALL if is_watched else CONT, pid, 0, delivered)

    def at_call(self, pid: int, tracee: Tracee) -> None:
        phase, number, *arguments = ask(GET_SYSCALL_INFO, pid, "B23x3Q")
        if tracee.owed_errno:
            set_register(pid, RESULT_REGISTER, -tracee.owed_errno)
            tracee.owed_errno = 0
        name = call_name(number) if phase == AT_ENTRY else ""
        tracee.is_loading &= name != "set_tid_address"
        if not name or tracee.is_loading or not self.current_step:
            return
        if name == "accept4" and tracee.program == "hutch-net":
            self.on_accept(pid)
        if self.target and name != self.target.name:
            return
        key = (self.current_step, tracee.name, name, subject_of(pid, name, *arguments))
        self.ranks[key] += 1
        call = Call(*key, self.ranks[key], tracee.program)
        if not self.target:
            self.calls.append(call)
        elif call == self.target:
            self.has_struck = True
            if self.errno == KILL:
                kill_descendant(int(status_of(pid)["Tgid"]))
            else:
                set_register(pid, NUMBER_REGISTER, -1)
                tracee.owed_errno = self.errno

    def at_birth(self, pid: int, parent: Tracee) -> None:
        [child] = ask(GETEVENTMSG, pid, "Q")
        parent.children += 1
        is_thread = os.path.exists(f"/proc/{pid}/task/{child}")
        program = parent.program if is_thread else f"{parent.program}'s child"
        self.tracees[child] = Tracee(f"{parent.name}.{parent.children}", program)
        if child in self.unnamed:
            self.unnamed.remove(child)
            self.resume(child)

    def at_exec(self, pid: int, tracee: Tracee) -> None:
        path = os.readlink(f"/proc/{pid}/exe")
        tracee.program = os.path.basename(path) or "hutch-init"  # which is a mount of its own
        tracee.is_loading = True
        self.on_exec(pid, tracee.program)

    def at_end(self, pid: int, status: int) -> None:
        self.unnamed.discard(pid)
        if tracee := self.tracees.pop(pid, None):
            self.statuses[pid] = os.waitstatus_to_exitcode(status)
            if -self.statuses[pid] in CRASHES and tracee.program.startswith("hutch"):
                self.crashes.append(f"{tracee.program} of signal {-self.statuses[pid]}")
        # The one that ended may be the parent that would have named these.
        while self.unnamed:
            self.tracees[orphan := self.unnamed.pop()] = Tracee("orphan")
            self.resume(orphan)

    def notice(self, pid: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            self.at_end(pid, status)
            return
        if not (tracee := self.tracees.get(pid)):
            self.unnamed.add(pid)
            return
        event, stop = status >> 16, os.WSTOPSIG(status)
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            if event == EVENT_STOP and stop != signal.SIGTRAP:
                ptrace(LISTEN, pid)  # paused by a signal, it stays so until SIGCONT
                return
            if stop == AT_CALL:
                self.at_call(pid, tracee)
            elif event in EVENT_BIRTHS:
                self.at_birth(pid, tracee)
            elif event == EVENT_EXEC:
                self.at_exec(pid, tracee)
        self.resume(pid, 0 if event or stop == AT_CALL else stop)
