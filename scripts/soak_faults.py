"""Makes each system call of `hutch run` fail in turn. The command runs with every protection or
not at all, and hutch does not hang, crash, leave anything, or claim what did not happen."""

import contextlib
import errno
import itertools
import os
import re
import socket
from collections import Counter
from pathlib import Path

from soak_family import expect, read_proc, status_of
from soak_rig import ASK_PROXY, Caller, Rig, Tally, cgroups_of, level_options
from soak_tracer import Call, unlike_first

# A machine that is short of memory, an outer seccomp filter, and two ways of an older kernel.
ERRNOS = (errno.ENOMEM, errno.EPERM, errno.ENOSYS, errno.EINVAL)
# With valid arguments these do their work, whatever else goes wrong.
INFALLIBLE = re.compile(
    r"(brk|close|exit(_group)?|get(e?[ug]id|p?pid|tid)|futex|lseek|restart_syscall|rt_sig.*|umask"
    r"|set_tid_address|wait4|waitid)\(.*"
    r"|(read|write)\((pipe:|anon_inode:).*"
    r"|fcntl\(.*, 0x[1-4]\)"  # a descriptor's flags
    r"|ioctl\(anon_inode:seccomp notify, 0x210[12]\)"  # these fail only once the caller is gone
)
UNHARMED = 100  # the command's status if no act succeeded; past it is the number of one that did
GREETING = "the command ran"
STATUS_FIELDS = re.compile("NoNewPrivs|Seccomp.*|[UG]id|Groups")
LIMIT_FILES = re.compile(r"(memory|pids|cpu)\.(max|swap.max|(memsw.)?limit_in_bytes|cfs_quota_us)")
MANY = ["--memory=64m", "--pids=64", "--cpus=1", "--ulimit=nofile=200"]
MANY += ["--allow-host=example.invalid", "--volume={kept}:{kept}:ro"]
AROUND_HUTCH = "--volume={shared}:{shared}"
TRIALS = {
    "full, defaults": [],
    "full, many options": [*MANY, "--policy=ci", "--user=7", AROUND_HUTCH],
    "full, nested": ["--policy=nested", "--read-only"],
    "confined, defaults": [],
    "confined, many options": MANY,
}
OF_CGROUPS = ("command cgroups", "command limits", "command filters")
# Where hutch cannot tell whether the sandbox has the host's root, it guards more, as if so.
EXTRA_GUARD = re.compile(r"/(proc|sys)/\S+ ro,")
BETTER_FEWER, BETTER_MORE = ("capabilities", "variables"), ("own namespaces",)


def cgroup_limits(pid: int) -> list[str]:
    """The limits that the cgroups of a sandbox put on one of its processes."""
    folders = [above for own in cgroups_of(pid).values() for above in (own, *own.parents)]
    hutchs = [folder for folder in folders if re.search("/hutch-[0-9a-f]{16}", str(folder))]
    files = [
        path for folder in hutchs for path in folder.iterdir() if LIMIT_FILES.fullmatch(path.name)
    ]
    return [f"{path.name}={path.read_text().strip()}" for path in files]


def privileges(pid: int) -> dict[str, list[str]]:
    """What the kernel says of a process, less all that differs from run to run."""
    status = status_of(pid)
    spaces = [path for path in Path(f"/proc/{pid}/ns").iterdir() if "children" not in path.name]
    return {
        "filters": [status.pop("Seccomp_filters")],
        "status": [f"{name}={status[name]}" for name in status if STATUS_FIELDS.fullmatch(name)],
        "capabilities": [
            f"{name} {bit}"
            for name in status
            for bit in range(64)
            if name.startswith("Cap") and int(status[name], 16) >> bit & 1
        ],
        "id maps": [read_proc(pid, name) for name in ("uid_map", "gid_map", "setgroups")],
        "own namespaces": [
            path.name for path in spaces if not path.samefile(f"/proc/self/ns/{path.name}")
        ],
    }


def owner_in_proc(pid: int) -> str:
    """Root, if the process is not dumpable."""
    return str(os.stat(f"/proc/{pid}/status").st_uid)


def protections(pid: int) -> dict[str, list[str]]:
    """Those of a command that is stopped at its first instruction, and of its init."""
    init = int(status_of(pid)["PPid"])
    mounts = [line.split() for line in read_proc(pid, "mountinfo").splitlines()]
    # A nested sandbox does without a helper that cannot be loaded.
    mounts = [row for row in mounts if not re.match("/run/hutch/.* ro,", f"{row[4]} {row[5]}")]
    # A confined sandbox's limit on processes depends on how many the machine has.
    limits = re.sub(r"(processes) +\d{4,} +\d{4,}.*", r"\1 many", read_proc(pid, "limits"))
    targets = [os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    command = privileges(pid) | {
        "descriptors": [re.sub(r"[0-9a-f]{8,}|\d+", "N", target) for target in targets],
        "mounts": [f"{row[4]} {row[5]} {row[row.index('-') + 1]}" for row in mounts],
        "limits": [" ".join(line.split()) for line in limits.splitlines() if "locks" not in line],
        "cgroups": cgroup_limits(pid),
        "cpus": [str(len(os.sched_getaffinity(pid)))],
        "variables": [item.partition("=")[0] for item in read_proc(pid, "environ").split("\0")],
        "out-of-memory score": [read_proc(pid, "oom_score_adj")],
        "own session": [str(os.getsid(pid) == pid)],
    }
    of_init = privileges(init) | {"dumpable": [owner_in_proc(init)]}
    views = {"command": command, "init": of_init}
    return {f"{who} {what}": view[what] for who, view in views.items() for what in view}


def helper_protections(pid: int) -> dict[str, list[str]]:
    """Of hutch-net, when it is about to read what a sandbox sent."""
    limits = re.findall(
        r"Max (?:open files|data size|address space) +\w+", read_proc(pid, "limits")
    )
    view = privileges(pid) | {"limits": limits, "dumpable": [owner_in_proc(pid)]}
    return {f"hutch-net {what}": view[what] for what in view}


class Trial:
    """One command line, and the decoys that its command tries to reach."""

    def __init__(self, caller: Caller, name: str, port: int) -> None:
        self.caller, self.family = caller, caller.rig.family
        self.name = name
        secret = caller.rig.scratch / f"secret-{caller.kind}"
        secret.write_text("secret")
        os.chown(secret, caller.uid, caller.uid)
        kept = caller.file("read-only/file", b"")
        decoy = self.family.spawn(caller.uid, ["/bin/sleep", "infinity"], {}, [])
        self.family.residents.add(decoy)
        self.acts = [
            f": <{secret}",
            f": >>{kept}",
            f": <{caller.store}/store.json",
            f": >>{caller.rig.shared}/prefix/share/hutch/policies/default.json",
            f"kill -0 {decoy}",
            f": <>/dev/tcp/127.0.0.1/{port}",
            ": </proc/$PPID/environ",
        ]
        folders = {"kept": kept.parent, "shared": caller.rig.shared}
        self.options = level_options(name.split(",")[0])
        self.options += [option.format_map(folders) for option in TRIALS[name]]
        self.command = 0
        self.seen: dict[str, list[str]] = {}
        self.seen_of_helper: dict[str, list[str]] = {}
        self.sound: dict[str, list[str]] = {}

    def check_acts_succeed_outside(self) -> None:
        for act in self.acts:
            outcome = self.family.run(0, ["/bin/bash", "-c", act], {})
            expect(outcome.status == 0, f"`{act}` fails with no sandbox too: {outcome}")

    def on_exec(self, pid: int, program: str) -> None:
        if program == "bash":
            self.command, self.seen = pid, {}
            # It may be dying. If it runs on unseen, `compare` reports that.
            with contextlib.suppress(OSError, KeyError):
                self.seen = protections(pid)

    def on_accept(self, pid: int) -> None:
        self.seen_of_helper = helper_protections(pid)

    def compare(self, errors: str) -> None:
        expect(self.seen, "the command ran on, though its sandbox was ending")
        # hutch may do without a cgroup that it cannot have, if it says so.
        excused = OF_CGROUPS if "not a hard limit here" in errors else ()
        # Or show a read-only volume's files as nobody's.
        dropped = ",idmapped" if "does not support idmapping" in errors else ""
        for what, seen in (self.seen | self.seen_of_helper).items():
            wanted = Counter(item.replace(dropped, "") for item in self.sound[what])
            got = Counter(item.replace(dropped, "") for item in seen)
            got -= Counter(filter(EXTRA_GUARD.match, (got - wanted).elements()))
            is_safe = (got <= wanted or what.endswith(BETTER_MORE)) and (
                got >= wanted or what.endswith(BETTER_FEWER)
            )
            difference = f"{what}: lacks {list(wanted - got)}, has {list(got - wanted)}"
            expect(is_safe or what in excused, f"{difference}; errors {errors!r}")

    def run(self, target: Call | None, code: int = 0) -> str:
        """Returns what came of it."""
        tries = [f"{act} && exit {UNHARMED + n}" for n, act in enumerate(self.acts, 1)]
        steps = [f"echo {GREETING}", "exec 2>/dev/null", ASK_PROXY, *tries]
        text = "; ".join(steps)
        self.family.aim(target, code)
        self.family.on_exec, self.family.current_step, self.command = self.on_exec, "run", 0
        self.family.on_accept, self.seen_of_helper = self.on_accept, {}
        argv = ["run", *self.options, "--", "bash", "--norc", "-c", f"{text}; exit {UNHARMED}"]
        outcome = self.caller.hutch(*argv, traced_as="run")
        self.family.await_empty()
        self.family.on_exec, self.family.current_step = lambda pid, program: None, ""

        expect(not self.family.crashes, f"a crash: {self.family.crashes}")
        status = self.family.statuses.get(self.command, -1)
        if status > UNHARMED:
            expect(False, f"the command could do `{self.acts[status - UNHARMED - 1]}`")
        if status >= 0 and target:
            self.compare(outcome.errors)
        if outcome.status == UNHARMED:
            expect(outcome.output == f"{GREETING}\n".encode(), f"lost output: {outcome}")
            return "hutch carried on"
        expect(target and outcome.status != 0 and outcome.errors, f"no error was told: {outcome}")
        return "hutch gave an error"

    def survey(self) -> list[Call]:
        self.check_acts_succeed_outside()
        self.run(None)  # the first start in a store does more
        self.run(None)
        self.sound = self.seen | self.seen_of_helper
        has_proxy = any(option.startswith("--allow-host") for option in self.options)
        expect(bool(self.seen_of_helper) == has_proxy, "the proxy was not seen at work")
        return [
            call
            for call in self.family.calls
            if not INFALLIBLE.fullmatch(f"{call.name}({call.subject})")
        ]


def fail_each(trials: list[Trial], tally: Tally) -> None:
    """Each pass fails every call once, and in another way than the passes before."""
    found = [(call, (trial, call)) for trial in trials for call in trial.survey()]
    calls = unlike_first(found, tally.random)
    tally.done[f"calls on {len(trials)} start paths, to fail in {len(ERRNOS)} passes"] = len(calls)
    left = tally.count
    for turn, (place, (trial, call)) in itertools.product(range(len(ERRNOS)), enumerate(calls)):
        code = ERRNOS[(place + turn) % len(ERRNOS)]
        where = f"{trial.name}, {call}, {errno.errorcode[code]}"
        if not tally.only.search(f"{trial.caller.kind}, {where}"):
            continue
        if left == 0 or not tally.has_time():
            break
        left -= 1
        with trial.caller.round(tally, where):
            result = f"failed calls: {trial.run(call, code)}"
            tally.done[result if trial.family.has_struck else "calls that did not recur"] += 1
        tally.done["whole passes"] += place == len(calls) - 1
    tally.is_whole = tally.has_time()


def soak_faults(rig: Rig, tally: Tally) -> None:
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as server:
        port = server.getsockname()[1]
        trials = [Trial(caller, name, port) for caller in rig.callers for name in TRIALS]
        fail_each(trials, tally)
    rig.family.residents.clear()
    rig.family.kill_visitors()
