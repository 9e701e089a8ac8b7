"""The editor's worker: starts vscode.mjs, and again if it has ended. Runs in the sandbox."""

import json
import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

from ._worker import Call, Crash, Json, Refusal, describe_end

FIRST_SETTINGS = {
    "chat.disableAIFeatures": True,
    "telemetry.telemetryLevel": "off",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.startupEditor": "none",
}


class Worker:
    def __init__(self, settings: Json) -> None:
        self.prefix = Path(settings["prefix"])
        try:
            subprocess.check_call([self.prefix / "bin/node", "-v"], stdout=subprocess.DEVNULL)
        except (OSError, subprocess.CalledProcessError):
            raise Crash("VS Code needs an image with glibc 2.28 or later") from None
        self.program = settings["program"]
        self.server: subprocess.Popen[bytes] | None = None
        self.serves = {"address": "127.0.0.1", "port": 0, "token": secrets.token_hex(16)}

    def handle(self, request: Json, call: Call) -> Json:
        folder = os.path.abspath(request.get("folder", "."))
        if not os.path.isdir(folder):
            raise Refusal(f"there is no folder {folder}", kind="not_found")
        wanted = {name: request.get(name) or value for name, value in self.serves.items()}
        if self.server is None or self.server.poll() is not None or wanted != self.serves:
            self.stop()
            self.start(wanted)
        return self.serves | {"folder": folder}

    def stop(self) -> None:
        if self.server is not None:
            self.server.communicate()
            self.server = None

    def start(self, wanted: Json) -> None:
        data = make_data_folder()
        shell = shutil.which("bash") or "/bin/sh"
        ready, report = os.pipe()
        with open(ready, "rb") as news:
            with open(report, "wb"), listen(wanted["address"], wanted["port"]) as listener:
                self.serves = wanted | {"port": listener.getsockname()[1]}
                settings = {
                    "module": str(self.prefix / "share/code-server/lib/vscode/out/server-main.js"),
                    "data": str(data),
                    "token": wanted["token"],
                    "listener": listener.fileno(),
                    "ready": report,
                }
                self.server = subprocess.Popen(
                    [self.prefix / "bin/node", self.program],
                    stdin=subprocess.PIPE,
                    bufsize=0,
                    pass_fds=[listener.fileno(), report],
                    env={"SHELL": shell, **os.environ, "VSCODE_AGENT_FOLDER": str(data)},
                )
            # Not in the arguments, which all can read at the confined level.
            assert self.server.stdin is not None
            self.server.stdin.write(json.dumps(settings).encode() + b"\n")
            if not news.read(1):
                raise Crash(f"VS Code did not start: {describe_end(self.server.wait())}")


def listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return socket.create_server((address, port), family=family)
    except OSError as error:
        message = f"VS Code cannot listen on port {port} of {address}: {error.strerror}"
        raise Refusal(message, kind="tool_failed") from error


def make_data_folder() -> Path:
    """Settings and extensions are the user's, and stay out of the workspace."""
    data = Path.home() / ".local/share/hutch-vscode"
    settings = data / "User/settings.json"
    try:
        settings.parent.mkdir(parents=True, exist_ok=True)
        if not settings.exists():
            settings.write_text(json.dumps(FIRST_SETTINGS, indent=4) + "\n")
    except OSError as error:
        raise Refusal(f"VS Code needs a writable $HOME: {error}", kind="tool_failed") from error
    return data
