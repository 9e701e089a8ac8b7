"""A small world for the network's tests: a host to run hutch on, and an internet with real servers.
Nothing in it has a route out, and every address that the tests try is one of its own.

A test file lists this in `pytest_plugins`. Its tests take `world`, and `online` for the least
privileged caller on that host; `world.adopt` moves any other caller there. PYTEST_DONT_REWRITE
"""

import json
import os
import subprocess
import sys

import pytest
from harness import Process, wait_until
from networks import HOST_V4, HOST_V6, SERVER_V4, SERVER_V6, host_and_internet, nginx_command

OTHER_V4 = "198.51.100.7"
PRIVATE_V4, PRIVATE_V6, METADATA = "10.9.8.7", "fd77::7", "169.254.169.254"
# The internet answers on each of these, so that only hutch can be what refuses them.
GUARDED = [PRIVATE_V4, "172.31.0.7", "192.168.0.7", "100.64.0.7", "169.254.0.7", METADATA]
GUARDED += [PRIVATE_V6, "fd00:ec2::254", "64:ff9b::a09:807", "2002:a09:807::1"]
NAMES = {
    "site.test": f"{SERVER_V4},{SERVER_V6}",
    "a.site.test": SERVER_V4,
    "v6.test": SERVER_V6,
    "other.test": OTHER_V4,
    "notsite.test": OTHER_V4,
    "private.test": f"{PRIVATE_V4},{PRIVATE_V6}",
    "metadata.test": METADATA,
    "loopback.test": "127.0.0.1",
    "own.test": f"{HOST_V4},{HOST_V6}",
    "mapped.test": f"::ffff:{PRIVATE_V4}",
    "short.corp.test": SERVER_V4,
}
LONG_TEXT = ",".join(letter * 250 for letter in "abcdefghijklmnopqrstuvwx")
HOST_PORTS = (8000, 8001)
ECHO_PORT, LATE_READER_PORT, RESET_PORT, UPSTREAM_PORT = 7000, 7001, 7002, 3128
UPSTREAM = f"http://user:pa%2Ess@127.0.0.1:{UPSTREAM_PORT}"

# UDP: an echo. TCP: the digest of all that was sent, once it has ended. The late reader closes its
# own side first, reads slowly, and keeps its digest for whoever sends "?" by UDP. The last
# resets a connection at its first byte.
ECHO_SERVER = f"""
import hashlib, socket, struct, threading, time
digest = b""
def udp(family):
    server = socket.socket(family, socket.SOCK_DGRAM)
    server.bind(({SERVER_V4!r} if family == socket.AF_INET else {SERVER_V6!r}, {ECHO_PORT}))
    while True:
        data, peer = server.recvfrom(65535)
        server.sendto(b"=" + digest if data == b"?" else data, peer)
def tcp(port):
    global digest
    server = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    while True:
        with server.accept()[0] as client:
            is_late = port == {LATE_READER_PORT}
            if is_late:
                client.shutdown(socket.SHUT_WR)
            if port == {RESET_PORT}:
                client.recv(1)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                continue
            total = hashlib.sha256()
            while data := client.recv(65536):
                total.update(data)
                time.sleep(0.002 * is_late)
            if is_late:
                digest = total.hexdigest().encode()
            else:
                client.sendall(total.hexdigest().encode())
for family in socket.AF_INET, socket.AF_INET6:
    threading.Thread(target=udp, args=[family]).start()
for port in {ECHO_PORT}, {LATE_READER_PORT}, {RESET_PORT}:
    threading.Thread(target=tcp, args=[port]).start()
"""


def url(host, port=80, path="/hello"):
    return f"http://[{host}]:{port}{path}" if ":" in host else f"http://{host}:{port}{path}"


class World:
    """`www` is served on ports 80, 8080 and 443 of the internet, with `certificate` for site.test.
    /hello answers with the address and the Host that were asked for. The host has services of its
    own on HOST_PORTS, a name server on its loopback, and a proxy at UPSTREAM."""

    def __init__(self, folder, host, internet):
        self.folder, self.host, self.internet = folder, host, internet
        self.www = folder / "www"
        self.www.mkdir()
        self.certificate = self.www / "certificate.pem"
        internet.ip(*(f"address add {address} dev lo" for address in [OTHER_V4, *GUARDED]))
        self.start_web_servers()
        self.start_name_server()
        self.start_upstream()
        internet.serve(sys.executable, "-c", ECHO_SERVER)
        wait_until(lambda: host.listens([53, UPSTREAM_PORT, *HOST_PORTS]), 30)
        wait_until(lambda: internet.listens([80, 443, ECHO_PORT, LATE_READER_PORT, RESET_PORT]), 30)

    def start_web_servers(self):
        key = self.folder / "key.pem"
        make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site"
        names = ["-addext", "subjectAltName=DNS:site.test"]
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run([*make.split(), *names, *files], check=True, capture_output=True)
        site = f"""server {{
            listen [::]:80 ipv6only=off backlog=4096; listen [::]:8080 ipv6only=off;
            listen [::]:443 ipv6only=off ssl;
            ssl_certificate {self.certificate}; ssl_certificate_key {key};
            root {self.www}; autoindex on; types {{ text/html html; }}
            access_log {self.folder}/requests;
            location /hello {{ return 200 "hello $http_host"; }}
            location /uploads/ {{ dav_methods PUT; create_full_put_path on; }}
        }}"""
        self.internet.serve(*nginx_command(self.folder / "site", site))
        listen = "".join(f"listen [::]:{port} ipv6only=off;" for port in HOST_PORTS)
        own = f'server {{ {listen} return 200 "hello from the host"; }}'
        self.host.serve(*nginx_command(self.folder / "own", own))

    def start_name_server(self):
        files = {
            "resolv.conf": "search corp.test\nnameserver 127.0.0.54\nnameserver 127.0.0.53\n",
            "hosts": f"127.0.0.1 localhost\n#{OTHER_V4} listed.test\n{SERVER_V4} Listed.test\r\n",
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            self.host.replace_file(f"/etc/{name}", self.folder / name)
        self.host.serve(
            *("dnsmasq", "-k", "-C", "/dev/null", "--pid-file=", "--user=root", "--group=root"),
            *("--no-resolv", "--no-hosts", "--local=/#/"),
            *("--bind-interfaces", "--listen-address=127.0.0.53"),
            *("--log-queries", f"--log-facility={self.folder}/queries"),
            *(f"--host-record={name},{addresses}" for name, addresses in NAMES.items()),
            f"--txt-record=long.test,{LONG_TEXT}",
        )

    def start_upstream(self):
        settings = self.folder / "tinyproxy.conf"
        settings.write_text(
            f"Port {UPSTREAM_PORT}\nListen 127.0.0.1\nBasicAuth user pa.ss\nLogLevel Connect\n"
            f'Timeout 60\nConnectPort 443\nLogFile "{self.folder}/upstream"\n'
        )
        self.host.serve("tinyproxy", "-d", "-c", settings)

    def log(self, name):
        """What a server has logged: "requests", "queries" or "upstream"."""
        return (self.folder / name).read_text()

    def adopt(self, hutch, machine=None):
        """From now on, that caller's programs run on this world's host."""

        def spawn(argv, env=None, cwd="/", **options):
            ids = [f"--setuid={hutch.uid}", f"--setgid={hutch.uid}", f"--wdns={cwd}"]
            command = (machine or self.host).command(*ids, *argv)
            options.setdefault("stdin", subprocess.DEVNULL)
            return Process(command, env=hutch.env | (env or {}), **options)

        hutch.spawn = spawn
        hutch.env = {name: text for name, text in hutch.env.items() if not name.endswith("_proxy")}
        return hutch


@pytest.fixture(scope="session")
def world(scratch, caller_uids, tmp_path_factory):
    if os.getuid() != 0:
        pytest.skip("making networks needs root")
    folder = scratch / tmp_path_factory.mktemp("world").name
    folder.mkdir()
    with host_and_internet() as (host, internet):
        yield World(folder, host, internet)


@pytest.fixture
def online(world, caller):
    """It has no Debian: use the image `host`, which has this machine's clients."""
    return world.adopt(caller("single", debian=False))


def start(hutch, *options):
    return hutch.start("--image", "host", *options)


def fetch(box, address, *options):
    """What curl prints, with its complaint if it has one."""
    reply = box.call("exec", argv=["curl", "-gsS", "--max-time", "60", *options, address])
    return reply["stdout"] + reply["stderr"]


def python(box, script):
    reply = box.call("exec", argv=["python3", "-c", script], timeout=100)
    assert reply["exit_code"] == 0, reply
    return reply["stdout"].strip()


def events(box, name):
    return [event for event in box.call("logs")["events"] if event["event"] == name]


def refusal(box, destination):
    """Waits for the event, since hutch-net answers the sandbox and the supervisor apart."""
    return wait_until(
        lambda: [e for e in events(box, "refused") if e.get("destination") == destination]
    )[-1]


def write_policy(hutch, **options):
    return hutch.folder({"policy.json": json.dumps(options)}) / "policy.json"
