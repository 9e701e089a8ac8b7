"""Offers the stdio MCP servers of a sandbox as one MCP server, less the transport.

Runs on the host; the servers run inside, under the tool `mcp`.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable

from hutch.errors import HutchError, StoppedError
from hutch.results import Json
from hutch.sandbox import Sandbox

_SECONDS_TO_LIST = 120  # uvx and npx download the server first
_SECONDS_TO_CALL = 600
_VERSIONS = ("2025-06-18", "2025-03-26", "2024-11-05")
_UNKNOWN_METHOD = -32601


def _is_tool(tool: object) -> bool:
    return (
        isinstance(tool, dict)
        and isinstance(tool.get("name"), str)
        and isinstance(tool.get("inputSchema"), dict)
    )


def _failed(message: str) -> Json:
    return {"content": [{"type": "text", "text": message}], "isError": True}


class McpServers:
    def __init__(self, box: Sandbox) -> None:
        self._box = box
        self._lock = threading.Lock()
        self._servers: dict[str, tuple[Json, list[Json]]] = {}

    def add(self, servers: Iterable[Json]) -> list[str]:
        """Starts those that are new. Returns why each that failed did; those offer no tool."""
        failures = []
        with self._lock:
            for given in servers:
                server = {key: given[key] for key in ("command", "args", "env") if given.get(key)}
                name = str(given.get("name"))
                if name in self._servers and self._servers[name][0] == server:
                    continue
                try:
                    tools = self._list(server)
                except StoppedError:
                    raise
                except HutchError as failure:
                    tools = []
                    failures.append(f"the MCP server {name}: {failure}")
                self._servers = {**self._servers, name: (server, tools)}
        return failures

    def _list(self, server: Json) -> list[Json]:
        reply = self._box.tool("mcp", server=server, action="list", timeout=_SECONDS_TO_LIST)
        return [tool for tool in reply["tools"] if _is_tool(tool)]

    def _offers(self) -> dict[str, tuple[Json, Json]]:
        """As upstream has it: of several servers, each tool's name starts with its server's."""
        servers = self._servers
        return {
            f"{name}_" * (len(servers) > 1) + tool["name"]: (server, tool)
            for name, (server, tools) in servers.items()
            for tool in tools
        }

    def tools(self) -> list[Json]:
        return [{**tool, "name": name} for name, (_, tool) in self._offers().items()]

    def call(self, name: str, arguments: Json, timeout: float | None = None) -> Json:
        """MCP's result. A failure is one too, with `isError`."""
        if name not in (offers := self._offers()):
            return _failed(f"there is no tool {name}")
        server, tool = offers[name]
        request = {"server": server, "tool": tool["name"], "arguments": arguments}
        try:
            reply = self._box.tool(
                "mcp", action="call", timeout=timeout or _SECONDS_TO_CALL, **request
            )
        except StoppedError:
            raise
        except HutchError as failure:
            return _failed(str(failure))
        return dict(reply["result"])

    def answer(self, message: Json) -> Json | None:
        """The JSON-RPC reply to a client's message, or None if it needs none."""
        if "id" not in message or "method" not in message:
            return None
        method, params = message["method"], message.get("params") or {}
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        if method == "initialize":
            wanted = params.get("protocolVersion")
            result: Json = {
                "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "hutch", "version": "1"},
            }
        elif method == "tools/list":
            result = {"tools": self.tools()}
        elif method == "tools/call":
            result = self.call(str(params.get("name")), params.get("arguments") or {})
        elif method == "ping":
            result = {}
        else:
            return reply | {"error": {"code": _UNKNOWN_METHOD, "message": f"no method {method}"}}
        return reply | {"result": result}
