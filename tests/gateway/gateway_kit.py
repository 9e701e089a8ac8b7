"""Runs `hutch serve` on a store of its own."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
from harness import wait_until
from websockets.sync.client import connect

import hutch

KEY = "the-key-of-the-gateway"
SECRET = "only-the-gateway-knows"
# The machine's load must not decide a test.
ROOMY = ("--spare-memory=none", "--spare-disk=none")


def with_own_debian(caller):
    """The caller, with a new store whose image is hard links to the shared one."""
    folder = caller.home.parent / f"gateway-{os.urandom(4).hex()}"
    folder.mkdir()
    os.chown(folder, caller.uid, -1)
    own = type(caller)(caller.program, caller.kind, caller.uid, folder)
    own("image", "ls")
    [layers] = [i["layers"] for i in caller.json("image", "ls") if i["name"] == "debian"]
    for path in [*(f"layers/{layer}" for layer in layers), "images/debian.json"]:
        subprocess.run(["cp", "-a", "--link", caller.home / path, folder / path], check=True)
    return own


def remove_sandboxes(caller):
    if names := [facts["name"] for facts in caller.json("ls")]:
        caller("rm", "-f", *names)


def install_package(program):
    """Puts the package beside the program, where any user can read it."""
    folder = program.parent.parent / "python"
    shutil.copytree(Path(hutch.__file__).parent, folder / "hutch", dirs_exist_ok=True)
    compileall.compile_dir(folder, quiet=1)
    entry = program.with_name("hutch-python")
    entry.write_text(f'#!/bin/sh\nPYTHONPATH={folder} exec {sys.executable} -m hutch.cli "$@"\n')
    entry.chmod(0o755)


class Gateway:
    def __init__(self, caller, *flags, env=None):
        self.caller, self._flags = caller, [*ROOMY, *flags]
        self._env = {"HUTCH_API_KEY": KEY, "GATEWAY_SECRET": SECRET} if env is None else env
        self._log = caller.folder() / "log"
        self._start("--listen=0")
        self.place = {"url": self.url, "api_key": KEY}
        self.http, self.keyless = self.client(KEY), self.client(None)

    def _start(self, listen):
        with self._log.open("a") as log:
            self.process = self.caller.popen(
                "serve", listen, *self._flags, env=self._env, stdout=subprocess.PIPE, stderr=log
            )
        with self.process.stdout:
            self.url = self.process.stdout.readline().decode().strip()
        assert self.url, self.log

    @property
    def log(self):
        return self._log.read_text()

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False
        )

    def sandbox(self, *image, **options):
        return hutch.Sandbox(*image, **options, **self.place)

    def names(self):
        return [facts["name"] for facts in hutch.list_sandboxes(**self.place)]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def start_again(self):
        self._start(f"--listen={self.url.removeprefix('http://')}")

    def close(self):
        self.http.close()
        self.keyless.close()
        self.kill()
        remove_sandboxes(self.caller)
        assert "Traceback" not in self.log, self.log


def await_server(gateway, box, port):
    path = f"/v1/sandboxes/{box.name}/ports/{port}/"
    wait_until(lambda: gateway.http.get(path).status_code != 502, 60)


def start_server(gateway, box, port=8000):
    """Runs inner_server.py in a sandbox."""
    box.write("/server.py", Path(__file__).with_name("inner_server.py").read_text())
    box.spawn(["python3", "/server.py", str(port)])
    await_server(gateway, box, port)


def connect_websocket(gateway, path, key=None, **options):
    url = gateway.url + path if path.startswith("/") else path
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return connect(url.replace("http", "ws", 1), additional_headers=headers, proxy=None, **options)


def start_runtime(gateway, session, *flags, **body):
    """As OpenHands' RemoteRuntime asks. With no network, `plain` goes without git and the like."""
    gateway.caller("image", "tag", "debian", "plain")
    command = ["python", "-m", "openhands.runtime.action_execution_server", "60000", *flags]
    request = {"image": "plain", "command": command, "session_id": session, **body}
    return gateway.http.post("/start", json=request)
