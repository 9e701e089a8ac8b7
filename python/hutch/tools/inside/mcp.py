"""The worker of the tool `mcp`: the client of one stdio MCP server, which is its child."""

import json
import os
import select
import shutil
import subprocess
import sys
import time

from ._worker import Call, Crash, Json, Refusal, Spent, describe_end, trusting_environment

_VERSION = "2025-06-18"
_MAX_LINE = 32 << 20
_MAX_PAGES = 1000
_SECONDS_TO_START = 240
_METHOD_NOT_FOUND = -32601


def _launch(server: Json, uv: str, call: Call) -> "subprocess.Popen[bytes]":
    argv = [server["command"], *server["args"]]
    env = trusting_environment() | {"UV_NATIVE_TLS": "1"} | server["env"]
    env["PATH"] = f"{env.get('PATH', os.defpath)}:{uv}:{os.path.dirname(sys.executable)}"
    if argv[:2] == ["uvx", "mcp-server-fetch"]:
        main = f"import sys; sys.path.append({call.need('fetch')!r}); import mcp_server_fetch as m"
        argv[:2] = [sys.executable, "-I", "-c", f"{main}; m.main()"]
        # With Node in sight, it would run `npm install` in the cache, which is read-only.
        env["PATH"] = uv
    if not shutil.which(argv[0], path=env["PATH"]):
        raise Refusal(f"the MCP server's command, {argv[0]}, is not in the sandbox", "tool_failed")
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)


class _Server:
    """Neither of its pipes is ever waited on alone, so a deaf server cannot outlast a timeout."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout
        os.set_blocking(self._input.fileno(), False)
        self._unsent, self._unread = bytearray(), bytearray()
        self._last_id = 0

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def send(self, **message: object) -> None:
        self._unsent += json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        self._write()

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._input.fileno(), self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            raise self._died() from None

    def _died(self) -> Crash:
        try:
            return Crash(f"the MCP server died: {describe_end(self._process.wait(1))}")
        except subprocess.TimeoutExpired:
            return Crash("the MCP server closed its input or output")

    def _read_lines(self) -> list[bytearray]:
        writing = [self._input] if self._unsent else []
        readable, writable, _ = select.select([self._output], writing, [], 0.05)
        if writable:
            self._write()
        data = os.read(self._output.fileno(), 1 << 20) if readable else b""
        if not data and (readable or self.has_ended()):
            raise self._died()
        self._unread += data
        if len(self._unread) > _MAX_LINE:
            raise Crash("the MCP server sent a message of over 32 MiB")
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return lines

    def _take(self, line: bytearray) -> Json | None:
        """The reply to the last request, if this is it."""
        try:
            message = dict(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            return None  # servers print banners
        if "method" not in message:
            return message if message.get("id") == self._last_id else None
        if "id" in message and message["method"] == "ping":
            self.send(id=message["id"], result={})
        elif "id" in message:
            self.send(id=message["id"], error={"code": _METHOD_NOT_FOUND, "message": "not served"})
        return None

    def ask(self, method: str, params: Json, deadline: float, call: Call) -> Json:
        self._last_id += 1
        self.send(id=self._last_id, method=method, params=params)
        while not (replies := [one for line in self._read_lines() if (one := self._take(line))]):
            if method == "initialize":
                call.restart_clock()
            if time.monotonic() > deadline or call.is_abandoned():
                self.send(method="notifications/cancelled", params={"requestId": self._last_id})
                raise Refusal(f"the MCP server did not answer {method} in time", "tool_failed")
        if not isinstance(result := replies[0].get("result"), dict):
            raise Refusal(f"the MCP server refused: {replies[0].get('error')}", "tool_failed")
        return result


class Worker:
    def __init__(self, settings: Json) -> None:
        self._uv = settings["uv"]
        self._server: _Server | None = None

    def _start(self, request: Json, call: Call) -> _Server:
        server = _Server(_launch(request["server"], self._uv, call))
        client = {"name": "hutch", "version": "1"}
        hello = {"protocolVersion": _VERSION, "capabilities": {}, "clientInfo": client}
        try:
            server.ask("initialize", hello, time.monotonic() + _SECONDS_TO_START, call)
        except Refusal as refusal:
            raise Crash(str(refusal)) from None
        server.send(method="notifications/initialized")
        return server

    def handle(self, request: Json, call: Call) -> Json:
        if self._server and self._server.has_ended():
            raise Spent
        server = self._server = self._server or self._start(request, call)
        deadline = time.monotonic() + request.get("timeout", float("inf"))
        if request["action"] == "call":
            params = {"name": request["tool"], "arguments": request.get("arguments", {})}
            return {"result": server.ask("tools/call", params, deadline, call)}
        tools: list[object] = []
        cursor: Json = {}
        for _ in range(_MAX_PAGES):
            page = server.ask("tools/list", cursor, deadline, call)
            tools += page.get("tools", [])
            if not page.get("nextCursor"):
                return {"tools": tools}
            cursor = {"cursor": page["nextCursor"]}
        raise Refusal(f"the MCP server lists over {_MAX_PAGES} pages of tools", "too_large")
