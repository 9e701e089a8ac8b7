"""The benchmark's parts on a sandbox that runs: commands, bulk data, real work, and idling."""

import contextlib
import json
import os
import pty
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Iterator
from pathlib import Path

from bench_kit import (
    CALLERS,
    MIB,
    Act,
    Sandbox,
    encode,
    field,
    interleave,
    report,
    spawner,
    started,
)
from checkout import REPOSITORY

PIPED_BYTES = 512 * MIB
PRINTED_BYTES = 64 * MIB
IDLE_SECONDS = 3
TESTS = """
import json, subprocess, pytest

@pytest.mark.parametrize("number", range(200))
def test_a_file_and_a_process(tmp_path, number):
    (tmp_path / "data").write_text(json.dumps(list(range(number))))
    assert len(json.loads(subprocess.check_output(["cat", tmp_path / "data"]))) == number
"""


def bench_echo(hutch: str, kind: str, rounds: int) -> None:
    def round_trip(to: int, request: bytes, source: int, expected: bytes) -> Act:
        def act() -> None:
            os.write(to, request)
            if expected not in os.read(source, 4096):
                sys.exit("bench: `echo hi` gave something else")

        return act

    pipe = subprocess.PIPE
    with started(hutch) as sandbox, subprocess.Popen(["bash"], stdin=pipe, stdout=pipe) as bash:
        assert bash.stdin and bash.stdout
        sandbox.run("true")
        fd = sandbox.socket.fileno()
        # The second can change the shell's state, so its directory and exports are read back.
        for command, goal in {"echo hi": 3, "x=hi; echo $x": None}.items():
            request, line = encode("shell.run", command=command), f"{command}\n".encode()
            acts = {
                "hutch": round_trip(fd, request, fd, b'"output":"hi\\n"'),
                "bash": round_trip(bash.stdin.fileno(), line, bash.stdout.fileno(), b"hi\n"),
            }
            ours, bare = interleave(acts, rounds, batch=50, pause=0).values()
            figures = f"{ours}; bare bash {bare}"
            report(f"{command} ({CALLERS[kind]})", figures, ours.median / bare.median, goal)
            report("  its p99 against its median", "", ours.p99 / ours.median, goal and 5)


def bench_waiting(hutch: str) -> None:
    delays = []
    with started(hutch) as sandbox:
        for step in range(20):
            reply = sandbox.run(f"sleep 0.{200 + 7 * step}; t=$EPOCHREALTIME; read")
            noticed = time.time()
            if reply["state"] != "waiting_input":
                sys.exit("bench: `read` was not seen waiting")
            sandbox.socket.sendall(encode("shell.input", text="\n"))
            sandbox.lines.readline()
            delays.append((noticed - float(sandbox.run("echo $t")["output"])) * 1e3)
    figures = f"median {statistics.median(delays):.0f} ms; the longest:"
    report("`read`, until waiting_input", figures, max(delays), 100, " ms")


@contextlib.contextmanager
def disk_folder() -> Iterator[Path]:
    """Outside the store, of which no part can be a volume."""
    with tempfile.TemporaryDirectory(prefix="hutch-bench-", dir="/var/tmp") as folder:
        yield Path(folder)


def compare_rates(what: str, size: int, ours: Act, peer: str, theirs: Act, rounds: int) -> None:
    times = interleave({"hutch": ours, peer: theirs}, rounds).values()
    rate, peer_rate = (size / own.median / 1e6 for own in times)
    figures = f"{rate:.0f} MB/s, {peer} {peer_rate:.0f} MB/s"
    report(what, figures, rate / peer_rate, 0.8, at_least=True)


def bench_exec_data(hutch: str, sandbox: Sandbox, rounds: int) -> None:
    source = f"dd if=/dev/zero bs=128K count={PIPED_BYTES >> 17} status=none"
    sink = f'sh -c "test \\$(wc -c) = {PIPED_BYTES}"'
    inside = f"{hutch} exec {sandbox.name} --"
    bare = spawner(["sh", "-c", f"{source} | {sink}"])
    for what, line in {
        "out": f"{inside} {source} | {sink}",
        "in": f"{source} | {inside} {sink}",
    }.items():
        ours = spawner(["sh", "-c", line])
        compare_rates(f"exec, data {what}", PIPED_BYTES, ours, "a bare pipe", bare, rounds)


def bench_cp(hutch: str, sandbox: Sandbox, rounds: int) -> None:
    def copier(*argv: str) -> Act:
        def copy() -> float:
            sandbox.run("rm -rf /tmp/copy")
            subprocess.run(["rm", "-rf", folder / "copy"], check=True)
            before = time.perf_counter()
            spawner(list(argv))()
            return time.perf_counter() - before

        return copy

    with disk_folder() as folder:
        block = random.Random(1).randbytes(MIB)
        (folder / "file").write_bytes(block * 256)
        for number in range(2000):
            (folder / f"tree/{number // 20}").mkdir(parents=True, exist_ok=True)
            (folder / f"tree/{number // 20}/{number}").write_bytes(block[:8192])
        for name, what, size in (
            ("file", "one file", 256 * MIB),
            ("tree", "2,000 files", 2000 << 13),
        ):
            source, inside = f"{folder}/{name}", f"{sandbox.name}:/tmp"
            spawner([hutch, "cp", source, f"{inside}/{name}"])()
            plain = copier("cp", "-a", source, f"{folder}/copy")
            ways = {"in": (source, f"{inside}/copy"), "out": (f"{inside}/{name}", f"{folder}/copy")}
            for way, ends in ways.items():
                compare_rates(
                    f"cp {way}, {what}", size, copier(hutch, "cp", *ends), "cp", plain, rounds
                )


def bench_shell_output(sandbox: Sandbox, rounds: int) -> None:
    command = f"yes {'a line of a build log ' * 3} | head -c {PRINTED_BYTES}"

    def kept() -> None:
        reply = sandbox.run(command)
        if len(reply["output"]) + reply["dropped_bytes"] != PRINTED_BYTES:
            sys.exit("bench: output was lost without being counted")

    def streamed() -> None:
        """The lines are read and not parsed, as the bare pty's bytes are."""
        sandbox.socket.sendall(encode("shell.run", command=command, stream=True))
        size = 0
        while b'"result"' not in (line := sandbox.lines.readline())[:64]:
            size += len(line)
        if size + len(line) < PRINTED_BYTES or json.loads(line)["result"]["exit_code"] != 0:
            sys.exit("bench: streamed output was lost")

    def bare() -> None:
        master, slave = pty.openpty()
        tty.setraw(slave)
        with subprocess.Popen(["bash", "-c", command], stdout=slave):
            left = PRINTED_BYTES
            while left > 0:
                left -= len(os.read(master, 65536))
        os.close(master)
        os.close(slave)

    for what, act in {"head and tail": kept, "streamed": streamed}.items():
        compare_rates(f"a shell's output, {what}", PRINTED_BYTES, act, "a bare pty", bare, rounds)


def bench_bulk(hutch: str, rounds: int) -> None:
    rounds = max(3, rounds // 40)
    with started(hutch) as sandbox:
        bench_exec_data(hutch, sandbox, rounds)
        bench_cp(hutch, sandbox, rounds)
        bench_shell_output(sandbox, rounds)


def copy_work(folder: Path) -> None:
    """What bench_work compiles and tests, where every caller can read it."""
    shutil.copytree(REPOSITORY / "base", folder / "base")
    (folder / "test_work.py").write_text(TESTS)


def bench_work(hutch: str, source: Path, rounds: int) -> None:
    """On the image `host`, so that both sides run the same programs."""
    jobs = {
        "a compile": "cc -O2 -D_GNU_SOURCE -I. -c base/[b-f]*.c base/[l-u]*.c",
        "a test run": "/usr/bin/python3 -m pytest -q --basetemp=temp test_work.py >/dev/null",
    }

    def inside() -> None:
        if (reply := sandbox.run(f"cd /tmp/work; env -i PATH=/usr/bin {job}"))["exit_code"] != 0:
            sys.exit(f"bench: {job} failed: {reply}")

    with disk_folder() as folder, started(hutch, "--image=host") as sandbox:
        shutil.copytree(source, folder / "work")
        spawner([hutch, "cp", str(source), f"{sandbox.name}:/tmp/work"])()
        for what, job in jobs.items():
            outside = spawner(["sh", "-c", f"cd {folder}/work; env -i PATH=/usr/bin {job}"])
            ours, bare = interleave({"in": inside, "out": outside}, max(3, rounds // 20)).values()
            # Of each round's pair, since the machine's pace drifts by more than the goal.
            ratio = statistics.median(one / other for one, other in zip(ours, bare, strict=True))
            report(what, f"{ours.median:.2f} s, outside {bare.median:.2f} s", ratio, 1.03)


def context_switches(sandbox: Sandbox) -> int:
    threads = [path for process in sandbox.processes() for path in process.glob("task/*/status")]
    kinds = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
    return sum(field(thread, kind) for thread in threads for kind in kinds)


def bench_memory(hutch: str, gigabytes: float) -> None:
    size = int(gigabytes * 1e9)
    with started(hutch) as sandbox:
        sandbox.run("echo hi")
        time.sleep(1.5)
        switches = context_switches(sandbox)
        time.sleep(IDLE_SECONDS)
        figures = "PSS, with one shell and no other sandbox"
        report("idle supervisor and init", figures, sandbox.pss() / MIB, 1, " MiB")
        own = sum(field(path / "smaps_rollup", "Pss_Anon") for path in sandbox.processes()) / 1024
        report("  without their programs' pages", "which all sandboxes share", own, None, " MiB")
        report("  wake-ups", f"in {IDLE_SECONDS} s", context_switches(sandbox) - switches, 0, "")
        with started(hutch) as other:
            other.run("echo hi")
            report("  beside one other sandbox", "PSS", sandbox.pss() / MIB, 1, " MiB")

        replies = []
        flood = threading.Thread(
            target=lambda: replies.append(sandbox.run(f"yes | head -c {size}"))
        )
        before, peak = time.perf_counter(), 0
        flood.start()
        while flood.is_alive():
            peak = max(peak, sandbox.pss())
            flood.join(0.02)
        rate = size / (time.perf_counter() - before) / 1e6
    if len(replies[0]["output"]) + replies[0].get("dropped_bytes", 0) != size:
        sys.exit("bench: output was lost without being counted")
    figures = f"peak PSS, at {rate:.0f} MB/s"
    report(f"while {gigabytes:g} GB is printed", figures, peak / MIB, 16, " MiB")
