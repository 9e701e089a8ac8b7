"""A Ray head and two workers on this machine, for the tests and the benchmark. Needs root.

Each node has a store and a pid namespace of its own, so that killing one process loses all of it.
"""

import contextlib
import ctypes
import json
import logging
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

CLONE_NEWNET = 0x40000000
HEAD = "127.0.0.2"
ADDRESS = f"{HEAD}:6379"  # free, since the network namespace is new
WORKER_CPUS, WORKER_MEMORY = 2, 1 << 30
START_SECONDS = 90
START_ATTEMPTS = 3
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",
    "RAY_worker_register_timeout_seconds": f"{START_SECONDS}",
    # A dead node refuses connections at once. A slow one still has ten seconds for each check.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
    "RAY_agent_register_timeout_ms": f"{START_SECONDS}000",
    "RAY_raylet_start_wait_time_s": f"{START_SECONDS}",
}


@contextlib.contextmanager
def offline() -> Iterator[None]:
    """Puts this thread, and what it starts, in a network namespace that has only loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            if libc.setns(before.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "cannot return to the network")


def run_hutch(store: Path, *words: str, program: str | None = None) -> bytes:
    command = [program or os.environ["HUTCH_PROGRAM"], *words]
    return subprocess.check_output(command, env=os.environ | {"HUTCH_HOME": str(store)})


@contextlib.contextmanager
def copy_of_store(source: Path, wanted: str = "") -> Iterator[Path]:
    """A store with the images whose names start with `wanted`, as hard links."""
    folder = Path(tempfile.mkdtemp(prefix="copy-", dir=source.parent))
    os.chown(folder, source.stat().st_uid, -1)
    program = os.environ["HUTCH_PROGRAM"]  # it may have changed by the end
    try:
        run_hutch(folder, "image", "ls")
        listed = json.loads(run_hutch(source, "image", "ls", "--json"))
        images = [i for i in listed if i["name"].startswith(wanted) and i["name"] != "host"]
        paths = {f"layers/{layer}" for image in images for layer in image["layers"]}
        paths |= {f"images/{image['name'].replace('/', '+')}.json" for image in images}
        subprocess.run(["cp", "-a", "--link", "--parents", *paths, folder], cwd=source, check=True)
        yield folder
    finally:
        for sandbox in json.loads(run_hutch(folder, "ls", "--json", program=program)):
            run_hutch(folder, "rm", "--force", sandbox["name"], program=program)
        subprocess.run(["rm", "-rf", "--one-file-system", folder], check=True)


@dataclass
class Node:
    address: str
    store: Path
    process: "subprocess.Popen[bytes]"

    def kill(self) -> None:
        """Returns once every process of the node is gone."""
        if self.process.poll() is None:
            pid = self.process.pid
            for init in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                os.kill(int(init), 9)
            self.process.wait()


def start_node(stack: contextlib.ExitStack, logs: Path, address: str, *flags: str) -> Node:
    store = stack.enter_context(copy_of_store(Path(os.environ["HUTCH_HOME"])))
    alone = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--kill-child", "--mount-proc"]
    # A shell is process 1, to collect the orphans.
    init = ["sh", "-c", '"$@"; exit', "sh"]
    ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    ray += [f"--node-ip-address={address}", "--object-store-memory=100000000", "--num-gpus=0"]
    ray += ["--min-worker-port=0", "--max-worker-port=0", "--include-log-monitor=false"]
    ray += ["--dashboard-agent-listen-port=0"]
    log = stack.enter_context((logs / f"{address}.log").open("wb"))
    process = subprocess.Popen(
        [*alone, *init, *ray, *flags],
        env=os.environ | {"HUTCH_HOME": str(store), "PYTHONPATH": ":".join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    )
    node = Node(address, store, process)
    stack.callback(node.kill)
    return node


def await_start(node: Node, logs: Path) -> None:
    deadline, log = time.monotonic() + START_SECONDS, logs / f"{node.address}.log"
    while "Ray runtime started" not in log.read_text():
        said = "".join(own.read_text(errors="replace") for own in logs.glob("*/logs/raylet*.out"))
        crashes = [line for line in said.splitlines() if "Check failed" in line]
        if crashes or node.process.poll() is not None or time.monotonic() > deadline:
            raise ChildProcessError(f"{node.address} did not start: {log.read_text()}{crashes}")
        time.sleep(0.1)


def start_nodes(owner: contextlib.ExitStack) -> list[Node]:
    """Returns the workers."""
    with contextlib.ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-")))
        head = ["--head", "--num-cpus=0", "--include-dashboard=false", "--no-monitor"]
        await_start(start_node(stack, logs, HEAD, *head, f"--temp-dir={logs}"), logs)
        worker = [f"--address={ADDRESS}", f"--num-cpus={WORKER_CPUS}", f"--memory={WORKER_MEMORY}"]
        workers = []
        # One at a time: nodes that share a folder would choose the same names for their sockets.
        for address in ("127.0.0.3", "127.0.0.4"):
            workers.append(start_node(stack, logs, address, *worker))
            await_start(workers[-1], logs)
        owner.push(stack.pop_all())
    return workers


@contextlib.contextmanager
def cluster() -> Iterator[list[Node]]:
    """Connects this process, and yields the workers. Each has the images of $HUTCH_HOME."""
    os.environ.update(SETTINGS, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    with offline(), contextlib.ExitStack() as stack:
        # No setting lengthens the 15 s that a node gives its agents to start.
        for attempts_left in reversed(range(START_ATTEMPTS)):
            try:
                workers = start_nodes(stack)
                break
            except ChildProcessError as error:
                if not attempts_left:
                    raise
                print(f"Starting Ray again, since {error}", file=sys.stderr)
        ray.init(ADDRESS, _node_ip_address=HEAD, log_to_driver=False, logging_level=logging.ERROR)
        stack.callback(ray.shutdown)
        yield workers
