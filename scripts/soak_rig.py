"""What each part of the soak works on: a store, an image and cgroups of its own, so that whatever
is left over is known to be its own; and the tally of what it did."""

import argparse
import contextlib
import io
import json
import os
import random
import re
import shutil
import socket
import subprocess
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from callers import install_build, playable_callers
from soak_family import Fault, Outcome, expect, patience
from soak_tracer import Tracer

IMAGE = "soak"
PROGRAMS = ("bash", "sh", "cat", "head", "ls", "mkdir", "rm", "seq", "sleep", "sort", "tr", "wc")
CONTROLLERS = {"", "memory", "pids", "cpu", "cpuacct", "freezer"}
# hutch makes these in a store when it first needs them, and keeps them.
FURNITURE = ("skeleton-1", "turns", "networks-1", "spent", "cache")
# For bash: waits for the proxy, if there is one, so that all of its start lies within the run.
ASK_PROXY = (
    r"(at=${http_proxy#*//}; [[ $at ]] &&"
    r" { printf '?\r\n\r\n' >&3; read <&3; } 3<>/dev/tcp/${at/://}) 2>/dev/null"
)


class Tally:
    """What a part did, within its limits of count and time."""

    def __init__(self, part: str, count: int, options: argparse.Namespace) -> None:
        self.part = part
        self.count: int = options.count or count
        self.seed: int = options.seed
        self.only: re.Pattern[str] = options.only
        self.stories: list[str] = options.story
        self.random = random.Random(self.seed)
        self.deadline: float = time.monotonic() + options.minutes * 60
        self.cpu_before = sum(os.times()[:4])
        self.done: Counter[str] = Counter()
        self.faults = 0
        self.is_whole = False

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def fault(self, where: object, what: object) -> None:
        self.faults += 1
        print(f"{self.part}: FAULT at {where}: {what}", flush=True)

    def report(self) -> None:
        cpu = sum(os.times()[:4]) - self.cpu_before
        ending = "done" if self.is_whole else "CUT SHORT"
        print(f"{self.part}: {ending}; {self.faults} faults; seed {self.seed}; {cpu:.0f} s of CPU")
        for what, count in sorted(self.done.items()):
            print(f"{count:>14,} {what}", flush=True)


def tarball(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def small_root() -> bytes:
    """A few of this machine's programs, with their libraries."""
    programs = [f"{shutil.which(name, path='/bin:/usr/bin')}" for name in PROGRAMS]
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", *programs], text=True))
    return tarball({path: Path(path).read_bytes() for path in [*programs, *libraries]})


def cgroups_of(pid: int) -> dict[str, Path]:
    """The folders of a process's cgroups, by controller; v2 has the empty name."""
    top = Path("/sys/fs/cgroup")
    unified = top if (top / "cgroup.procs").exists() else top / "unified"
    lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    return {
        names: (top / names if names else unified) / path.lstrip("/")
        for _, names, path in lines
        if CONTROLLERS & set(names.split(","))
    }


def remove_cgroups(top: Path) -> None:
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)


@contextlib.contextmanager
def own_cgroups() -> Iterator[list[Path]]:
    """Moves this process one level down. hutch makes its cgroups beneath its caller's."""
    with contextlib.ExitStack() as stack:
        made = []
        for parent in cgroups_of(os.getpid()).values():
            if os.access(parent / "cgroup.procs", os.W_OK):
                made.append(Path(tempfile.mkdtemp(prefix="soak-", dir=parent)))
                stack.callback(remove_cgroups, made[-1])
                made[-1].chmod(0o755)
                (made[-1] / "cgroup.procs").write_text("0")
                stack.callback((parent / "cgroup.procs").write_text, "0")
        yield made


def remount(point: Path | str, access: str) -> None:
    subprocess.run(["mount", "-o", f"remount,bind,{access}", point], check=True)


@contextlib.contextmanager
def host_read_only(but: list[Path]) -> Iterator[None]:
    """In this process's own mount namespace. A harmed hutch that runs as root may do anything."""
    with contextlib.ExitStack() as stack:
        for folder in but:
            subprocess.run(["mount", "--bind", folder, folder], check=True)
            stack.callback(subprocess.check_call, ["umount", "--lazy", str(folder)])
        for point in ("/", "/dev"):
            remount(point, "ro")
            stack.callback(remount, point, "rw")
        yield


class Connection:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.lines = self.socket.makefile("rb")

    def close(self) -> None:
        self.lines.close()
        self.socket.close()

    def send(self, request: int, method: str, params: dict[str, Any]) -> None:
        message = {"jsonrpc": "2.0", "id": request, "method": method, "params": params}
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> Any:
        line = self.lines.readline()
        expect(line, "the supervisor closed the connection")
        message = json.loads(line)
        expect("error" not in message, f"{message.get('error')}")
        return message

    def call(self, method: str, **params: Any) -> Any:
        with patience():
            self.send(0, method, params)
            return self.receive()["result"]


class Caller:
    """One kind of caller, with a store that holds the image and nothing else."""

    def __init__(self, rig: "Rig", kind: str, uid: int) -> None:
        self.rig, self.kind, self.uid = rig, kind, uid
        self.folder = rig.shared / kind
        self.folder.mkdir()
        os.chown(self.folder, uid, uid)
        self.store = self.folder / "store"
        self.env = {name: text for name, text in os.environ.items() if name.endswith("SAN_OPTIONS")}
        self.env |= {"PATH": "/usr/bin:/bin", "HUTCH_HOME": str(self.store), "HUTCH_NO_PULL": "1"}
        self.must("image", "import", rig.root_tarball, IMAGE)
        self.at_rest = self.traces()

    def hutch(self, *words: object, given: bytes = b"", traced_as: str = "") -> Outcome:
        follower = self.rig.family.follower(traced_as) if traced_as else None
        argv = [str(word) for word in (self.rig.program, *words)]
        return self.rig.family.run(self.uid, argv, self.env, given, follower)

    def must(self, *words: object, traced_as: str = "") -> bytes:
        outcome = self.hutch(*words, traced_as=traced_as)
        expect(outcome.status == 0, f"hutch {' '.join(map(str, words))}: {outcome}")
        return outcome.output

    def json(self, *words: object) -> Any:
        return json.loads(self.must(*words, "--json"))

    def file(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        for owned in (path, path.parent):
            os.chown(owned, self.uid, self.uid)
        return path

    def traces(self) -> set[str]:
        """All that hutch can leave behind but processes, which hold the rest."""
        paths = [*self.store.glob("*"), *self.store.glob("*/*")]
        paths = [path for path in paths if "skeleton-1" not in (path.name, path.parent.name)]
        paths += [path for top in self.rig.cgroups for path in top.glob("hutch-*")]
        mounts = Path("/proc/self/mountinfo").read_text().splitlines()
        return {*(str(path) for path in paths if path.name not in FURNITURE), *mounts}

    def expect_nothing_left(self) -> None:
        """Once the processes are gone, the next command, whichever it is, clears the rest."""
        self.rig.family.await_empty()
        swept = self.hutch("ls")
        now = self.traces()
        expect(swept.status == 0 and not swept.errors, f"hutch ls: {swept}")
        expect(now <= self.at_rest, f"left over: {sorted(now - self.at_rest)}")
        expect(now == self.at_rest, f"lost: {sorted(self.at_rest - now)}")

    def reset(self) -> None:
        """After a fault, so that it is not counted again in each later round."""
        for top in self.rig.cgroups:
            for state in top.glob("hutch-*/commands/freezer.state"):
                state.write_text("THAWED")
        self.rig.family.kill_visitors()
        for top in self.rig.cgroups:
            for left in top.glob("hutch-*"):
                remove_cgroups(left)
        shutil.rmtree(self.store)
        self.must("image", "import", self.rig.root_tarball, IMAGE)
        self.at_rest = self.traces()

    @contextlib.contextmanager
    def round(self, tally: Tally, where: object) -> Iterator[None]:
        """A piece of work that must raise no Fault, and leave nothing."""
        try:
            yield
            self.expect_nothing_left()
        except Fault as fault:
            tally.fault(f"{self.kind}, {where}", fault)
            self.rig.family.current_step = ""
            self.reset()

    @contextlib.contextmanager
    def started(self, *options: str) -> Iterator[tuple[Any, Connection]]:
        described = self.json("start", *options)
        with contextlib.closing(Connection(described["socket"])) as connection:
            yield described, connection
        self.must("rm", "-f", described["name"])


class Rig:
    def __init__(
        self, stack: contextlib.ExitStack, build: Path, kinds: list[str], writable: list[Path]
    ) -> None:
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hutch-soak-")))
        self.scratch.chmod(0o755)
        self.shared = self.scratch / "shared"  # holds hutch and the stores, to be a volume
        self.program = install_build(build, self.shared)
        self.root_tarball = self.scratch / "root.tar"
        self.root_tarball.write_bytes(small_root())
        uids = playable_callers(self.scratch)
        stack.enter_context(host_read_only([self.scratch, *writable]))
        self.cgroups = stack.enter_context(own_cgroups())
        os.chdir("/")
        self.family = Tracer()
        stack.callback(self.family.kill_visitors)
        stack.callback(self.family.residents.clear)
        self.callers = [Caller(self, kind, uids[kind]) for kind in kinds]


def level_options(level: str) -> list[str]:
    return ["--level", level, "--image", IMAGE if level == "full" else "host"]
