"""A server for a sandbox. It tells what it was sent, and answers as the query asks."""

import base64
import hashlib
import http.server
import json
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        with open("/requests", "a") as log:
            log.write(f"{self.path}\n")
        query = dict(parse_qsl(urlsplit(self.path).query))
        status = int(query.pop("status", 200))
        if self.headers.get("Upgrade") and status == 200:
            return self.echo_frames()
        if "endless" in query:
            return self.write_forever()
        seen = {"verb": self.command, "path": self.path, "headers": dict(self.headers)}
        seen["body"] = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = (
            Path(query.pop("file")).read_bytes() if "file" in query else json.dumps(seen).encode()
        )
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **query}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def write_forever(self):
        self.send_response(200)
        self.end_headers()
        try:
            while self.wfile.write(b"more\n"):
                time.sleep(0.02)
        finally:
            Path("/hung-up").touch()

    def echo_frames(self):
        """First says what it was sent. Each frame is under 126 bytes."""
        proof = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        accept = base64.b64encode(hashlib.sha1(proof.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        if offered := self.headers.get("Sec-WebSocket-Protocol"):
            self.send_header("Sec-WebSocket-Protocol", offered)
        self.end_headers()
        kind, data = 0x81, f"{self.path} {self.headers.get('Authorization')}".encode()
        while True:
            if data == b"close":
                kind, data = 0x88, (4001).to_bytes(2, "big")
            self.wfile.write(bytes([kind, len(data)]) + data)
            if kind == 0x88:
                self.close_connection = True
                return
            kind, size, *mask = self.rfile.read(6)
            data = bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(size & 0x7F)))


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
