"""`HutchWorkspace`: a workspace of the OpenHands SDK, whose agent server is in a sandbox.

Runs on the host. The agent's loop, its tools and its calls to the model all run inside.
"""

from __future__ import annotations

import contextlib
import http.client
import importlib.metadata
import os
import secrets
import shutil
import socket
import sys
import tempfile
import threading
import time
import weakref
from types import TracebackType
from typing import Any

from openhands.sdk.workspace import RemoteWorkspace
from pydantic import ConfigDict, Field, PrivateAttr

from hutch import images
from hutch.actions import default_network, survey
from hutch.errors import HutchError, InvalidArgumentError, ToolError, UnsupportedError
from hutch.openhands import _agent_server
from hutch.openhands._docker_options import as_list, own_platform
from hutch.results import Json
from hutch.sandbox import Sandbox

_LOOPBACK = "127.0.0.1"
_OWN_OPTIONS = ("image", "workdir", "command", "service", "stay", "url", "api_key")
_SERVER_PORT, _EDITOR_PORT = 60000, 60001  # out of the way of the agent's own servers
_QUOTED_CHARACTERS = 4000


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _is_ready(port: int) -> bool:
    """Unlike urllib and httpx, this ignores the proxy variables."""
    with contextlib.closing(http.client.HTTPConnection(_LOOPBACK, port, timeout=2)) as server:
        try:
            server.request("GET", "/health")
            return server.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False


def _output(event: Json) -> str:
    """What a background command wrote, with no control character that a terminal would obey."""
    text = event.get("stdout", "") + event.get("stderr", "")
    return "".join(each for each in text if each.isprintable() or each in "\n\t")


def _relay_output(box: Sandbox) -> None:
    with contextlib.suppress(HutchError):
        for event in box.follow_events():
            for line in _output(event).splitlines():
                print(f"[hutch] {line}", file=sys.stderr)


class HutchWorkspace(RemoteWorkspace):
    """Takes the place of DockerWorkspace, and has its fields: see docs/openhands-sdk.md."""

    model_config = ConfigDict(extra="forbid")

    host: str = ""
    working_dir: str = "/workspace"
    base_image: str | None = None
    """Any image. The server, at this client's version, comes from the cache of tools."""
    server_image: str | None = None
    """An image whose entrypoint is the server."""
    enable_browser: bool = True
    options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """More arguments of hutch.Sandbox, such as `memory` and `allow_host`."""

    host_port: int | None = None
    forward_env: list[str] = Field(default_factory=lambda: ["DEBUG"])
    volumes: list[str] = Field(default_factory=list)
    detach_logs: bool = False
    platform: str | None = None
    extra_ports: bool = False
    enable_gpu: bool = False
    cleanup_image: bool = False
    network: str | None = None
    health_check_timeout: float = Field(default=120, gt=0)

    _box: Sandbox = PrivateAttr()
    _sockets: str | None = PrivateAttr(default=None)

    @property
    def sandbox(self) -> Sandbox:
        """For what the SDK has no method for, such as publish(), stats() and snapshot()."""
        return self._box

    def model_post_init(self, context: Any) -> None:
        self._check()
        self.api_key = self.api_key or secrets.token_urlsafe(32)
        options = self._sandbox_options()
        shares_network = options.get("net") == "host"
        port = (self.host_port or _free_port()) if shares_network else _SERVER_PORT
        arguments = ["--host", _LOOPBACK, "--port", str(port)]
        if self.server_image:
            options["env"] += as_list(self._server_variables())
            self._box = Sandbox(self.server_image, command=arguments, **options)
        else:
            self._box = Sandbox(self.base_image, **options)
        weakref.finalize(self, self._box.close)
        try:
            self.host_port = port if shares_network else self._publish()
            self._start_server(arguments)
            self._wait_for_server(self.host_port)
        except BaseException:
            self._box.close()
            raise
        self.host = f"http://{_LOOPBACK}:{self.host_port}"
        super().model_post_init(context)

    def _check(self) -> None:
        if self.base_image and self.server_image:
            raise InvalidArgumentError("give base_image or server_image, not both")
        if self.extra_ports and not self.server_image:
            raise InvalidArgumentError(
                "extra_ports needs a server_image; use workspace.sandbox.tool('vscode')"
            )
        for name in _OWN_OPTIONS:
            if name in self.options:
                raise InvalidArgumentError(f"options cannot have {name}: HutchWorkspace sets it")
        own = own_platform()
        if self.platform not in (None, own):
            raise UnsupportedError(
                f"platform is {self.platform}, but hutch emulates nothing and this machine is {own}"
            )

    def _sandbox_options(self) -> Json:
        options = dict(self.options)
        passed_on = [name for name in self.forward_env if name in os.environ]
        options["env"] = passed_on + as_list(options.get("env"))
        options["volume"] = self.volumes + as_list(options.get("volume"))
        if self.enable_gpu:
            options.setdefault("gpus", "all")
        if self.network:
            modes = {"host": "host", "none": "none", "bridge": "nat"}
            options.setdefault("net", modes.get(self.network, f"private:{self.network}"))
        if survey(options.get("level")).level == "confined":
            if options.get("net") != "host":
                raise UnsupportedError(
                    "a confined sandbox has no network of its own for the agent server; give "
                    'network="host", under which the agent reaches all that this machine does. '
                    "`hutch doctor` shows the way to the full level"
                )
            # $TMPDIR is too long a path for tmux's socket, and the server would then try /tmp.
            self._sockets = tempfile.mkdtemp(prefix="hutch-", dir="/tmp")
            # TemporaryDirectory may chmod what a link of the sandbox's leads to.
            weakref.finalize(self, shutil.rmtree, self._sockets, ignore_errors=True)
            options["volume"].append(f"{self._sockets}:{self._sockets}")
            options["env"].append(f"TMUX_TMPDIR={self._sockets}")
            chosen = "working_dir" in self.model_fields_set
            return options | {"workdir": self.working_dir if chosen else None}
        if not {"net", "allow_host", "policy"} & options.keys():
            options |= default_network()
        # The server of an image keeps its records beneath the directory that the image names.
        return options | {"workdir": None if self.server_image else self.working_dir}

    def _server_variables(self) -> dict[str, str]:
        return _agent_server.QUIET | {
            "OH_SESSION_API_KEYS_0": str(self.api_key),
            "OH_SECRET_KEY": _agent_server.new_secret(),
            "OH_ENABLE_BROWSER": str(self.enable_browser).lower(),
            "OH_PRELOAD_TOOLS": str(self.enable_browser).lower(),
            "OH_ENABLE_VSCODE": str(self.extra_ports).lower(),
            "OH_VSCODE_PORT": str(_EDITOR_PORT),
            "OPENHANDS_SUPPRESS_BANNER": "1",
            # Chromium's own sandbox needs namespaces, which hutch's forbids.
            "IN_DOCKER": "true",
        }

    def _publish(self) -> int:
        port = self._box.publish(_SERVER_PORT, host_port=self.host_port or 0).host_port
        if self.extra_ports:
            self._box.publish(_EDITOR_PORT, host_port=port + 1)
        return port

    def _start_server(self, arguments: list[str]) -> None:
        if self.detach_logs:
            threading.Thread(target=_relay_output, args=(self._box,), daemon=True).start()
        if self.server_image:
            return
        if self._box.level == "confined" and "working_dir" not in self.model_fields_set:
            made = self._box.exec(["sh", "-c", "mkdir workspace && cd workspace && pwd"])
            self.working_dir = made.check().stdout.strip()
        _agent_server.start(
            self._box,
            importlib.metadata.version("openhands-sdk"),
            arguments,
            browser=self.enable_browser,
            env=self._server_variables(),
            cwd=self.working_dir,
        )

    def _wait_for_server(self, port: int) -> None:
        deadline = time.monotonic() + self.health_check_timeout
        while not _is_ready(port):
            events = self._box.events()
            server = [event["id"] for event in events if event["event"] == "command"][-1:]
            ends = [
                event for event in events if event["event"] == "exit" and [event["id"]] == server
            ]
            if ends:
                memory = ", out of memory" if ends[0].get("oom") else ""
                cause = f"ended with status {ends[0]['exit_code']}{memory}"
            elif time.monotonic() > deadline:
                cause = f"gave no answer in {self.health_check_timeout:g} s (health_check_timeout)"
            else:
                time.sleep(0.1)
                continue
            said = "".join(map(_output, events))[-_QUOTED_CHARACTERS:]
            raise ToolError(f"the agent server {cause}\n{said}".strip())

    def pause(self) -> None:
        """Freezes every process of the sandbox."""
        self._box.pause()

    def resume(self) -> None:
        """Wakes them."""
        self._box.resume()

    def cleanup(self) -> None:
        """Removes the sandbox, as do leaving `with`, dropping this, and the process's end."""
        self.reset_client()
        self._box.close()
        if self._sockets:
            shutil.rmtree(self._sockets, ignore_errors=True)
        image = self.server_image or self.base_image
        if self.cleanup_image and image:
            self.cleanup_image = False
            images.remove(image)

    def __enter__(self) -> HutchWorkspace:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            super().__exit__(kind, error, trace)
        finally:
            self.cleanup()
