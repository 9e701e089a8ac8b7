"""The benchmark's part on many live sandboxes, each with a shell."""

import subprocess
import time
from pathlib import Path

from bench_kit import MIB, SETTLE_SECONDS, Sandbox, Times, field, interleave, report, spawner
from bench_start import bubblewrap

MEMINFO = Path("/proc/meminfo")
KERNEL_FIELDS = ("Slab", "KernelStack", "PageTables", "Percpu")
# How many of the first and of the last starts are timed.
SAMPLE = 30


def kernel_bytes() -> int:
    return sum(field(MEMINFO, name) for name in KERNEL_FIELDS) * 1024


def has_room() -> bool:
    return field(MEMINFO, "MemAvailable") > field(MEMINFO, "MemTotal") // 4


def add(hutch: str, crowd: list[Sandbox]) -> float:
    before = time.perf_counter()
    crowd.append(Sandbox(hutch))
    crowd[-1].run("true")
    crowd[-1].disconnect()
    return time.perf_counter() - before


def sample(hutch: str, crowd: list[Sandbox]) -> dict[str, Times]:
    """Adds some sandboxes. Each round of a command is set beside the crowd as it then is."""

    def listing() -> float:
        before = time.perf_counter()
        subprocess.run([hutch, "ls"], stdout=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - before) / len(crowd)

    def removal() -> float:
        add(hutch, crowd)
        time.sleep(SETTLE_SECONDS)
        before = time.perf_counter()
        spawner([hutch, "rm", "-f", crowd.pop().name])()
        return time.perf_counter() - before

    times = interleave({"start, to a shell's reply": lambda: add(hutch, crowd)}, SAMPLE)
    acts = {
        "ls, for each sandbox": listing,
        "run -- true": spawner([hutch, "run", "--", "true"]),
        "bubblewrap": spawner(bubblewrap(hutch)),
        "exec -- true": spawner([hutch, "exec", crowd[0].name, "--", "true"]),
        "rm -f": removal,
    }
    return times | interleave(acts, SAMPLE // 2)


def bench_crowd(hutch: str, count: int) -> None:
    crowd: list[Sandbox] = []
    try:
        first = sample(hutch, crowd)
        kernel_before = kernel_bytes()
        while len(crowd) < count - SAMPLE and has_room():
            add(hutch, crowd)
        last = sample(hutch, crowd)
        kernel = (kernel_bytes() - kernel_before) / (len(crowd) - SAMPLE)

        print(f"{len(crowd)} live sandboxes, beside the first {SAMPLE}")
        for what, own in last.items():
            figures, goal = f"{own}; at first {first[what]}", None if what == "bubblewrap" else 2
            report(f"  {what}", figures, own.median / first[what].median, goal)
        pss = sum(sandbox.pss() for sandbox in crowd) / len(crowd)
        report("  idle supervisor and init", "PSS, for each", pss / MIB, 1, " MiB")
        report("  the kernel's share", "for each, with its shell's", kernel / MIB, None, " MiB")
    finally:
        if crowd:
            subprocess.run([hutch, "rm", "-f", *(sandbox.name for sandbox in crowd)], check=True)
