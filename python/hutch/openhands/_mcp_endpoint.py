"""Serves a sandbox's MCP servers on the host's loopback, since OpenHands lists tools only by URL.

This is MCP's streamable HTTP, of which plain JSON replies are enough.
"""

from __future__ import annotations

import hmac
import json
import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hutch.actions import McpServers
from hutch.errors import HutchError

_MAX_REQUEST = 32 << 20
_SECONDS_BETWEEN_POLLS = 0.1


class _Handler(BaseHTTPRequestHandler):
    server: McpEndpoint
    timeout = 60

    def _reply(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self._reply(HTTPStatus.METHOD_NOT_ALLOWED)

    def do_POST(self) -> None:
        key = self.headers.get("X-Session-API-Key", "")
        if not hmac.compare_digest(key.encode(), self.server.key.encode()):
            return self._reply(HTTPStatus.FORBIDDEN)
        try:
            length = int(self.headers.get("Content-Length", ""))
            if not 0 <= length <= _MAX_REQUEST:
                return self._reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            answer = self.server.servers.answer(dict(json.loads(self.rfile.read(length))))
        except HutchError:
            return self._reply(HTTPStatus.SERVICE_UNAVAILABLE)
        except (AttributeError, TypeError, ValueError):
            return self._reply(HTTPStatus.BAD_REQUEST)
        if answer is None:
            return self._reply(HTTPStatus.ACCEPTED)
        return self._reply(HTTPStatus.OK, json.dumps(answer).encode())

    def log_message(self, format: str, *args: object) -> None:
        """OpenHands' terminal is no place for an access log."""


class McpEndpoint(ThreadingHTTPServer):
    def __init__(self, servers: McpServers) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.servers, self.key = servers, secrets.token_hex(24)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(
            target=self.serve_forever, args=(_SECONDS_BETWEEN_POLLS,), daemon=True
        ).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
