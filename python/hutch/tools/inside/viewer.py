"""The viewer's worker: serves PDFs and pictures as web pages, on loopback. Runs in the sandbox."""

# Only the cache has these packages.
# mypy: disable-error-code="import-not-found, import-untyped"

import base64
import contextlib
import html
import io
import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pypdfium2

from ._worker import Call, Json, Refusal

PICTURES = {
    ".bmp": "image/bmp",
    ".gif": "image/gif",
    ".jpeg": "image/jpeg",
    ".jpg": "image/jpeg",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webp": "image/webp",
}
MAX_PICTURE_SIZE = 32 << 20
PAGES_AT_ONCE = 10
MAX_PAGE_PIXELS = 1200
STYLE = """
body { margin: 0; background: #ddd; font-family: sans-serif; text-align: center }
img, canvas { display: block; max-width: 100%; margin: 12px auto; background-size: cover }
"""
PDFIUM = threading.Lock()  # It must not be entered by two threads.


class ViewError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def show_picture(path: Path) -> str:
    if path.stat().st_size > MAX_PICTURE_SIZE:
        raise ViewError(HTTPStatus.BAD_REQUEST, f"{path} is over {MAX_PICTURE_SIZE >> 20} MiB")
    source = data_url(PICTURES[path.suffix.lower()], path.read_bytes())
    return f'<img src="{source}" alt="{html.escape(path.name)}">'


def show_page(page: pypdfium2.PdfPage) -> str:
    """The page's text is the canvas's content, which puts it in the accessibility tree."""
    picture = page.render(scale=min(1.5, MAX_PAGE_PIXELS / max(page.get_size()))).to_pil()
    png = io.BytesIO()
    picture.save(png, "PNG")
    text = html.escape(page.get_textpage().get_text_bounded())
    style = f"background-image: url({data_url('image/png', png.getvalue())})"
    return f'<canvas width={picture.width} height={picture.height} style="{style}">{text}</canvas>'


def show_pdf(path: Path, first: str) -> str:
    with PDFIUM, contextlib.closing(pypdfium2.PdfDocument(path)) as document:
        count = len(document)
        if not (first.isdecimal() and len(first) < 10 and 1 <= int(first) <= count):
            raise ViewError(HTTPStatus.BAD_REQUEST, f"{path} has pages 1 to {count}")
        numbers = range(int(first), min(int(first) + PAGES_AT_ONCE, count + 1))
        parts = [f"<p>Page {n} of {count}</p>{show_page(document[n - 1])}" for n in numbers]
    if numbers.stop <= count:
        query = html.escape(urlencode({"path": path, "page": numbers.stop}))
        parts.append(f'<p><a href="?{query}">Next pages</a></p>')
    return "".join(parts)


def show(path: Path, page: str) -> str:
    if not path.is_absolute():
        raise ViewError(HTTPStatus.BAD_REQUEST, f"the path must be absolute: {path}")
    if not path.exists():
        raise ViewError(HTTPStatus.NOT_FOUND, f"there is no file {path}")
    if not path.is_file():
        raise ViewError(HTTPStatus.BAD_REQUEST, f"{path} is not a regular file")
    if path.suffix.lower() == ".pdf":
        return show_pdf(path, page)
    if path.suffix.lower() in PICTURES:
        return show_picture(path)
    raise ViewError(HTTPStatus.BAD_REQUEST, f"the viewer shows only .pdf, {', '.join(PICTURES)}")


class Handler(BaseHTTPRequestHandler):
    server: "Server"
    timeout = 60

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        path = Path(query.get("path", ""))
        if not secrets.compare_digest(url.path.encode(), f"/{self.server.token}/view".encode()):
            self.fail(HTTPStatus.FORBIDDEN, "add /view?path=FILE to the viewer's whole URL")
            return
        try:
            body = show(path, query.get("page", "1"))
        except ViewError as error:
            self.fail(error.status, str(error))
        except (OSError, pypdfium2.PdfiumError) as error:
            self.fail(HTTPStatus.INTERNAL_SERVER_ERROR, f"cannot read {path}: {error}")
        else:
            self.send(HTTPStatus.OK, f"File Viewer - {path.name}", body)

    def fail(self, status: HTTPStatus, message: str) -> None:
        self.send(status, status.phrase, f"<h1>Error: {html.escape(message)}</h1>")

    def send(self, status: HTTPStatus, title: str, body: str) -> None:
        page = f"<!doctype html><title>{html.escape(title)}</title><style>{STYLE}</style>{body}"
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode(errors="replace"))

    def log_message(self, format: str, *args: object) -> None:
        """Requests hold the token, so they are not logged."""


class Server(ThreadingHTTPServer):
    # Under the host's network, every user of the machine can connect.
    token = ""


class Worker:
    def __init__(self, settings: Json) -> None:
        self.server: Server | None = None

    def handle(self, request: Json, call: Call) -> Json:
        port = request.get("port", 0)
        if self.server is None or port not in (0, self.server.server_port):
            self.server = self.listen(port)
        server = self.server
        server.token = request.get("token") or server.token
        return {"port": server.server_port, "token": server.token}

    def listen(self, port: int) -> Server:
        try:
            server = Server(("127.0.0.1", port), Handler)
        except OSError as error:
            message = f"the viewer cannot listen on port {port}: {error.strerror}"
            raise Refusal(message, kind="tool_failed") from error
        server.token = secrets.token_hex(16)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        if self.server is not None:
            self.server.shutdown()
            self.server.server_close()
        return server
