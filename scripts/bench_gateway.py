#!/usr/bin/env python3
"""Times a command through the gateway beside its empty route, interleaved on one connection.

Run it with the Python of `scripts/python-env gateway`. docs/performance.md has the method.
"""

import argparse
import http.client
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from bench_kit import Act, interleave, report
from callers import cached_store, install_build
from checkout import BUILD, REPOSITORY

BATCH = 50


def requester(connection: http.client.HTTPConnection, verb: str, path: str, **params: str) -> Act:
    body = json.dumps(params).encode() if params else None
    headers = {"Authorization": f"Bearer {os.environ['HUTCH_API_KEY']}"}
    expected = b'"output":"hi\\n"' if params else b"{}"

    def request() -> None:
        connection.request(verb, path, body, headers)
        if expected not in connection.getresponse().read():
            sys.exit(f"bench: {path} gave something else")

    return request


def httpx_requester(client: httpx.Client, verb: str, path: str, **params: str) -> Act:
    def request() -> None:
        client.request(verb, path, json=params or None).raise_for_status()

    return request


def runner(run: Callable[[str], Any]) -> Act:
    def act() -> None:
        run("echo hi").check()

    return act


def measure(url: str, rounds: int) -> None:
    import hutch
    from hutch._http import Connection

    connection = Connection(urlsplit(url).netloc)
    key = {"Authorization": f"Bearer {os.environ['HUTCH_API_KEY']}"}
    client = httpx.Client(base_url=url, headers=key, trust_env=False)
    with client, hutch.Sandbox(url=url) as remote, hutch.Sandbox() as local:
        path = f"/v1/sandboxes/{remote.name}/shell.run"
        acts: dict[str, Act] = {
            "empty": requester(connection, "GET", "/health"),
            "command": requester(connection, "POST", path, command="echo hi"),
            "httpx empty": httpx_requester(client, "GET", "/health"),
            "httpx command": httpx_requester(client, "POST", path, command="echo hi"),
            "remote": runner(remote.run),
            "local": runner(local.run),
        }
        interleave(acts, 1, BATCH, 0)
        times = interleave(acts, rounds, BATCH, 0)
    for what, ours, peer, name, goal in (
        ("echo hi by http.client", "command", "empty", "/health", 2),
        ("echo hi by httpx", "httpx command", "httpx empty", "/health", 2),
        ("echo hi by Sandbox(url=…)", "remote", "local", "local", None),
    ):
        figures = f"{times[ours]}; {name} {times[peer]}"
        report(what, figures, times[ours].median / times[peer].median, goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=BUILD)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    sys.path.insert(0, str(REPOSITORY / "python"))
    with tempfile.TemporaryDirectory(prefix="hutch-bench-") as folder:
        os.chmod(folder, 0o755)
        os.environ.update(
            HUTCH_PROGRAM=str(install_build(options.build, Path(folder))),
            HUTCH_HOME=str(cached_store("single" if os.getuid() else "root", os.getuid())),
            HUTCH_API_KEY=secrets.token_hex(16),
            PYTHONPATH=sys.path[0],
        )
        serve = [sys.executable, "-m", "hutch.cli", "serve", "--listen=0", "--rate=1000000"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as gateway:
            try:
                assert gateway.stdout
                measure(gateway.stdout.readline().strip(), options.rounds)
            finally:
                gateway.terminate()


if __name__ == "__main__":
    main()
