"""`NativeRuntime`: the runtime of openhands-ai 0.57 to 0.62. Runs in OpenHands' own process."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import json
import os
import shutil
import sys
import tempfile
import threading
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from openhands.core.config.mcp_config import MCPConfig, MCPSHTTPServerConfig, MCPStdioServerConfig
from openhands.core.exceptions import (
    AgentRuntimeBuildError,
    AgentRuntimeDisconnectedError,
    AgentRuntimeNotFoundError,
    AgentRuntimeUnavailableError,
)
from openhands.events.action import Action, CmdRunAction, FileEditAction, MCPAction
from openhands.events.event import EventSource, FileEditSource
from openhands.events.observation import ErrorObservation, MCPObservation, Observation
from openhands.events.serialization import event_to_dict, observation_from_dict
from openhands.runtime.base import Runtime
from openhands.runtime.runtime_status import RuntimeStatus

from hutch.actions import Executor
from hutch.actions.browse import announce_viewer
from hutch.errors import HutchError, PausedError, StoppedError, ToolError
from hutch.openhands import _conversation
from hutch.openhands._app_server import defer_docker
from hutch.openhands._instructions import instructions
from hutch.openhands._mcp_endpoint import McpEndpoint
from hutch.openhands._settings import port_range
from hutch.sandbox import Sandbox

_SECONDS_FOR_EDITOR = 15


class NativeRuntime(Runtime):
    """Gives each conversation a hutch sandbox. docs/openhands.md has its settings."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        # Runtime.__init__ hands `close` and `on_event` out before it returns.
        self._executor: Executor | None = None
        self._layout: _conversation.Layout | None = None
        self._endpoint: McpEndpoint | None = None
        self._viewer_url: str | None = None
        self._is_closed = False
        self._setup_lock = threading.Lock()
        self._setups: dict[int, Observation] = {}
        self._editor: threading.Thread | None = None
        self._has_editor_failed = False
        if len(arguments) < 9:
            named.setdefault("headless_mode", True)
        super().__init__(*arguments, **named)

    # The sandbox's life

    async def connect(self) -> None:
        if self._is_closed:
            self._is_closed = False
            atexit.register(self.close)
        self.set_runtime_status(RuntimeStatus.STARTING_RUNTIME)
        try:
            await asyncio.to_thread(self._connect)
        except HutchError as failure:
            self.close()
            is_build = isinstance(failure, ToolError)
            kind = AgentRuntimeBuildError if is_build else AgentRuntimeUnavailableError
            raise kind(f"hutch: {failure}") from failure
        if not self.attach_to_existing:
            self.set_runtime_status(RuntimeStatus.READY)
        self._runtime_initialized = True

    def _connect(self) -> None:
        box = _conversation.find(self.sid)
        if box:
            _conversation.wake(box, port_range(self.config))
        elif self.attach_to_existing:
            raise AgentRuntimeNotFoundError(f"the conversation {self.sid} has no sandbox")
        else:
            box = _conversation.create(
                self.sid,
                self.config,
                self.vscode_enabled,
                warn=lambda message: self.log("warning", message),
                on_build=lambda: self.set_runtime_status(RuntimeStatus.BUILDING_RUNTIME),
            )
            self.set_runtime_status(RuntimeStatus.RUNTIME_STARTED)
        self._take(box)
        if self._is_closed:  # while the image was being made
            self._is_closed = False
            raise StoppedError("the runtime was closed before it had connected")
        self.setup_initial_env()

    def _take(self, box: Sandbox) -> None:
        layout = self._layout = _conversation.Layout(box)
        self.config.workspace_mount_path_in_sandbox = layout.workspace
        self._executor = Executor(
            box,
            layout.workspace,
            browser=self.config.enable_browser,
            idle_timeout=layout.idle_timeout,
        )
        self._editor = None
        if self.config.enable_browser and not self.attach_to_existing:
            self._viewer_url = announce_viewer(box)
            # Upstream has it from the start. In a read-only workspace, only downloads fail.
            box.exec(["mkdir", "-p", f"{layout.workspace}/.downloads"])

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Executor]:
        if self._executor is None:
            raise AgentRuntimeDisconnectedError("the runtime is not connected")
        try:
            yield self._executor
        except (StoppedError, PausedError) as failure:
            raise AgentRuntimeDisconnectedError(f"hutch: {failure}") from failure

    @property
    def sandbox(self) -> Sandbox:
        """The conversation's sandbox: for its stats, a snapshot or a fork."""
        with self._connected() as executor:
            return executor.box

    def close(self, rm_all_containers: bool | None = None) -> None:
        """Stops the sandbox and keeps its files, unless it is to be kept alive."""
        if self._is_closed:
            return
        self._is_closed = True
        atexit.unregister(self.close)
        if self._endpoint:
            self._endpoint.close()
            self._endpoint = None
        if not self._executor or self.attach_to_existing or self.config.sandbox.keep_runtime_alive:
            return
        _conversation.stop(self._executor.box)
        if rm_all_containers is None:
            rm_all_containers = self.config.sandbox.rm_all_containers
        if rm_all_containers:
            _conversation.stop_all()

    def pause(self) -> None:
        """As the Docker runtime's: it ends every process."""
        _conversation.stop(self.sandbox)

    def resume(self) -> None:
        _conversation.wake(self.sandbox, port_range(self.config))
        self._take(self.sandbox)

    @classmethod
    def setup(cls, config: object, headless_mode: bool = False) -> None:
        """The web server calls this as it starts."""
        defer_docker()

    @classmethod
    async def delete(cls, conversation_id: str) -> None:
        await asyncio.to_thread(_conversation.remove, conversation_id)

    # Actions

    def _execute(self, action: Action) -> Observation:
        if action.timeout is None:
            # Not set_hard_timeout(), which would undo `blocking`.
            wire = event_to_dict(action) | {"timeout": self.config.sandbox.timeout}
        else:
            wire = event_to_dict(action)
        with self._connected() as executor:
            observation = observation_from_dict(executor.execute(wire))
        observation._cause = action.id  # type: ignore[attr-defined]
        return observation

    run_ipython = read = write = browse = browse_interactive = _execute

    def run(self, action: CmdRunAction) -> Observation:
        if action.source != EventSource.ENVIRONMENT or action.id == action.INVALID_ID:
            return self._execute(action)
        # OpenHands both publishes .openhands/setup.sh as an event and runs it, so it comes twice.
        with self._setup_lock:
            if action.id not in self._setups:
                self._setups[action.id] = self._execute(action)
            return self._setups[action.id]

    def edit(self, action: FileEditAction) -> Observation:
        if action.impl_source == FileEditSource.LLM_BASED_EDIT:
            return self.llm_based_edit(action)
        return self._execute(action)

    def add_env_vars(self, env_vars: dict[str, str]) -> None:
        """Unlike the base's, it starts no kernel, and keeps the values out of commands."""
        with self._connected() as executor:
            executor.add_env({name.upper(): str(value) for name, value in env_vars.items()})

    # Files

    def list_files(self, path: str | None = None) -> list[str]:
        with self._connected() as executor:
            return executor.list_files(path)

    def copy_to(self, host_src: str, sandbox_dest: str, recursive: bool = False) -> None:
        source = os.fspath(host_src)
        if not os.path.exists(source):
            raise FileNotFoundError(f"Source file {source} does not exist")
        if os.path.isdir(source) and not recursive:
            raise IsADirectoryError(f"{source} is a directory; pass recursive=True")
        with self._connected() as executor, tempfile.TemporaryDirectory() as folder:
            if os.path.isdir(source):
                name = "" if source.endswith("/") else os.path.basename(source)
                executor.upload(f"{source}/.", os.path.join(sandbox_dest, name))
            elif source.endswith(".zip"):
                executor.upload_zip(source, sandbox_dest)
            elif os.path.islink(source):
                executor.upload(shutil.copy(source, folder), sandbox_dest)
            else:
                executor.upload(source, sandbox_dest)

    def copy_from(self, path: str) -> Path:
        descriptor, name = tempfile.mkstemp(suffix=".zip")
        try:
            with open(descriptor, "wb") as archive, self._connected() as executor:
                executor.download_zip(os.fspath(path), archive)
        except BaseException:
            os.unlink(name)
            raise
        return Path(name)

    # MCP

    def get_mcp_config(
        self, extra_stdio_servers: list[MCPStdioServerConfig] | None = None
    ) -> MCPConfig:
        config = self.config.mcp.model_copy(deep=True)
        servers = [*config.stdio_servers, *(extra_stdio_servers or [])]
        with self._connected() as executor:
            for failure in executor.mcp.add(server.model_dump(mode="json") for server in servers):
                self.log("warning", failure)
            if executor.mcp.tools():
                endpoint = self._endpoint = self._endpoint or McpEndpoint(executor.mcp)
                config.shttp_servers.append(
                    MCPSHTTPServerConfig(url=endpoint.url, api_key=endpoint.key)
                )
        return config

    async def call_tool_mcp(self, action: MCPAction) -> Observation:
        from openhands.mcp.utils import call_tool_mcp, create_mcp_clients  # it imports runtimes

        await asyncio.to_thread(self.get_mcp_config)
        with self._connected() as executor:
            if any(tool["name"] == action.name for tool in executor.mcp.tools()):
                call = (action.name, action.arguments, action.timeout)
                result = await asyncio.to_thread(executor.mcp.call, *call)
                content = json.dumps({"isError": False, **result})
                return MCPObservation(content, name=action.name, arguments=action.arguments)
        outside = self.config.mcp
        clients = await create_mcp_clients(outside.sse_servers, outside.shttp_servers, self.sid)
        try:
            return await call_tool_mcp(clients, action)
        except ValueError:
            return ErrorObservation(f"No MCP server has the tool {action.name}.")

    # What the user's browser and the prompt are told

    def _url(self, port: int) -> str:
        base = urllib.parse.urlsplit(self.config.sandbox.local_runtime_url)
        host = os.environ.get("DOCKER_HOST_ADDR") or base.hostname
        # OpenHands' own image sets that name for itself. A browser does not know it.
        host = "localhost" if host in (None, "host.docker.internal") else str(host)
        return f"{base.scheme or 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    @property
    def web_hosts(self) -> dict[str, int]:
        ports = self._layout.app_ports if self._layout else []
        return {self._url(outside): inside for outside, inside in ports}

    def _start_editor(self, layout: _conversation.Layout, port: int) -> None:
        shared = self.config.sandbox.runtime_binding_address
        try:
            self.sandbox.tool(
                "vscode",
                port=port,
                token=layout.editor_token,
                folder=layout.workspace,
                address=shared if layout.shares_network else "127.0.0.1",
            )
        except HutchError as failure:
            self._has_editor_failed = True
            self.log("warning", f"cannot start VS Code: {failure}")

    @property
    def vscode_url(self) -> str | None:
        """Asking starts the editor. Its first install goes on after this has returned."""
        layout = self._layout
        if not (self.vscode_enabled and layout and layout.editor_port):
            return None
        outside, inside = layout.editor_port
        if not (self._editor and self._editor.is_alive()):
            self._has_editor_failed = False
            self._editor = threading.Thread(
                target=self._start_editor, args=(layout, inside), daemon=True
            )
            self._editor.start()
            # The web server asks on its event loop, so this must not take long.
            self._editor.join(_SECONDS_FOR_EDITOR)
        query = urllib.parse.urlencode(
            {"tkn": layout.editor_token, "folder": layout.workspace}, safe="/"
        )
        return None if self._has_editor_failed else f"{self._url(outside)}/?{query}"

    @property
    def additional_agent_instructions(self) -> str:
        if not self._layout:
            return ""
        return instructions(self._layout, self.sandbox.level, self._viewer_url)


# When this module is imported before OpenHands, the search for runtimes finds it half made.
vars(sys.modules["openhands.runtime"]).get("_ALL_RUNTIME_CLASSES", {})["native"] = NativeRuntime
