"""The benchmark's parts on starting: once, with limits, up to a shell's reply, and without end."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench_kit import CALLERS, Act, interleave, report, scratch_folder, spawner, started

LIMITS = ("--memory=1g", "--pids=1000")
LIMIT_FILES = ("memory.max", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", "pids.max")
SUSTAINED_SECONDS = 2


def debian_layer(hutch: str) -> str:
    images = json.loads(subprocess.check_output([hutch, "image", "ls", "--json"]))
    layer = next(image["layers"][0] for image in images if image["name"] == "debian")
    return f"{os.environ['HUTCH_HOME']}/layers/{layer}"


def bubblewrap(hutch: str) -> list[str]:
    """The command for a sandbox like hutch's, on the same image."""
    bwrap = shutil.which("bwrap")
    if not bwrap or b"--tmp-overlay" not in subprocess.check_output([bwrap, "--help"]):
        sys.exit("bench: the peer is bubblewrap 0.11 or later, which can mount an overlay")
    peer = [bwrap, "--unshare-all", "--overlay-src", debian_layer(hutch)]
    return [*peer, "--tmp-overlay", "/", "--proc", "/proc", "--dev", "/dev", "true"]


def floor(hutch: str, folder: Path, *steps: str) -> Act:
    program, layer, numbers = Path(hutch).with_name("floor"), debian_layer(hutch), itertools.count()
    return lambda: spawner([str(program), layer, f"{folder}/{next(numbers)}", *steps])()


def build_floor(hutch: str) -> None:
    source, program = Path(__file__).with_name("floor.c"), Path(hutch).with_name("floor")
    subprocess.run(["cc", "-O2", "-static", "-D_GNU_SOURCE", "-o", program, source], check=True)


def runc(hutch: str, folder: Path) -> Act:
    """Rootless, with no cgroup and no filter. It mounts no overlay, so its root is read-only."""
    program = shutil.which("runc", path="/usr/sbin:/usr/bin") or sys.exit("bench: install runc")
    subprocess.run([program, "spec", "--rootless"], cwd=folder, check=True)
    config = json.loads((folder / "config.json").read_text())
    config["root"]["path"] = debian_layer(hutch)
    config["process"] |= {"terminal": False, "args": ["true"]}
    config["linux"]["namespaces"].append({"type": "network"})
    (folder / "config.json").write_text(json.dumps(config))
    return spawner([program, f"--root={folder}/runc", "run", f"--bundle={folder}", "bench"])


@contextlib.contextmanager
def rootless_podman(hutch: str, folder: Path) -> Iterator[Act]:
    program = shutil.which("podman") or sys.exit("bench: install podman")
    command = ["env", f"HOME={folder}", f"XDG_RUNTIME_DIR={folder}", "PATH=/usr/sbin:/usr/bin"]
    command += [program, "--cgroup-manager=cgroupfs", "--events-backend=none", "--log-level=error"]
    command += ["--runroot=/dev/shm/podman", "run", "--rm", "--network=none"]
    try:
        yield spawner([*command, "--rootfs", f"{debian_layer(hutch)}:O", "true"])
    finally:
        # The process that holds its user namespace.
        for path in folder.glob("libpod/tmp/pause.pid"):
            os.kill(int(path.read_text()), signal.SIGKILL)


def bench_start(hutch: str, kind: str, rounds: int, medians: Path) -> None:
    """Appends a line for the chart to `medians`."""
    acts = {"hutch": spawner([hutch, "run", "--", "true"])}
    acts["bubblewrap"] = spawner(bubblewrap(hutch))
    with scratch_folder() as folder, contextlib.ExitStack() as stack:
        if kind != "range":
            acts["the kernel's floor"] = floor(hutch, folder)
        times = interleave(acts, rounds)
        # Apart, since these leave the processor's caches cold for whatever comes next.
        slow = {"runc": runc(hutch, folder)} if kind == "single" else {}
        if kind == "range":
            slow["podman"] = stack.enter_context(rootless_podman(hutch, folder))
        times |= interleave(slow, max(3, rounds // 10))
    print(f"run -- true ({CALLERS[kind]}), beside bubblewrap")
    for name, own in times.items():
        goal = 0.75 if name == "hutch" and kind != "range" else None
        report(f"  {name}", str(own), own.median / times["bubblewrap"].median, goal)
    with medians.open("a") as lines:
        print(json.dumps([CALLERS[kind], {n: own.median for n, own in times.items()}]), file=lines)


def cgroup_steps(hutch: str) -> list[str]:
    """The floor's steps for the cgroups that a run with limits has."""
    name, pipe = f"bench-{os.getpid()}", subprocess.PIPE
    argv = [hutch, "run", f"--name={name}", *LIMITS, "--", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe) as run:
        assert run.stdout
        run.stdout.readline()
        note = Path(os.environ["HUTCH_HOME"], "sandboxes", name, "cgroups")
        steps = []
        for top in map(Path, note.read_text().splitlines() if note.exists() else []):
            groups = [top, *sorted(path for path in top.rglob("*") if path.is_dir())]
            for group in groups:
                steps.append(str(group))
                if (control := group / "cgroup.subtree_control").exists():
                    steps += [f"={control}=+{word}" for word in control.read_text().split()]
                for file in filter(Path.exists, (group / name for name in LIMIT_FILES)):
                    if (text := file.read_text().strip()).isdigit() and int(text) < 1 << 62:
                        steps.append(f"={file}={text}")
            leaf = max(groups, key=lambda group: len(group.parts))
            steps.append(f"+{leaf}/tasks" if (leaf / "tasks").exists() else f"@{leaf}")
        run.communicate()
    return steps


def bench_limits(hutch: str, rounds: int) -> None:
    if not (steps := cgroup_steps(hutch)):
        sys.exit("bench: the part on limits needs cgroups; see `hutch doctor`")
    with scratch_folder() as folder:
        ours = spawner([hutch, "run", *LIMITS, "--", "true"])
        times = interleave({"hutch": ours, "floor": floor(hutch, folder, *steps)}, rounds)
    figures = f"{times['hutch']}; floor {times['floor']}"
    report("run with memory and pids limits", figures,
           times["hutch"].median / times["floor"].median, 1.25)  # fmt: skip


def bench_first_reply(hutch: str, kind: str, rounds: int) -> None:
    def first_reply() -> float:
        before = time.perf_counter()
        with started(hutch) as sandbox:
            if sandbox.run("echo hi")["output"] != "hi\n":
                sys.exit("bench: `echo hi` gave something else")
            return time.perf_counter() - before

    def bare_bash() -> float:
        """With an image's start-up files, as the sandbox's has them, and none of the host's."""
        pipe, before = subprocess.PIPE, time.perf_counter()
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0,
                              start_new_session=True) as bash:  # fmt: skip
            assert bash.stdin and bash.stdout
            bash.stdin.write(f". {layer}/etc/bash.bashrc; echo hi\n".encode())
            bash.stdout.read(3)
            return time.perf_counter() - before

    argv, layer = ["bash", "--norc", "+o", "history", "-i"], debian_layer(hutch)
    acts = {"reply": first_reply, "run": spawner([hutch, "run", "--", "true"]), "bash": bare_bash}
    reply, run, bash = interleave(acts, rounds).values()
    figures = f"{reply}; run {run.median * 1e3:.2f} + bash {bash.median * 1e3:.2f}"
    ratio = reply.median / (run.median + bash.median)
    report(f"first shell reply ({CALLERS[kind]})", figures, ratio, 1.25)


def starts_a_second(argv: list[str], at_once: int) -> float:
    """Each start meets the clean-up of those before it."""

    def work(_: int) -> int:
        spawn, count = spawner(argv), 0
        while time.perf_counter() < before + SUSTAINED_SECONDS:
            spawn()
            count += 1
        return count

    time.sleep(0.3)
    before = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        return sum(pool.map(work, range(at_once))) / (time.perf_counter() - before)


def bench_sustained(hutch: str, rounds: int) -> None:
    cores = os.sched_getaffinity(0)
    commands = [[hutch, "run", "--", "true"], bubblewrap(hutch)]
    for what, allowed in {"one core": {max(cores)}, f"{len(cores)} cores": cores}.items():
        os.sched_setaffinity(0, allowed)
        # Two for each core, so that none idles while a start waits.
        rates = [
            [starts_a_second(argv, 2 * len(allowed)) for argv in commands]
            for _ in range(max(1, rounds // 64))
        ]
        ours, theirs = map(statistics.median, zip(*rates, strict=True))
        figures = f"{ours:.0f} a second, bubblewrap {theirs:.0f}"
        report(f"sustained starts, {what}", figures, ours / theirs, 1, at_least=True)


def bench_network_start(hutch: str, earlier: str | None, rounds: int) -> None:
    ways = {"nat": "--net=nat", "list": "--allow-host=example.com", "none": "--net=none"}
    commands = {name: [hutch, "run", way, "--", "true"] for name, way in ways.items()}
    commands["peer"] = bubblewrap(hutch)
    if earlier:
        commands["earlier"] = [earlier, "run", "--net=none", "--", "true"]
    times = interleave({name: spawner(argv) for name, argv in commands.items()}, rounds)
    nat, allow_list, none, peer, *before = (own.median * 1e3 for own in times.values())
    for what, ours, goal in (("--net nat", nat, 1), ("--allow-host", allow_list, None)):
        figures = f"{ours - none:.2f} ms, bubblewrap {peer:.2f} ms"
        report(f"what {what} adds to a run", figures, (ours - none) / peer, goal)
    for old in before:
        report("run --net none", f"{none:.2f} ms, earlier build {old:.2f} ms", none / old, None)
