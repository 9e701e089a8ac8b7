"""The benchmark's part on OpenHands: NativeRuntime beside upstream's BashSession and LocalRuntime.

Each side is a process of the environment that scripts/python-env makes. Upstream's servers listen
on every address with no key, so that side gets namespaces of its own.
"""

import asyncio
import fcntl
import importlib
import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from checkout import REPOSITORY

APART = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "--net", "--pid"]
APART += ["--mount-proc", "--kill-child"]
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
UPSTREAM_CONNECTS, UPSTREAM_COMMANDS, CONNECTS = 3, 10, 20


def upstream(module: str) -> Any:
    """OpenHands is not in the environment that runs, or checks, the rest of the benchmark."""
    return importlib.import_module(f"openhands.{module}")


def seconds(act: Callable[[], object]) -> float:
    start = time.perf_counter()
    act()
    return time.perf_counter() - start


def echo(execute: Callable[[Any], Any], rounds: int) -> float:
    make = upstream("events.action").CmdRunAction

    def once() -> None:
        assert execute(make("echo hi")).content == "hi"

    return statistics.median(seconds(once) for _ in range(rounds))


def connect(name: str, rounds: int, then: Callable[[Any], None]) -> float:
    """With the default agent's plugins and no browser. `then` gets the last runtime."""
    config = upstream("core.config").OpenHandsConfig(enable_browser=False)
    config.sandbox.runtime_binding_address = "127.0.0.1"
    plugins = upstream("runtime.plugins")
    times = []
    for number in range(rounds):
        sid = f"bench-{os.getpid()}-{number}"
        events = upstream("events").EventStream(sid, upstream("storage.memory").InMemoryFileStore())
        runtime = upstream("runtime").get_runtime_cls(name)(
            config=config,
            event_stream=events,
            llm_registry=upstream("llm.llm_registry").LLMRegistry(config),
            sid=sid,
            plugins=[plugins.AgentSkillsRequirement(), plugins.JupyterRequirement()],
        )
        try:
            start = time.perf_counter()
            asyncio.run(runtime.connect())
            times.append(time.perf_counter() - start)
            if number == rounds - 1:
                then(runtime)
        finally:
            runtime.close()
            events.close()
            asyncio.run(runtime.delete(sid))
    return statistics.median(times)


def measure_hutch(rounds: int) -> dict[str, float]:
    figures = {}
    cell = upstream("events.action").IPythonRunCellAction

    def use(runtime: Any) -> None:
        figures["echo"] = echo(runtime.run_action, rounds)
        figures["cell"] = seconds(lambda: runtime.run_action(cell("1")))

    connect("hutch.openhands.NativeRuntime", 1, use)  # fills the caches
    return {"connect": connect("hutch.openhands.NativeRuntime", CONNECTS, use)} | figures


def measure_upstream(_: int) -> dict[str, float]:
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    session = upstream("runtime.utils.bash").BashSession(os.getcwd())
    session.initialize()
    figures = {"echo": echo(session.execute, UPSTREAM_COMMANDS)}
    session.close()
    return figures | {"connect": connect("local", UPSTREAM_CONNECTS, lambda _: None)}


def bench_openhands(hutch: str, rounds: int) -> None:
    made = subprocess.check_output([REPOSITORY / "scripts/python-env", "openhands"], text=True)
    programs = Path(made.strip(), "bin")

    def side(prefix: list[str], name: str) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as home:
            env = os.environ | dict.fromkeys(["HOME", "TMUX_TMPDIR"], home)
            env |= {
                "HUTCH_PROGRAM": hutch,
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
                "LOG_LEVEL": "ERROR",
                "PATH": f"{programs}:{os.environ['PATH']}",
                "PYTHONDONTWRITEBYTECODE": "",
                "PYTHONPATH": str(REPOSITORY / "python"),
                "USER": "bench",  # with root or openhands, its server would add users
            }
            command = [*prefix, str(programs / "python"), __file__, name, str(rounds)]
            subprocess.run(command, env=env, cwd=home, check=True, stdout=subprocess.DEVNULL)
            figures: dict[str, float] = json.loads(Path(home, "figures.json").read_text())
            return figures

    ours, theirs = side([], "hutch"), side(APART, "upstream")
    print("\nOpenHands 0.62, medians in ms")
    for key, what, peer in (
        ("echo", "run_action of `echo hi`", "BashSession"),
        ("connect", "connect", "LocalRuntime"),
    ):
        print(
            f"  {what}: {ours[key] * 1000:.2f}; {peer} {theirs[key] * 1000:.0f}; "
            f"{theirs[key] / ours[key]:.0f} times faster"
        )
    print(f"  the first cell, which starts the kernel: {ours['cell'] * 1000:.0f}")


if __name__ == "__main__":
    measure = {"hutch": measure_hutch, "upstream": measure_upstream}[sys.argv[1]]
    Path("figures.json").write_text(json.dumps(measure(int(sys.argv[2]))))
