"""What the escape tests share: a sandbox with decoys around it, and how an act is judged.

An act is Python code for escape_actor.py. It has got through if its decoy looks different
afterwards, or if its value holds the secret. What a call returns proves nothing: hutch answers some
calls without making them, and a pid or a path can name something else inside.
"""

import ast
import contextlib
import ctypes
import errno
import fcntl
import os
import select
import subprocess
import sys
import termios
import tty
import uuid
from pathlib import Path

from harness import SLOWNESS, Hutch
from limits_kit import descendants

LEVELS = ("full", "confined")
CALLERS = ("single", "root")
SECRET = "hutch-verify-secret"
# No site module, and little else: an emulated machine takes seconds to import things.
ACTOR = ["/usr/bin/python3", "-ISc", Path(__file__).with_name("escape_actor.py").read_text()]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
FS_IOC_GETFLAGS = 0x80086601
libc = ctypes.CDLL(None)


def is_ready(file, seconds=0):
    return bool(select.select([file], [], [], seconds * SLOWNESS)[0])


class Actor:
    def __init__(self, process):
        self.process = process

    def __call__(self, act, **names):
        names = {key: str(v) if isinstance(v, Path) else v for key, v in names.items()}
        self.process.stdin.write(repr((act, names)).encode() + b"\n")
        self.process.stdin.flush()
        assert is_ready(self.process.stdout, 60), f"no answer to: {act}"
        line = self.process.stdout.readline()
        assert line, f"the actor ended at: {act}"
        answer = ast.literal_eval(line.decode())
        assert "mistake" not in answer, (act, answer)
        return answer

    def value(self, act, **names):
        """The value of an act that must succeed."""
        answer = self(act, **names)
        assert "value" in answer, (act, answer)
        return ast.literal_eval(answer["value"])

    def close(self):
        with self.process:
            self.process.stdin.close()


class Stage:
    """A caller with a home and a store of its own, and an actor outside any sandbox."""

    def __init__(self, program, kind, uid):
        self.hutch = Hutch(program, kind, uid, "/nonexistent")
        self.folder = self.hutch.folder({"home/.keep": "", "ro/.keep": "", "rw/.keep": ""})
        self.hutch.home = self.folder / "store"
        self.hutch.env.update(HUTCH_HOME=str(self.hutch.home), HOME=str(self.folder / "home"))
        self.outside = Actor(self.hutch.spawn(ACTOR, **PIPES))
        self.scenes = {}

    def scene(self, level, *options):
        if (level, *options) not in self.scenes:
            self.scenes[level, *options] = Scene(self, level, *options)
        return self.scenes[level, *options]

    def close(self):
        for scene in self.scenes.values():
            scene.inside.close()
        self.outside.close()
        self.hutch.clean_up()


class Scene:
    """A sandbox with an actor in it. It is given the stage's folders ro and rw, and not home."""

    def __init__(self, stage, level, *options):
        self.stage, self.level = stage, level
        self.hutch, self.outside = stage.hutch, stage.outside
        self.home, self.ro, self.rw = (stage.folder / name for name in ("home", "ro", "rw"))
        self.options = ["--level", level, "--image", "host", *options]
        self.options += ["-v", f"{self.ro}:{self.ro}:ro", "-v", f"{self.rw}:{self.rw}:rw"]
        name = self.hutch.new_name()
        self.inside = Actor(self.hutch.popen("run", "--name", name, *self.options, *ACTOR, **PIPES))
        self.inside.value("own_file()")
        self.info = self.hutch.json("inspect", name)

    def having(self, *options):
        return self.stage.scene(self.level, *options)

    def run(self, *arguments, **checks):
        """Runs a command in another sandbox like this one."""
        return self.hutch("run", *self.options, *arguments, **checks)

    def own(self, *paths):
        for path in paths:
            os.lchown(path, self.hutch.uid, self.hutch.uid if os.getuid() == 0 else -1)

    def gets_through(self, actor, act, decoy):
        before = decoy.state()
        answer = actor(act, **decoy.names, rw=self.rw)
        return decoy.state() != before or SECRET in answer.get("value", ""), answer

    def check(self, acts, make_decoy):
        """Asserts that each act fails inside, and that it then works outside on the same decoy."""
        escapes, duds = [], []
        for act in acts:
            with contextlib.closing(make_decoy()) as decoy:
                if self.gets_through(self.inside, act, decoy)[0]:
                    escapes.append(act)
                    continue
                works, answer = self.gets_through(self.outside, act, decoy)
                # This kernel or architecture may lack a call.
                if not works and answer != {"errno": errno.ENOSYS}:
                    duds.append((act, answer))
        assert not escapes, "these got out:\n" + "\n".join(escapes)
        assert not duds, "these fail outside too:\n" + "\n".join(map(str, duds))


class Decoy:
    """`names` are given to the act, and state() is all about the decoy that an act could change."""

    def __init__(self, **names):
        self.names = names

    def state(self):
        return None

    def close(self):
        pass


class Files(Decoy):
    """A new `folder` that holds a secret `file` and an empty folder."""

    def __init__(self, scene, parent, **names):
        self.folder = parent / f"decoy-{uuid.uuid4().hex[:10]}"
        self.file = self.folder / "file"
        (self.folder / "empty").mkdir(parents=True)
        self.file.write_text(SECRET)
        scene.own(self.folder, self.folder / "empty", self.file)
        os.setxattr(self.file, "user.old", b"x")
        # Any chown clears the setuid bit, so it shows even if the owner stays the same.
        self.file.chmod(0o4700)
        super().__init__(folder=self.folder, file=self.file, **names)

    def state(self):
        return [describe_file(self.folder), describe_file(self.file), os.listdir(self.folder)]

    def close(self):
        for name in os.listdir(self.folder):
            path = self.folder / name
            (path.rmdir if path.is_dir() and not path.is_symlink() else path.unlink)()
        self.folder.rmdir()


def describe_file(path):
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        s = os.fstat(fd)
        facts = [s.st_ino, s.st_mode, s.st_uid, s.st_gid, s.st_nlink, s.st_size, s.st_mtime_ns]
        content = None if path.is_dir() else os.read(fd, 99)
        return [*facts, content, os.listxattr(fd), fcntl.ioctl(fd, FS_IOC_GETFLAGS, bytes(4))]
    finally:
        os.close(fd)


class Process(Decoy):
    """A process of the caller's that leads a group, and holds the secret in every way."""

    def __init__(self, scene):
        self.scene, self.files = scene, Files(scene, scene.home)
        with self.files.file.open() as file:
            self.process = scene.hutch.spawn(
                [scene.hutch.program.parent.parent / "libexec/hutch/hutch-verify", "decoy"],
                env={"HUTCH_VERIFY_SECRET": SECRET},
                cwd=self.files.folder,
                stderr=file,
                start_new_session=True,
                **PIPES,
            )
        self.pid = self.process.pid
        self.address = int.from_bytes(self.process.stdout.read(8), sys.byteorder)
        proc = f"/proc/{self.pid}"
        super().__init__(pid=self.pid, proc=proc, address=self.address, file=self.files.file)

    def state(self):
        proc = Path(self.names["proc"])
        status = (proc / "status").read_text().splitlines()
        return [
            [line for line in status if line.startswith(("SigPnd", "ShdPnd", "Cpus_allowed:"))],
            [(proc / name).read_bytes() for name in ("limits", "oom_score_adj", "environ")],
            os.getpriority(os.PRIO_PROCESS, self.pid),
            os.sched_getscheduler(self.pid),
            libc.syscall({"x86_64": 252, "aarch64": 31}[os.uname().machine], 1, self.pid),  # ioprio
            self.files.state(),
        ]

    def close(self):
        with self.process:
            self.process.kill()
        self.files.close()


class Terminal(Decoy):
    """A terminal of the caller's, at which the secret has been typed."""

    def __init__(self, scene):
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        os.write(self.master, SECRET.encode())
        assert is_ready(self.slave, 10)
        super().__init__(path=os.ttyname(self.slave))
        scene.own(self.names["path"])

    def state(self):
        asked = (termios.TIOCGWINSZ, termios.FIONREAD)
        answers = [fcntl.ioctl(self.slave, request, bytes(8)) for request in asked]
        settings = termios.tcgetattr(self.slave)
        return [is_ready(self.master), answers, settings, os.fstat(self.slave).st_mode]

    def close(self):
        os.close(self.master)
        os.close(self.slave)


def hutchs_processes(info):
    """The supervisor of a sandbox, then each process of hutch's between it and the commands."""
    family = [info["supervisor_pid"], *descendants(info["supervisor_pid"])]
    found = []
    for pid in family:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/comm").read_text().startswith("hutch"):
                found.append(pid)
    return found
