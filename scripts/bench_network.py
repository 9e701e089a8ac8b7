"""The network's part of scripts/bench: hutch beside slirp4netns and pasta, on a host and an
internet that are made for the purpose."""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from networks import SERVER_V4, Machine, host_and_internet, nginx_command

PACKAGES = {
    "ab": "apache2-utils",
    "iperf3": "iperf3",
    "nginx": "nginx",
    "pasta": "passt",
    "slirp4netns": "slirp4netns",
}
IPERF_PORT = 5201
SECONDS = 1
# Each runs a command in a new network of its kind, and returns what that printed.
Runner = Callable[[list[str]], str]
# Each gets a runner, and returns one figure, of which more is better.
Measure = Callable[[Runner], float]


def output_of(argv: list[str]) -> str:
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"bench: {' '.join(argv)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def await_ports(machine: Machine, ports: list[int]) -> None:
    deadline = time.monotonic() + 30
    while not machine.listens(ports):
        if time.monotonic() > deadline:
            sys.exit("bench: a server did not start")
        time.sleep(0.02)


@contextlib.contextmanager
def served_host(folder: Path) -> Iterator[Machine]:
    """A host with iperf3 on its loopback, whose internet has iperf3 and nginx."""
    missing = [package for program, package in PACKAGES.items() if not shutil.which(program)]
    if missing or os.getuid() != 0:
        sys.exit(f"bench: the network's part needs root, and {' '.join(PACKAGES.values())}")
    with host_and_internet() as (host, internet):
        site = 'server { listen 80 backlog=4096; return 200 "hello"; }'
        internet.serve(*nginx_command(folder / "nginx", site))
        for machine in (host, internet):
            machine.serve(
                "iperf3", "--server", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        # Otherwise the host runs out of ports, which wait a minute after each connection.
        host.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/tcp_tw_reuse")
        await_ports(host, [IPERF_PORT])
        await_ports(internet, [IPERF_PORT, 80])
        yield host


def under_slirp4netns(argv: list[str]) -> str:
    """At its fastest: the largest MTU, and neither its sandbox nor its seccomp filter."""
    pipe = subprocess.PIPE
    inside = ["unshare", "--map-root-user", "--net", "sh", "-c", 'echo; read _; exec "$@"', "sh"]
    with subprocess.Popen([*inside, *argv], stdin=pipe, stdout=pipe, text=True) as command:
        assert command.stdout
        command.stdout.readline()
        ready, told = os.pipe()
        options = ["--configure", "--mtu=65520", f"--ready-fd={told}", str(command.pid), "tap0"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            ["slirp4netns", *options], pass_fds=[told], stdout=quiet, stderr=quiet
        ) as slirp:
            os.close(told)
            os.read(ready, 1)
            os.close(ready)
            output = command.communicate("\n")[0]
            slirp.kill()
    if command.returncode != 0:
        sys.exit(f"bench: {argv[0]} failed under slirp4netns:\n{output}")
    return output


def under_pasta(argv: list[str]) -> str:
    """The server is the host's gateway, which pasta would otherwise take for the host itself."""
    no_ports = [word for option in ("-t", "-u", "-T", "-U") for word in (option, "none")]
    return output_of(["pasta", "--quiet", "--config-net", "--no-map-gw", *no_ports, "--", *argv])


def gigabits(server: str, port: int, *options: str) -> Measure:
    def measure(run: Runner) -> float:
        argv = ["iperf3", "--json", f"--client={server}", f"--port={port}", f"--time={SECONDS}"]
        result = json.loads(run([*argv, *options]))
        return float(result["end"]["sum_received"]["bits_per_second"]) / 1e9

    return measure


def connections(at_once: int) -> Measure:
    def measure(run: Runner) -> float:
        output = run(["ab", "-q", "-n", "2000", "-c", str(at_once), f"http://{SERVER_V4}/"])
        found = re.search(r"Failed requests: +0\n.*Requests per second: +([\d.]+)", output, re.S)
        if not found:
            sys.exit(f"bench: requests failed:\n{output}")
        return float(found[1])

    return measure


def medians(trials: list[tuple[Measure, Runner]], rounds: int) -> list[float]:
    """The trials take turns."""
    figures = [[measure(run) for measure, run in trials] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*figures, strict=True)]


def report(what: str, figures: str, ratio: float, goal: float) -> None:
    verdict = f"goal at least {goal:g}x: {'met' if ratio >= goal else 'MISSED'}"
    print(f"{what:<34} {figures:<52} {ratio:5.2f}x  {verdict}", flush=True)


def bench_nat(hutch: str, rounds: int) -> None:
    def under_hutch(argv: list[str]) -> str:
        return output_of([hutch, "run", "--image=host", "--net=nat", "--", *argv])

    measures = {
        "nat, sending": (gigabits(SERVER_V4, IPERF_PORT), ".2f", "Gbit/s"),
        "nat, receiving": (gigabits(SERVER_V4, IPERF_PORT, "--reverse"), ".2f", "Gbit/s"),
        "nat, new connections, 1 at once": (connections(1), ".0f", "a second"),
        "nat, new connections, 16 at once": (connections(16), ".0f", "a second"),
    }
    runners: list[Runner] = [under_hutch, under_slirp4netns]
    for what, (measure, form, unit) in measures.items():
        ours, slirp = medians([(measure, run) for run in runners], 2 * rounds - 1)
        # Apart, so that each of the two that are compared always follows the other.
        [pasta] = medians([(measure, under_pasta)], 3)
        figures = f"{ours:{form}} {unit}, slirp4netns {slirp:{form}}, pasta {pasta:{form}}"
        report(what, figures, ours / slirp, 0.9)


def bench_port(hutch: str, rounds: int) -> None:
    start = [hutch, "start", "--image=host", f"--publish=0:{IPERF_PORT}", "--", "iperf3", "-s"]
    name = output_of(start).strip()
    try:
        wait = f"until ss -Hltn | grep -q :{IPERF_PORT}; do sleep 0.02; done"
        output_of([hutch, "exec", name, "--", "sh", "-c", wait])
        port = int(output_of([hutch, "port", name, str(IPERF_PORT)]).rpartition(":")[2])
        for what, options in {"in": [], "out": ["--reverse"]}.items():
            measures = [gigabits("127.0.0.1", number, *options) for number in (port, IPERF_PORT)]
            ours, plain = medians([(measure, output_of) for measure in measures], rounds)
            figures = f"{ours:.2f} Gbit/s, plain loopback {plain:.2f}"
            report(f"a published port, {what}", figures, ours / plain, 0.5)
    finally:
        output_of([hutch, "rm", "-f", name])
