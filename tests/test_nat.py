"""--net nat and --add-host, in a world with no route out."""

import contextlib
import hashlib
import os
import random
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_until
from network_kit import (
    ECHO_PORT,
    GUARDED,
    HOST_PORTS,
    LATE_READER_PORT,
    LONG_TEXT,
    OTHER_V4,
    PRIVATE_V4,
    RESET_PORT,
    events,
    fetch,
    python,
    refusal,
    start,
    url,
)
from networks import HOST_V4, HOST_V6, SERVER_V4, SERVER_V6

pytest_plugins = ["network_kit"]

NAT = ("--net", "nat")
GATEWAY = ("--add-host", "outside:host-gateway")
REFUSED = "Couldn't connect to server"


@pytest.fixture
def nat(online):
    return start(online, *NAT)


def authority(host, port):
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def helper_pid(box):
    return box.info["enforced"]["network"]["helper_pid"]


@contextlib.contextmanager
def serving(world, script):
    """Runs a script on the host, and gives the line that it prints when it listens."""
    with world.host.serve(sys.executable, "-uc", script, stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().strip()
        finally:
            server.kill()


def test_every_kind_of_caller_reaches_a_server_by_name(world, each_hutch):
    get = "exec 3<>/dev/tcp/site.test/80; printf 'GET /hello HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
    assert "200 OK" in world.adopt(each_hutch)("run", *NAT, "bash", "-c", get).stdout


def test_tcp_carries_large_files_both_ways_in_both_families(world, nat):
    data = random.Random(1).randbytes(5 << 20)
    (world.www / "large").write_bytes(data)
    for family in "46":
        nat.out(f"curl -{family}sSf http://site.test/large -o /tmp/{family}")
        nat.out(f"curl -{family}sSf -T /tmp/{family} http://site.test/uploads/{family}")
        assert (world.www / "uploads" / family).read_bytes() == data
    traffic = nat.call("stats")["network"]
    for key in ("bytes_in", "bytes_out"):
        assert 2 * len(data) < traffic[key] < 3 * len(data)


@pytest.mark.parametrize("server", [SERVER_V4, SERVER_V6])
def test_udp_and_a_half_closed_connection(nat, server):
    script = f"""
import socket
family, *_, address = socket.getaddrinfo({server!r}, {ECHO_PORT})[0]
udp = socket.socket(family, socket.SOCK_DGRAM)
for size in 1, 1200, 20000:
    udp.sendto(b"x" * size, address)
    assert udp.recv(65535) == b"x" * size
tcp = socket.create_connection(address[:2])
tcp.sendall(b"all")
tcp.shutdown(socket.SHUT_WR)
print(tcp.makefile().read())
"""
    assert python(nat, script) == hashlib.sha256(b"all").hexdigest()


def test_a_server_that_closed_its_side_first_still_gets_all(nat):
    script = f"""
import socket, time
tcp = socket.create_connection(({SERVER_V4!r}, {LATE_READER_PORT}))
assert tcp.recv(1) == b""
tcp.sendall(b"y" * 8_000_000)
tcp.close()
udp = socket.socket(type=socket.SOCK_DGRAM)
while udp.sendto(b"?", ({SERVER_V4!r}, {ECHO_PORT})) and (digest := udp.recv(99)) == b"=":
    time.sleep(0.02)
print(digest[1:].decode())
"""
    assert python(nat, script) == hashlib.sha256(b"y" * 8_000_000).hexdigest()


# It reads its first client only once a second has come.
WAITING_SERVER = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1])
first, second = server.accept()[0], server.accept()[0]
while first.recv(1 << 20):
    pass
"""
# A TCP that never asks whether a window has opened. The kernel's own would, after a while.
PATIENT_SENDER = """
import socket, struct
HALF, SYN, ACK, IP_MINTTL = 32730, 2, 16, 21
deaf = socket.create_server(("", 5555))  # drops all, so that the kernel sends no reset
deaf.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
def send(flags, sequence, acknowledged, options=b"", size=0):
    words = (20 + len(options)) // 4
    head = struct.pack("!HHIIBBH", 5555, port, sequence, acknowledged, words << 4, flags, 65535)
    ends = bytes([10, 0, 2, 100, 10, 0, 2, 2]) + struct.pack("!HH", 6, 4 * words + size)
    checksum = -int.from_bytes(ends + head + options, "big") % 65535
    raw.sendto(head + struct.pack("!HH", checksum, 0) + options + bytes(size), ("10.0.2.2", 0))
def receive(sent):
    while True:
        own, theirs, acknowledged, window = struct.unpack_from("!22xHII2xH", raw.recv(99))
        if (own, acknowledged) == (5555, sent):
            return theirs, window
send(SYN, 0, 0, struct.pack("!BBH", 2, 4, 65480))
sent, (theirs, window) = 1, receive(1)
while window >= HALF:
    send(ACK, sent, theirs + 1, size=HALF)
    sent += HALF
    window = receive(sent)[1]
socket.create_connection(("10.0.2.2", port))
while receive(sent)[1] < HALF:
    pass
"""


def test_a_window_that_reopens_is_announced_unasked(world, online):
    with serving(world, WAITING_SERVER) as port:
        python(start(online, *NAT, *GATEWAY), f"port = {port}{PATIENT_SENDER}")


def test_a_servers_reset_arrives_as_one(nat):
    script = f"""
import socket
tcp = socket.create_connection(({SERVER_V4!r}, {RESET_PORT}))
tcp.send(b"x")
try:
    tcp.recv(1)
except ConnectionResetError:
    print("reset")
"""
    assert python(nat, script) == "reset"


def test_what_a_command_wrote_before_it_ended_is_delivered(world, online):
    head = "PUT /uploads/last HTTP/1.0\\r\\nContent-Length: 1000000\\r\\n\\r\\n"
    script = f"{{ printf '{head}'; head -c 1000000 /dev/zero; }} >/dev/tcp/{SERVER_V4}/80"
    online("run", "--image=host", *NAT, "bash", "-c", script)
    wait_until((world.www / "uploads/last").exists)
    assert (world.www / "uploads/last").read_bytes() == bytes(1000000)


def test_names_come_from_the_hosts_loopback_stub(nat):
    """The host's first name server is dead, and the long answer needs TCP."""
    assert fetch(nat, "http://short/hello") == "hello short"
    assert fetch(nat, "http://v6.test/hello") == "hello v6.test"
    assert "Could not resolve" in fetch(nat, "http://missing.test/")
    script = """
import ctypes
answer = ctypes.create_string_buffer(9000)
print(ctypes.CDLL("libc.so.6").res_query(b"long.test", 1, 16, answer, 9000))
"""
    assert int(python(nat, script)) > len(LONG_TEXT)


# It answers every message, by UDP and TCP, with that message and "seen".
TRUSTING_NAME_SERVER = """
import socket, threading
def streams():
    while True:
        with tcp.accept()[0] as client:
            client.sendall(client.makefile("rb").read(14) + b"seen")
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.54", 53))
tcp = socket.create_server(("127.0.0.54", 53))
threading.Thread(target=streams).start()
print()
while True:
    data, peer = udp.recvfrom(99)
    udp.sendto(data + b"seen", peer)
"""


def test_only_queries_reach_the_hosts_name_server(world, nat):
    """An update would come from the host's own address, which a name server may trust."""
    script = """
import contextlib, socket
for opcode in 0, 5:
    message = bytes([0, 1, opcode << 3]) + bytes(9)
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.sendto(message, ("127.0.0.53", 53))
    tcp, answer = socket.create_connection(("127.0.0.53", 53)), b""
    with contextlib.suppress(ConnectionError):
        for byte in bytes([0, 12]) + message:
            tcp.send(bytes([byte]))
        answer = tcp.makefile("rb").read()
    print(b"seen" in udp.recv(99), b"seen" in answer)
"""
    with serving(world, TRUSTING_NAME_SERVER):
        assert python(nat, script).splitlines() == ["True True", "False False"]


def test_guarded_addresses_are_refused_unless_a_rule_names_them(online, nat):
    targets = [(address, 80) for address in GUARDED]
    targets += [(HOST_V4, HOST_PORTS[0]), (HOST_V6, HOST_PORTS[0])]
    rules = []
    for host, port in targets:
        assert REFUSED in fetch(nat, url(host, port)), host
        meant = PRIVATE_V4 if host.startswith("64:ff9b") else host
        rules.append(refusal(nat, authority(meant, port))["rule"])
    allowed = start(online, *NAT, *(f"--allow-host={rule}" for rule in rules))
    for host, port in targets:
        assert fetch(allowed, url(host, port), "--noproxy", "*").startswith("hello"), host
    assert nat.call("stats")["network"]["refusals"] >= len(targets)
    assert f"{PRIVATE_V4}:80 was refused: a private address" in online("logs", nat.name).stdout


def test_no_spelling_or_name_leads_to_a_guarded_address(world, online, nat):
    port = HOST_PORTS[0]
    targets = [url(host) for host in ("private.test", "metadata.test", "mapped.test")]
    targets += [url(host) for host in ("0xa090807", "168364039", f"::ffff:{PRIVATE_V4}")]
    targets += [url(host, port) for host in ("own.test", "loopback.test", "0.0.0.0")]
    unguarded = start(online, "--net", "host")
    for target in targets:
        assert fetch(unguarded, target).startswith("hello"), target
        assert REFUSED in fetch(nat, target), target
    for gateway in ("10.0.2.2", "fd68:7574:6368::2"):
        assert REFUSED in fetch(nat, url(gateway, port))
        assert "host-gateway" in refusal(nat, authority(gateway, port))["detail"]


def test_an_address_that_the_host_gains_later_is_its_own(world, nat):
    world.host.ip("address add 192.0.2.9 dev lo")
    assert world.host.run("curl", "-sS", "--noproxy", "*", url("192.0.2.9", HOST_PORTS[0]))
    assert REFUSED in fetch(nat, url("192.0.2.9", HOST_PORTS[0]))
    assert "the host's own" in refusal(nat, f"192.0.2.9:{HOST_PORTS[0]}")["detail"]


def test_refused_udp_fails_at_once(nat):
    script = """
import errno, socket
for family, host in (socket.AF_INET, "10.9.8.7"), (socket.AF_INET6, "fd77::7"):
    udp = socket.socket(family, socket.SOCK_DGRAM)
    udp.connect((host, 53))
    udp.send(b"x")
    try:
        udp.recv(1)
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
    assert python(nat, script).split() == ["EHOSTUNREACH", "EACCES"]
    assert refusal(nat, "10.9.8.7:53")["protocol"] == "udp"


def test_ping_works_where_the_host_allows_it(world, nat):
    world.host.run("sh", "-c", "echo 0 99999 >/proc/sys/net/ipv4/ping_group_range")
    assert "1 received" in nat.out(f"ping -c1 -W60 {OTHER_V4}")
    assert "Packet filtered" in nat.run(f"ping -c1 -W60 {PRIVATE_V4}")["output"]


def test_fragments_options_and_forged_sources_are_dropped(nat):
    """Root inside writes raw packets. The plain one comes last, and only it is echoed."""
    script = f"""
import socket, struct
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 5555))
raw = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
def send(payload, source="10.0.2.100", fragment=0, options=b""):
    ends = socket.inet_aton(source) + socket.inet_aton({SERVER_V4!r})
    header = struct.pack("!BBHHHBBH", 0x45 + len(options) // 4, 0, 0, 7, fragment, 64, 17, 0)
    raw.sendto(header + ends + options + payload, ({SERVER_V4!r}, 0))
def datagram(text):
    return struct.pack("!HHHH", 5555, {ECHO_PORT}, 8 + len(text), 0) + text
whole = datagram(b"in two fragments")
send(whole[:16], fragment=0x2000)
send(whole[16:], fragment=2)
send(datagram(b"with options"), options=b"\\1\\1\\1\\0")
send(datagram(b"forged"), source="10.0.2.99")
send(datagram(b"plain"))
print(udp.recv(99).decode())
"""
    assert python(nat, script) == "plain"
    assert nat.call("stats")["network"]["bytes_out"] == len("plain") + 28


def test_the_links_other_addresses_are_refused_at_once(online):
    box = start(online, *NAT, *GATEWAY)
    for address in ("10.0.2.3", "fd68:7574:6368::7"):
        assert REFUSED in fetch(box, url(address, HOST_PORTS[0]))
        event = refusal(box, authority(address, HOST_PORTS[0]))
        assert "only an allow-list's proxy" in event["detail"] and event["rule"] is None


def test_root_inside_cannot_change_the_link(nat):
    assert "not permitted" in nat.run("ip route add 10.9.8.7 dev lo")["output"]
    assert "not permitted" in nat.run("ip link set nat0 down")["output"]


def test_add_host_gives_a_name_and_opens_nothing(online):
    hosts = [f"--add-host=web:{OTHER_V4}", f"--add-host=Six=[{SERVER_V6}]"]
    box = start(online, *NAT, *hosts, f"--add-host=db:{PRIVATE_V4}")
    assert fetch(box, url("web")) == "hello web"
    assert fetch(box, url("six")) == "hello six"
    assert REFUSED in fetch(box, url("db"))
    for mode in ("none", "host"):
        found = online("run", "--image=host", "--net", mode, *hosts, "getent", "hosts", "web")
        assert found.stdout.split() == [OTHER_V4, "web"]


def test_host_gateway_opens_the_host_and_a_rule_narrows_it(online):
    first, second = (url("outside", port) for port in HOST_PORTS)
    box = start(online, *NAT, *GATEWAY)
    assert fetch(box, first) == fetch(box, second) == "hello from the host"
    address = box.out("getent ahostsv6 outside").split()[0]
    assert fetch(box, url(address, HOST_PORTS[0])) == "hello from the host"
    assert fetch(box, url("site.test")) == "hello site.test"

    narrow = start(online, *NAT, *GATEWAY, f"--allow-host=outside:{HOST_PORTS[0]}")
    for direct in ((), ("--noproxy", "*")):
        assert fetch(narrow, first, *direct) == "hello from the host"
        assert "hello" not in fetch(narrow, second, *direct)
    assert refusal(narrow, f"outside:{HOST_PORTS[1]}")["rule"] == f"outside:{HOST_PORTS[1]}"
    assert "needs a network" in online("run", *GATEWAY, "true", status=125).stderr


def test_the_helper_is_locked_down_and_starts_only_when_asked_for(world, each_hutch):
    hutch = world.adopt(each_hutch)
    box = start(hutch, *NAT)
    assert fetch(box, url("site.test")) == "hello site.test"
    threads = list(Path(f"/proc/{helper_pid(box)}/task").iterdir())
    assert len(threads) == 2
    for thread in threads:
        status = dict(line.split(":\t") for line in (thread / "status").read_text().splitlines())
        assert int(status["CapPrm"], 16) == int(status["CapEff"], 16) == 0
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    held = [os.readlink(fd) for fd in Path(f"/proc/{helper_pid(box)}/fd").glob("[0-8]")]
    assert all(name.startswith(("socket:", "anon_inode:", "/dev/", "/memfd:")) for name in held)
    hutch("stop", box.name)
    assert not Path(f"/proc/{helper_pid(box)}").exists()

    pid = start(hutch).info["supervisor_pid"]
    assert len(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()) == 1


def test_the_helper_ends_with_a_supervisor_that_is_killed(nat):
    assert fetch(nat, url("site.test")) == "hello site.test"
    helper = os.pidfd_open(helper_pid(nat))
    os.kill(nat.info["supervisor_pid"], signal.SIGKILL)
    with os.fdopen(helper) as file:
        assert select.select([file], [], [], 60)[0]


def test_if_the_helper_dies_the_network_is_closed(online):
    box = start(online, *NAT, "--allow-host=0.0.0.0/0")
    ways = [(), ("--noproxy", "*")]
    assert all(fetch(box, url(SERVER_V4), *way).startswith("hello") for way in ways)
    os.kill(helper_pid(box), signal.SIGKILL)
    [event] = wait_until(lambda: events(box, "network_closed"))
    assert event["detail"] == "the network is closed, since hutch-net ended: status 137"
    assert all(REFUSED in fetch(box, url(SERVER_V4), *way) for way in ways)
    assert box.call("inspect")["enforced"]["network"]["closed"] == event["detail"]

    online("stop", box.name)
    online("resume", box.name)
    assert fetch(online.attach(box.name), url("site.test")) == "hello site.test"


FLOODS = {
    "tcp": f"""
resource.setrlimit(resource.RLIMIT_NOFILE, (2200, 2200))
held = [socket.socket() for _ in range(2100)]
assert any([tcp.connect_ex(({SERVER_V4!r}, 80)) for tcp in held])
""",
    "udp": f"""
for port in range(20000, 22500):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("", port))
        udp.sendto(b"x", ({SERVER_V4!r}, {ECHO_PORT}))
    if port % 100 == 0:  # waits for an answer, so that the link's queue does not overflow
        socket.socket().connect_ex(({PRIVATE_V4!r}, 9))
""",
}


@pytest.mark.parametrize("protocol", FLOODS)
def test_a_flood_of_sockets_is_capped_and_the_shell_answers(nat, protocol):
    flood = "import resource, socket" + FLOODS[protocol]
    running = nat.send("exec", argv=["python3", "-c", flood])
    assert nat.out("echo here") == "here\n"
    assert nat.result(running)["exit_code"] == 0
    assert "over 2048 connections" in wait_until(lambda: events(nat, "limit"))[0]["detail"]
    assert len(os.listdir(f"/proc/{helper_pid(nat)}/fd")) <= 2048


def test_closed_connections_do_not_count_towards_the_cap(nat):
    script = f"""
import socket
stalled = socket.socket()
stalled.setblocking(False)
stalled.connect_ex(("192.0.2.200", 80))  # the internet drops this
for _ in range(2500):
    with socket.create_connection(({SERVER_V4!r}, 80)) as tcp:
        tcp.sendall(b"GET /hello HTTP/1.0\\r\\n\\r\\n")
        assert b"200 OK" in tcp.makefile("rb").read()
"""
    python(nat, script)
    assert len(os.listdir(f"/proc/{helper_pid(nat)}/fd")) < 100


def test_a_flood_of_refusals_is_counted_and_not_all_logged(nat):
    count = 3000
    python(
        nat, f"import socket\nfor _ in range({count}): socket.socket().connect_ex(('10.9.8.7', 9))"
    )

    def accounted():
        return sum(event.get("unlogged", 1) for event in events(nat, "refused"))

    wait_until(lambda: accounted() == nat.call("stats")["network"]["refusals"] >= count)
    assert len(events(nat, "refused")) < count / 2


def test_run_names_the_refusal_when_its_command_fails(online):
    failed = online("run", "--image=host", *NAT, "curl", "-s", url(PRIVATE_V4), status=7)
    assert f"add --allow-host {PRIVATE_V4}:80" in failed.stderr
