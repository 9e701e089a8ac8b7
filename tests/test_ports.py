"""Published ports: -p, `hutch port` and the protocol's `port`."""

import contextlib
import hashlib
import json
import os
import random
import resource
import signal
import socket
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import SLOWNESS, RpcError, wait_until
from network_kit import events

MAX_CONNECTIONS = 1024
# serve.py ADDRESS PORT HANDLER: a server with a thread for each connection, in the background.
SERVER = """
import hashlib, os, socket, struct, sys, threading
address, port, handler = sys.argv[1:]

def echo(c):
    while data := c.recv(1 << 16):
        c.sendall(data)

def digest(c):
    c.sendall(hashlib.sha256(c.makefile("rb").read()).hexdigest().encode())

def speak_first(c):
    c.sendall(b"hello")
    c.shutdown(socket.SHUT_WR)
    heard = c.makefile("rb").read()
    open("/tmp/heard", "wb").write(heard)

def reset(c):
    c.sendall(b"part")
    c.recv(1)
    c.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

def handle(c):
    with c:
        globals()[handler](c)

family = socket.AF_INET6 if ":" in address else socket.AF_INET
listener = socket.create_server((address, int(port)), family=family, backlog=4096)
listener.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)
if os.fork() == 0:
    os.setsid()
    held = []
    while connection := listener.accept()[0]:
        if handler == "greet":
            connection.sendall(b"!")
            held.append(connection)
        else:
            threading.Thread(target=handle, args=[connection]).start()
"""


def serve(box, handler="echo", address="127.0.0.1", port=80):
    box.call("file.write", path="/tmp/serve.py", content=SERVER)
    box.out(f"python3 /tmp/serve.py {address} {port} {handler} >/dev/null 2>&1")


def host_side(port):
    return port["host_address"], port["host_port"]


def connect(port):
    return socket.create_connection(host_side(port), timeout=60 * SLOWNESS)


def read_all(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def exchange(port, data=b"ping"):
    with connect(port) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection)


def served(hutch, handler="echo", *options):
    """A sandbox with a server, and the port that leads to it."""
    box = hutch.start("-p", "0:80", *options)
    serve(box, handler)
    return box, box.info["ports"][0]


def helper_pids(box):
    pid = box.info["supervisor_pid"]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(c) for c in children if Path(f"/proc/{c}/comm").read_text() == "hutch-ports\n"]


class Endpoint(NamedTuple):
    address: str
    port: int

    def __str__(self):
        return f"{self.address}:{self.port}"


@pytest.fixture
def free_endpoint():
    """Makes endpoints that stay free: each port is held on another loopback address."""
    with contextlib.ExitStack() as stack:
        address = "127." + ".".join(str(1 + byte % 254) for byte in os.urandom(3))

        def make():
            holder = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            return Endpoint(address, holder.getsockname()[1])

        yield make


def test_a_port_leads_to_the_sandboxs_loopback_with_no_network(each_hutch):
    box, port = served(each_hutch)
    assert (port["host_address"], port["port"], port["open"]) == ("127.0.0.1", 80, True)
    assert exchange(port) == b"ping"
    assert box.out("ls /sys/class/net").split() == ["lo"]
    assert each_hutch("port", box.name, "80/tcp").stdout == f"127.0.0.1:{port['host_port']}\n"
    with pytest.raises(ConnectionRefusedError):
        connect(port | {"host_address": "127.0.0.2"})


@pytest.mark.parametrize("address", ["::1", "0.0.0.0", "$HOSTNAME"])
def test_a_server_is_found_on_any_of_its_addresses(hutch, address):
    box = hutch.start("-p", "80", "-p", "[::1]::80")
    serve(box, address=address)
    assert [port["host_address"] for port in box.info["ports"]] == ["127.0.0.1", "::1"]
    assert [exchange(port) for port in box.info["ports"]] == [b"ping"] * 2


def test_a_server_is_found_on_its_private_address(hutch):
    network = f"private:{hutch.new_name()}"
    box = hutch.start("-p", "80", "--net", network, "--allow-host", "nothing.invalid")
    serve(box, address=box.info["private_network"]["address"])
    assert exchange(box.info["ports"][0]) == b"ping"


def test_a_client_is_reset_when_nothing_listens_inside(hutch):
    port = hutch.start("-p", "0:80").info["ports"][0]
    with pytest.raises(ConnectionResetError), connect(port) as connection:
        connection.recv(1)


def test_an_answer_follows_the_clients_half_close_and_both_are_counted(hutch):
    box, port = served(hutch, "digest")
    data = random.Random(1).randbytes(20_000_000)
    assert exchange(port, data).decode() == hashlib.sha256(data).hexdigest()
    counts = box.call("stats")["network"]
    assert (counts["bytes_in"], counts["bytes_out"]) == (len(data), 64)


def test_a_client_can_still_send_after_the_servers_half_close(hutch):
    box, port = served(hutch, "speak_first")
    with connect(port) as connection:
        assert read_all(connection) == b"hello"
        connection.sendall(b"late")
    wait_until(lambda: box.run("cat /tmp/heard")["output"] == "late")


def test_a_servers_reset_reaches_the_client_as_a_reset(hutch):
    _, port = served(hutch, "reset")
    with connect(port) as connection:
        assert connection.recv(4) == b"part"
        connection.sendall(b".")
        with pytest.raises(ConnectionResetError):
            connection.recv(1)


def test_urgent_data_does_not_stall_a_connection(hutch):
    _, port = served(hutch)
    with connect(port) as connection:
        connection.sendall(b"ab")
        connection.sendall(b"c", socket.MSG_OOB)
        connection.sendall(b"de")
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"abcde"


def test_stalled_connections_keep_their_bytes_apart_and_hold_up_no_other(hutch):
    _, port = served(hutch)
    with contextlib.ExitStack() as stack:
        stalled = []
        for seed in range(4):
            connection = stack.enter_context(connect(port))
            data, sent = memoryview(random.Random(seed).randbytes(32 << 20)), 0
            connection.settimeout(0.1)
            with contextlib.suppress(TimeoutError):
                while sent < len(data):
                    sent += connection.send(data[sent:])
            stalled.append((connection, data[:sent]))
        assert exchange(port) == b"ping"
        for connection, data in stalled:
            connection.settimeout(60 * SLOWNESS)
            connection.shutdown(socket.SHUT_WR)
            assert hashlib.sha256(read_all(connection)).digest() == hashlib.sha256(data).digest()


WEBSOCKET_SERVER = """
import asyncio, websockets
async def shout(connection):
    async for message in connection:
        await connection.send(message.upper())
async def main():
    async with websockets.serve(shout, "localhost", 3000):
        print("ready", flush=True)
        await asyncio.Future()
asyncio.run(main())
"""
WEBSOCKET_CLIENT = """
import asyncio, sys, websockets
async def main():
    async with websockets.connect(sys.argv[1]) as connection:
        for message in ["hello", "x" * 500000]:
            await connection.send(message)
            assert await connection.recv() == message.upper()
        await (await connection.ping())
    print(connection.close_code)
asyncio.run(main())
"""


def test_a_websocket_works_under_run_which_says_what_port_it_picked(hutch):
    command = ["run", "--image", "host", "-p", "0:3000", "/usr/bin/python3", "-c", WEBSOCKET_SERVER]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with hutch.popen(*command, **pipes) as run:
        said, endpoint = run.stderr.readline().rsplit(maxsplit=1)
        assert said == "hutch: port 3000 is published at"
        assert run.stdout.readline() == "ready\n"
        client = hutch.host("/usr/bin/python3", "-c", WEBSOCKET_CLIENT, f"ws://{endpoint}/")
        assert client.stdout == "1000\n"
        run.terminate()


def test_what_a_command_sent_last_arrives_after_it_has_ended(hutch, free_endpoint):
    endpoint = free_endpoint()
    script = (
        "import socket; s = socket.create_server(('', 80)); print(flush=True); "
        "s.accept()[0].sendall(bytes(8_000_000))"
    )
    command = ["run", "-p", f"{endpoint}:80", "python3", "-c", script]
    with hutch.popen(*command, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with socket.create_connection(endpoint) as connection:
            assert len(read_all(connection)) == 8_000_000
            assert run.wait() == 0
    socket.create_server(endpoint).close()


def test_ports_are_added_to_and_removed_from_a_running_sandbox(each_hutch, free_endpoint):
    endpoint = free_endpoint()
    box = each_hutch.start()
    assert box.info["ports"] == [] and not helper_pids(box)
    serve(box)
    assert each_hutch("port", box.name, "--add", f"{endpoint}:80").stdout == f"{endpoint}\n"
    (picked,) = box.call("port", add=["0:80"])["added"]
    assert box.call("port", add=["80"])["added"] == [picked]
    fixed, _ = each_hutch.json("port", box.name)
    assert each_hutch("port", box.name).stdout.split()[3:6] == [str(endpoint), "80", "open"]

    with connect(fixed) as cut, connect(picked) as kept:
        for connection in (cut, kept):
            connection.sendall(b"1")
            assert connection.recv(1) == b"1"
        each_hutch("port", box.name, "--remove", endpoint)
        with pytest.raises(ConnectionRefusedError):
            connect(fixed)
        with pytest.raises(ConnectionResetError):
            cut.recv(1)
        kept.sendall(b"2")
        assert kept.recv(1) == b"2"
    assert box.call("inspect")["ports"] == [picked]
    assert exchange(box.call("port", add=[f"{endpoint}:80"])["added"][0]) == b"ping"
    assert events(box, "ports_removed")[0]["ports"][0]["host_port"] == endpoint.port


def test_a_change_that_fails_changes_nothing(hutch, free_endpoint):
    endpoint, second = free_endpoint(), free_endpoint()
    box, port = served(hutch)
    with socket.create_server(second), pytest.raises(RpcError) as refusal:
        box.call("port", add=[f"{endpoint}:80", f"{second}:81"])
    assert refusal.value.kind == "port_in_use" and str(second) in str(refusal.value)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(endpoint)
    for params, kind, words in [
        ({"remove": [str(port["host_port"]), "80"]}, "not_found", f"is {port['host_port']}"),
        ({"add": [f"{port['host_port']}:81"]}, "port_in_use", "already leads to port 80"),
        ({"add": ["81", "53/udp"]}, "invalid_params", "only TCP"),
        ({"add": ["81"], "remove": ["0:80"]}, "invalid_params", "not both"),
        ({"add": ["1000-1255"]}, "too_large", "over 256"),
    ]:
        with pytest.raises(RpcError, match=words) as refusal:
            box.call("port", **params)
        assert refusal.value.kind == kind
    assert box.call("port")["ports"] == [port]
    assert exchange(port) == b"ping"


def test_ports_last_over_stop_and_resume_and_can_be_changed_meanwhile(hutch, free_endpoint):
    endpoint, second = free_endpoint(), free_endpoint()
    box = hutch.start("-p", f"{endpoint}:80", "-p", f"{second}:80")
    box.call("port", remove=[str(second.port)])
    ports = box.call("port", add=[f"{endpoint.address}:0:80"])["ports"]
    hutch("stop", box.name)
    assert hutch.json("inspect", box.name)["ports"] == [p | {"open": False} for p in ports]
    hutch("resume", box.name)
    box = hutch.attach(box.name)
    serve(box)
    assert box.info["ports"] == ports and [exchange(p) for p in ports] == [b"ping"] * 2

    hutch("stop", box.name)
    with socket.create_server(host_side(ports[0])), socket.create_server(host_side(ports[1])):
        assert f"{endpoint} is in use" in hutch("resume", box.name, status=125).stderr
        hutch("cp", f"{box.name}:/tmp/serve.py", hutch.folder())
        hutch("port", box.name, "--remove", endpoint.port)
        hutch("resume", box.name)
    (moved,) = hutch.json("port", box.name)
    assert moved["open"] and moved["host_port"] != ports[1]["host_port"]


def test_a_port_in_use_fails_before_the_sandbox_starts(hutch):
    folder, name = hutch.folder(), hutch.new_name()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        number = taken.getsockname()[1]
        options = ["--name", name, "-p", f"{number}:80", "-v", f"{folder}:/out"]
        for command in ("run", "start"):
            said = hutch(command, *options, "touch", "/out/ran", status=125).stderr
            assert f"127.0.0.1:{number} is in use" in said
    assert not list(folder.iterdir())
    assert name not in hutch("ls", "-q").stdout


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-p", "8080:80", "-p", "8080:81"], "both take 127.0.0.1:8080"),
        (["-p", "192.0.2.1:8080:80"], "no such address"),
        (["-p", "8080:80", "--net", "host"], "already listens on the host's own ports"),
        (["-p", "8080:80", "--level", "confined"], "a confined sandbox cannot publish a port"),
        (["-p", "8080:eighty"], "--publish: '8080:eighty': 'eighty' is not a port"),
    ],
)
def test_a_port_that_cannot_be_published_is_explained(hutch, options, words):
    assert words in hutch("run", *options, "true", status=125).stderr


@pytest.mark.parametrize("options", [("--net", "host"), ("--level", "confined")])
def test_no_port_is_added_to_a_sandbox_without_a_network_of_its_own(hutch, options):
    box = hutch.start(*options)
    with pytest.raises(RpcError) as refusal:
        box.call("port", add=["80"])
    assert refusal.value.kind == "unsupported"
    assert box.call("port") == {"ports": []}


def test_a_policy_publishes_ports_and_a_flag_overrides_it(hutch, free_endpoint):
    endpoint = free_endpoint()
    policy = {"publish": [3000, f"{endpoint}:80"]}
    folder = hutch.folder({"dev.json": json.dumps(policy)})
    box = hutch.start("--policy", folder / "dev.json", "-p", f"{endpoint}:8000")
    assert [p["rule"] for p in box.info["ports"]] == ["127.0.0.1:0:3000", f"{endpoint}:8000"]


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_flood_is_capped_and_leaves_the_shell_responsive(hutch, many_files):
    box, port = served(hutch, "greet")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(port)) for _ in range(MAX_CONNECTIONS + 100)]
        assert {client.recv(1) for client in clients[:MAX_CONNECTIONS]} == {b"!"}
        assert wait_until(lambda: events(box, "limit"))[0]["limit"] == "port_connections"
        assert box.out("grep -c ':0050 0100007F:.... 01' /proc/net/tcp") == f"{MAX_CONNECTIONS}\n"
        clients[0].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        clients[0].close()
        assert clients[MAX_CONNECTIONS].recv(1) == b"!"


def test_the_helper_is_locked_down_and_its_death_closes_the_ports(each_hutch):
    box, port = served(each_hutch)
    (helper,) = helper_pids(box)
    status = Path(f"/proc/{helper}/status").read_text()
    assert "CapPrm:\t0000000000000000" in status and "Seccomp:\t2" in status
    assert exchange(port) == b"ping"
    os.kill(helper, signal.SIGKILL)
    wait_until(lambda: events(box, "ports_closed"))
    with pytest.raises(ConnectionRefusedError):
        connect(port)
    assert not box.call("port")["ports"][0]["open"]
    assert exchange(box.call("port", add=["0:80"])["added"][0]) == b"ping"
    assert box.call("stats")["network"]["bytes_in"] == 8


def test_a_killed_supervisor_frees_its_ports(hutch, free_endpoint):
    endpoint = free_endpoint()
    box = hutch.start("-p", f"{endpoint}:80")
    os.kill(box.info["supervisor_pid"], signal.SIGKILL)

    def is_free():
        with contextlib.suppress(OSError), socket.create_server(endpoint):
            return True

    wait_until(is_free)
