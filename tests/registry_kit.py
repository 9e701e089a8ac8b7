"""Registries on loopback: Debian's, with TLS and tokens, and one that misbehaves to order."""

import base64
import contextlib
import http.server
import json
import re
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse

from harness import wait_until

HUB = "registry-1.docker.io"
USER, PASSWORD = "ada", "pass:word"
LOGIN = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


class Certificate:
    """Its own authority, for loopback and for the names that the proxy leads there."""

    def __init__(self, folder):
        self.key, self.file = folder / "key.pem", folder / "certificate.pem"
        names = f"subjectAltName=IP:127.0.0.1,DNS:{HUB},DNS:auth.docker.io,DNS:registry.test"
        command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
        command += ["-addext", names, "-keyout", self.key, "-out", self.file]
        subprocess.run(command, check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.file, self.key)

    def token(self, repository, actions):
        def encode(data):
            data = data if isinstance(data, bytes) else json.dumps(data).encode()
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        own = base64.b64encode(ssl.PEM_cert_to_DER_cert(self.file.read_text())).decode()
        access = [{"type": "repository", "name": repository, "actions": actions}]
        now = int(time.time())
        claims = {"iss": "test", "aud": "test", "nbf": now - 60, "exp": now + 3600}
        signed = encode({"alg": "RS256", "x5c": [own]}) + b"." + encode(claims | {"access": access})
        command = ["openssl", "dgst", "-sha256", "-sign", self.key]
        return (signed + b"." + encode(subprocess.check_output(command, input=signed))).decode()


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            if self.server.certificate or self.connection.recv(1, socket.MSG_PEEK) != b"\x16":
                super().handle()
            else:  # a TLS greeting, in which there may be no end of line to wait for
                self.connection.recv(4096)
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    def do_GET(self):
        self.form = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        if size := int(self.headers.get("Content-Length", 0)):
            self.form = dict(urllib.parse.parse_qsl(self.rfile.read(size).decode()))
        self.login = self.headers["Authorization"]
        self.server.requests.append(self)
        self.server.log.append((self.path, self.login))
        self.server.answer(self)

    do_POST = do_CONNECT = do_GET

    def reply(self, status, body=b"", cut_at=None, **headers):
        """Returns True. With `cut_at`, hangs up after that much of the body."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None
        return True

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer=None, certificate=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.answer, self.certificate = answer or self.serve, certificate
        if certificate:
            self.socket = certificate.context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        self.requests, self.log = [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def count(self, part):
        return sum(part in path for path, _ in self.log)


class Proxy(Server):
    """Leads the names in `routes` to ports on loopback, and refuses all others."""

    def __init__(self):
        self.routes = {}
        super().__init__()

    def serve(self, request):
        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        port = self.routes.get(request.path.rpartition(":")[0])
        if not port:
            request.reply(403)
            return
        with socket.create_connection(("127.0.0.1", port)) as far:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=[far, request.connection], daemon=True).start()
            pump(request.connection, far)
        request.close_connection = True


class Registry(Server):
    """Serves any repository from one set of blobs. `meddle` may answer first, by returning True."""

    def __init__(self, certificate=None):
        self.blobs, self.tags = {}, {}
        self.meddle = lambda _: False
        super().__init__(certificate=certificate)

    def publish(self, image, tag="latest"):
        self.blobs |= image.blobs
        self.tags[tag] = image.top["digest"]
        return f"{self.host}/app" + ("" if tag == "latest" else f":{tag}")

    def content(self, request):
        name = request.path.rpartition("/")[2]
        return self.blobs.get(self.tags.get(name, name))

    def serve(self, request):
        if self.meddle(request):
            return
        content = self.content(request)
        if content is None:
            request.reply(404, {"errors": [{"message": "manifest unknown"}]})
        elif wanted := request.headers["Range"]:
            start = int(wanted.removeprefix("bytes=").rstrip("-"))
            span = f"bytes {start}-{len(content) - 1}/{len(content)}"
            request.reply(206, content[start:], Content_Range=span)
        else:
            request.reply(200, content)


@contextlib.contextmanager
def real_registry(folder, certificate):
    """Yields its host, and its token service. Only repositories named "private" need a login."""

    def grant(request):
        _, repository, actions = request.form.get("scope", "::").split(":")
        is_known = request.login == f"Basic {LOGIN}" or request.form.get("refresh_token") == "id"
        if not is_known and (request.login or "refresh_token" in request.form):
            return request.reply(401, {"details": "incorrect username or password"})
        allowed = actions.split(",") if is_known else [] if "private" in repository else ["pull"]
        key = "access_token" if request.command == "POST" else "token"
        return request.reply(200, {key: certificate.token(repository, allowed)})

    with Server(grant, certificate) as tokens:
        trust = {"service": "test", "issuer": "test", "rootcertbundle": str(certificate.file)}
        tls = {"certificate": str(certificate.file), "key": str(certificate.key)}
        settings = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": "127.0.0.1:0", "tls": tls},
            "auth": {"token": trust | {"realm": f"{tokens.url}/token"}},
        }
        (folder / "registry.yml").write_text(json.dumps(settings))
        log = folder / "registry.log"
        with log.open("w") as output:
            command = ["docker-registry", "serve", folder / "registry.yml"]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            found = wait_until(lambda: re.search(r"listening on ([\d.:]+)", log.read_text()), 30)
            yield found[1], tokens
        finally:
            process.kill()
            process.wait()


def push(source, destination, *options):
    command = ["skopeo", "--insecure-policy", "copy", "-q", "--dest-tls-verify=false", *options]
    command += ["--dest-creds", f"{USER}:{PASSWORD}", source, f"docker://{destination}"]
    subprocess.run(command, check=True)
