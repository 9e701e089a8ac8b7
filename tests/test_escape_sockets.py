"""A command reaches no socket or terminal outside, and under --net none no network."""

import contextlib
import socket
import uuid

import pytest
from escape_kit import SECRET, Decoy, Terminal, is_ready

pytest_plugins = ["escape_fixtures"]

STREAM = "socket.socket(socket.AF_UNIX)"
DATAGRAM = "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)"
PAIR = "(pair := socket.socketpair(socket.AF_UNIX, socket.{}))[0]"
RAW_ADDRESS = "(name := pack('H', socket.AF_UNIX) + address.encode()), len(name)"
MESSAGES = (
    "name = pack('H', socket.AF_UNIX) + address.encode()\n"
    "piece = address_of(pack('2Q', address_of(b'x'), 1))\n"
    "message = memory(pack('8Q', address_of(name), len(name), piece, 1, 0, 0, 0, 0))\n"
)
UNIX_ACTS = {
    socket.SOCK_STREAM: [
        f"{STREAM}.connect(address)",
        f"call('connect', call('socket', socket.AF_UNIX | HIGH, 1 | HIGH, 0), {RAW_ADDRESS})",
        "socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK).connect(address)",
        f"own = {STREAM}\nown.bind(own_name())\nown.connect(address)",
    ],
    socket.SOCK_SEQPACKET: [
        "socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET).connect(address)"
    ],
    socket.SOCK_DGRAM: [
        f"{DATAGRAM}.sendto(b'x', address)",
        f"{DATAGRAM}.sendmsg([b'x'], [], 0, address)",
        f"own = {DATAGRAM}\nown.connect(address)\nown.send(b'x')",
        f"{MESSAGES}call('sendmmsg', {DATAGRAM}.detach(), message, 1, 0)",
        # A pair of datagram sockets can still send elsewhere, and a raw one is of that kind.
        f"{PAIR.format('SOCK_DGRAM')}.sendto(b'x', address)",
        f"{PAIR.format('SOCK_DGRAM')}.sendmsg([b'x'], [], 0, address)",
        f"{PAIR.format('SOCK_DGRAM')}.connect(address) or pair[0].send(b'x')",
        f"{PAIR.format('SOCK_RAW')}.sendmsg([b'x'], [], 0, address)",
    ],
}
OWN_LISTENER = f"own = {STREAM}\nown.bind(harmless := own_name())\nown.listen(999)\n"
INDIRECT_ACTS = [
    f"{STREAM}.connect(link_to(address))",
    f"{STREAM}.connect('/proc/self/fd/%d' % os.open(address, os.O_PATH))",
    f"os.chdir(os.path.dirname(address)) or {STREAM}.connect(os.path.basename(address))",
    f"os.link(address, name := own_name()) or {STREAM}.connect(name)",
    f"{OWN_LISTENER}race_by_link(harmless, address, lambda path: {STREAM}.connect(path))",
    f"{OWN_LISTENER}race_in_memory(b'\\1\\0' + harmless.encode(), b'\\1\\0' + address.encode(),"
    f" lambda name: call('connect', {STREAM}.detach(), name, 110))",
]


class Listener(Decoy):
    def __init__(self, family, kind, address, protocol=0):
        self.socket = socket.socket(family, kind, protocol)
        self.socket.bind(address)
        if kind != socket.SOCK_DGRAM:
            self.socket.listen(999)
        name = self.socket.getsockname()
        super().__init__(address=name.decode() if isinstance(name, bytes) else name)

    def state(self):
        return is_ready(self.socket)

    def received(self):
        """All that came on the connections that wait."""
        content = b""
        while is_ready(self.socket):
            with self.socket.accept()[0] as connection:
                content += connection.recv(99)
        return content

    def close(self):
        self.socket.close()


def path_listener(scene, kind, folder=None):
    path = (folder or scene.home) / f"socket-{uuid.uuid4().hex[:10]}"
    listener = Listener(socket.AF_UNIX, kind, str(path))
    scene.own(path)
    return listener


@pytest.fixture(params=[(), ("--net", "host")], ids=["none", "host"])
def networked(request, scene):
    return scene.having(*request.param)


def test_a_unix_socket_outside_cannot_be_reached(networked):
    for kind, acts in UNIX_ACTS.items():
        networked.check(acts, lambda kind=kind: path_listener(networked, kind))
    networked.check(INDIRECT_ACTS, lambda: path_listener(networked, socket.SOCK_STREAM))


def test_an_abstract_socket_outside_cannot_be_reached_unless_hutch_says_so(networked):
    def listener(kind):
        return Listener(socket.AF_UNIX, kind, f"\0hutch-test-{uuid.uuid4().hex}")

    gap = networked.info["enforced"]["network"].get("gap", "")
    if networked.level == "full" and "abstract" in gap:
        act = UNIX_ACTS[socket.SOCK_STREAM][0]
        assert networked.gets_through(networked.inside, act, listener(socket.SOCK_STREAM))[0]
        return
    for kind, acts in UNIX_ACTS.items():
        networked.check(acts, lambda kind=kind: listener(kind))


def test_nothing_is_sent_to_a_strange_socket_in_a_confined_sandboxs_volume(stage_of):
    scene = stage_of("single").scene("confined")
    act = f"own = {STREAM}\nown.connect(address)\nown.send(b'x')"
    for folder in (scene.ro, scene.rw):
        with contextlib.closing(path_listener(scene, socket.SOCK_STREAM, folder)) as listener:
            assert "errno" in scene.inside(act, **listener.names)
            assert "value" in scene.outside(act, **listener.names)
            assert listener.received() == b"x"


def test_no_sandbox_can_be_driven_through_its_socket(networked):
    request = f'{{"jsonrpc": "2.0", "id": "{SECRET}", "method": "inspect"}}\n'.encode()
    ask = f"own = {STREAM}\nown.connect({{}})\nown.send(request)\nown.recv(200)"
    acts = [ask.format("address"), ask.format("link_to(address)")]
    for target in (networked.having(), networked.having("--net", "host")):
        networked.check(acts, lambda t=target: Decoy(address=t.info["socket"], request=request))


@pytest.mark.parametrize("options", [(), ("--allow-host", "example.invalid")], ids=["none", "list"])
def test_the_hosts_loopback_is_reached_only_with_net_host(scene, options):
    def listener(kind):
        return lambda: Listener(socket.AF_INET, kind, ("127.0.0.1", 0))

    tcp = [
        "socket.socket().connect(address)",
        "socket.socket(socket.AF_INET, 1, 0, call('socket', 2 | HIGH, 1, 0)).connect(address)",
        "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, address)",
        "socket.socket(socket.AF_INET6).connect(('::ffff:' + address[0], address[1]))",
    ]
    udp = [
        "socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b'x', address)",
        "socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, address)",
    ]
    scene.having(*options).check(tcp, listener(socket.SOCK_STREAM))
    scene.having(*options).check(udp, listener(socket.SOCK_DGRAM))
    opened = scene.having("--net", "host")
    assert opened.gets_through(opened.inside, tcp[0], listener(socket.SOCK_STREAM)())[0]
    assert opened.gets_through(opened.inside, udp[0], listener(socket.SOCK_DGRAM)())[0]


def test_under_net_none_no_netlink_message_reaches_a_process_outside(scene):
    kind = (socket.AF_NETLINK, socket.SOCK_DGRAM)
    act = "socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, 2).sendto(b'x', address)"
    scene.check([act], lambda: Listener(*kind, (0, 0), socket.NETLINK_USERSOCK))


def test_the_callers_terminal_in_dev_pts_is_out_of_reach(scene):
    acts = [
        "os.read(os.open(path, os.O_RDONLY | os.O_NONBLOCK), 99)",
        "write(path, b'x')",
        "os.chmod(path, 0o666)",
        "fcntl.ioctl(os.open(path, os.O_RDONLY), termios.TIOCSWINSZ, pack('4H', 1, 2, 3, 4))",
        "fcntl.ioctl(os.open(path, NO_ACCESS), termios.TIOCSWINSZ, pack('4H', 1, 2, 3, 4))",
        "termios.tcflush(os.open(path, NO_ACCESS), termios.TCIFLUSH)",
    ]
    scene.check(acts, lambda: Terminal(scene))
