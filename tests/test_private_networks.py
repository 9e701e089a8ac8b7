"""Private networks: --net private:NAME."""

import contextlib
import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import wait_until
from network_kit import HOST_PORTS, url
from networks import HOST_V4, SERVER_V4

pytest_plugins = ["network_kit"]

# An allow-list needs no /dev/net/tun. This one allows nothing that exists.
SHUT_IN = ("--allow-host", "nothing.invalid")
SERVE_NAME = """python3 -c '
import os, socket
listener = socket.create_server((socket.gethostname(), 80))
if os.fork() == 0:
    os.setsid()
    while connection := listener.accept()[0]:
        with connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + socket.gethostname().encode())
' >/dev/null 2>&1"""


def new_network():
    return f"net-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def network():
    return new_network()


def join(hutch, network, hostname, *options, rules=SHUT_IN):
    member = ["--image", "host", "--net", f"private:{network}", "--hostname", hostname]
    return hutch.start(*member, *rules, *options)


def address(box):
    return box.info["private_network"]["address"]


def fetch(box, host):
    return box.out(f"curl -sS --noproxy '*' http://{host}/")


def look_up(box, name):
    return box.run(f"getent -s files hosts {name}")["output"].split()[:1]


def roster(hutch, network):
    return hutch.home / "networks-1" / network


def namespaces_of(box):
    """The network namespaces that its supervisor holds, each with a path to it."""
    links = {}
    for fd in Path(f"/proc/{box.info['supervisor_pid']}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links[os.readlink(fd)] = fd
    return {link: fd for link, fd in links.items() if link.startswith("net:")}


def shared_namespaces(*boxes):
    return set.intersection(*(set(namespaces_of(box)) for box in boxes))


def in_hub(*members):
    (hub,) = shared_namespaces(*members)
    return "nsenter", f"--net={namespaces_of(members[0])[hub]}"


def kill_supervisor(hutch, box):
    os.kill(box.info["supervisor_pid"], signal.SIGKILL)
    wait_until(lambda: hutch("exec", box.name, "true", status=None).returncode == 125)


def test_members_reach_each_other_by_name_whichever_joined_first(each_hutch, network):
    app = join(each_hutch, network, "app", "--image", "debian", "--read-only")
    assert look_up(app, "db") == []
    db = join(each_hutch, network, "db")
    for box in (app, db):
        box.out(SERVE_NAME)
    assert [fetch(app, host) for host in ("db", "DB", db.name, address(db))] == ["db"] * 4
    assert fetch(db, "app") == "app"
    members = app.call("inspect")["private_network"]["members"]
    assert [(m["hostname"], m["address"]) for m in members] == [
        ("app", address(app)),
        ("db", address(db)),
    ]


def test_the_proxy_of_an_allow_list_leads_to_members_and_no_further(online, network):
    app, web = join(online, network, "app"), join(online, network, "web")
    web.out(SERVE_NAME)
    for way in ("http://web/", f"http://{address(web)}/", "--proxytunnel http://web/"):
        assert app.out(f"curl -sS --noproxy '' --proxy $http_proxy {way}") == "web"
    online("rm", "-f", web.name)
    for host in ("web", address(web)):
        assert app.out(f"curl -s -o /dev/null -w '%{{http_code}}' http://{host}/") == "403"


def test_each_member_has_its_own_way_out_and_cannot_use_anothers(online, network):
    free = join(online, network, "free", rules=())
    listed = join(online, network, "listed", rules=("--allow-host", "site.test"))
    shut_in = join(online, network, "shut-in")

    def reaches(box, *words):
        return box.call("exec", argv=["curl", "-sf", "-m", "60", *words])["exit_code"] == 0

    outside = [
        url("site.test"),
        url("other.test"),
        url("private.test"),
        url(HOST_V4, HOST_PORTS[0]),
    ]
    assert [reaches(free, place) for place in outside] == [True, True, False, False]
    assert [reaches(listed, place) for place in outside] == [True, False, False, False]
    assert [reaches(shut_in, place) for place in outside] == [False] * 4
    assert not reaches(shut_in, "--noproxy", "*", url(SERVER_V4))

    proxy = listed.out("printf %s $http_proxy")
    borrowed = proxy.replace("127.0.0.1", address(listed))
    assert reaches(listed, "--proxy", proxy, url("site.test"))
    assert not reaches(shut_in, "--proxy", borrowed, url("site.test"))
    assert not reaches(shut_in, proxy.replace("127.0.0.1", "listed"))
    free.out(SERVE_NAME)
    assert fetch(shut_in, "free") == "free"


def test_another_network_is_out_of_reach(hutch, network):
    other_network = new_network()
    ours, theirs = join(hutch, network, "ours"), join(hutch, other_network, "theirs")
    target = join(hutch, other_network, "target")
    target.out(SERVE_NAME)
    assert fetch(theirs, address(target)) == "target"
    assert look_up(ours, "target") == []
    assert ours.run(f"curl -s -m 0.5 --noproxy '*' http://{address(target)}/")["exit_code"] != 0
    assert not shared_namespaces(ours, target)


def test_a_name_that_is_taken_is_refused_in_any_letter_case(hutch, network):
    db = join(hutch, network, "db")
    for taken in ("DB", db.name):
        options = ["--net", f"private:{network}", *SHUT_IN, "--hostname", taken]
        said = hutch("run", *options, "true", status=125).stderr
        assert f"the name {taken} is taken there, by the sandbox {db.name}" in said
    assert look_up(db, "db") == [address(db)]
    join(hutch, new_network(), "db")


def test_a_resumed_member_has_its_address_again_and_a_newcomer_does_not_get_it(hutch, network):
    app, db = join(hutch, network, "app"), join(hutch, network, "db")
    hutch("stop", db.name)
    assert look_up(app, "db") == []
    assert address(join(hutch, network, "newcomer")) != address(db)
    hutch("resume", db.name)
    resumed = hutch.attach(db.name)
    resumed.out(SERVE_NAME)
    assert address(resumed) == address(db)
    assert fetch(app, "db") == "db"


def test_a_members_own_edits_of_etc_hosts_are_kept_and_reach_no_other(hutch, network):
    editor, wrecker = join(hutch, network, "editor"), join(hutch, network, "wrecker")
    editor.out("printf '192.0.2.1 mine' >>/etc/hosts")
    wrecker.out("echo 192.0.2.2 editor late >/etc/hosts; truncate -s 1T /etc/hosts")
    late = join(hutch, network, "late")
    assert [look_up(editor, name) for name in ("mine", "late")] == [["192.0.2.1"], [address(late)]]
    assert look_up(late, "editor") == [address(editor)]


def test_a_mount_over_etc_hosts_is_refused_and_left_alone(hutch, network):
    folder = hutch.folder({"hosts": "mine\n"})
    options = ["--net", f"private:{network}", *SHUT_IN, "-v", f"{folder}/hosts:/etc/hosts"]
    assert "--add-host" in hutch("run", *options, "true", status=125).stderr
    assert (folder / "hosts").read_text() == "mine\n"


# Sends a UDP datagram or an ARP reply for each [LABEL, fields...], in a frame of its own making.
FORGE = """
import json, socket, struct, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("private0", 0))
def hardware(address):
    return b"\\2\\0" + socket.inet_aton(address)
for label, kind, sender, claimed, receiver, target in json.loads(sys.argv[1]):
    source, destination = socket.inet_aton(claimed), socket.inet_aton(target)
    mark = f"<{label}>".encode()
    if kind == "arp":
        body = struct.pack("!HHHBBH", 0x806, 1, 0x800, 6, 4, 2)
        body += hardware(sender) + source + hardware(receiver) + destination
    else:
        start = struct.pack("!BBHIBB", 0x45, 0, 28 + len(mark), 0, 64, 17)
        check = -sum(struct.unpack("!9H", start + source + destination)) % 0xFFFF
        body = b"\\x08\\0" + start + struct.pack("!H", check) + source + destination
        body += struct.pack("!HHHH", 9, 9, 8 + len(mark), 0)
    tag = {"vlan": b"\\x81\\0\\0\\0", "two vlans": b"\\x81\\0\\0\\0" * 2}.get(kind, b"")
    link.send(hardware(receiver) + hardware(sender) + tag + body + mark)
"""
# Writes the labels of the frames that arrive, up to "end", to /tmp/seen.
SNIFF = """
import os, re, socket
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("private0", 3))
if os.fork() == 0:
    os.setsid()
    seen = []
    while seen[-1:] != [b"end"]:
        frame, (_, _, direction, *_) = link.recvfrom(2000)
        if direction != socket.PACKET_OUTGOING:
            seen += re.findall(rb"<([a-z ]+)>$", frame)
    open("/tmp/seen", "wb").write(b",".join(seen))
"""


def frames_seen(sender, watcher, frames):
    watcher.call("file.write", path="/tmp/sniff.py", content=SNIFF)
    watcher.out("rm -f /tmp/seen; python3 /tmp/sniff.py")
    me, it = address(sender), address(watcher)
    frames = json.dumps([*frames, ["end", "ip", me, me, it, it]])
    # On one processor, the frames arrive in the order in which they were sent.
    pinned = f"import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n{FORGE}"
    assert sender.call("exec", argv=["python3", "-c", pinned, frames])["exit_code"] == 0
    seen = wait_until(lambda: watcher.run("cat /tmp/seen 2>/dev/null")["output"])
    return seen.split(",")[:-1]


def test_a_member_with_raw_sockets_cannot_pose_as_another_or_route_through_it(
    world, caller, network
):
    hutch = world.adopt(caller("root", debian=False))
    # The shipped allow-list grants raw IP sockets, but not packet sockets.
    policy = {"seccomp": {"defaultAction": "SCMP_ACT_ALLOW"}}
    raw = ["--policy", hutch.folder({"raw.json": json.dumps(policy)}) / "raw.json"]
    rogue, watcher = join(hutch, network, "rogue", *raw), join(hutch, network, "watcher", *raw)
    absent = join(hutch, network, "third")
    me, it, other = address(rogue), address(watcher), address(absent)
    honest = [["own packet", "ip", me, me, it, it], ["own arp", "arp", me, me, it, it]]
    forged = [
        ["others address", "ip", me, other, it, it],
        ["others hardware", "ip", other, me, it, it],
        ["others both", "ip", other, other, it, it],
        ["others arp", "arp", me, other, it, it],
        ["in a vlan", "vlan", me, other, it, it],
        ["in two vlans", "two vlans", me, other, it, it],
        ["as a router", "ip", me, me, it, "192.0.2.1"],
        ["to its loopback", "ip", me, me, it, "127.0.0.1"],
        ["to its nat link", "ip", me, me, it, "10.0.2.15"],
        ["overheard", "ip", me, me, "10.213.0.200", "10.213.0.200"],
    ]
    assert frames_seen(rogue, watcher, honest + forged) == [frame[0] for frame in honest]

    # The same frames do arrive once the hub's filters are taken off.
    for link in ("veth0", "veth1"):
        hutch.host(*in_hub(rogue, watcher), "tc", "qdisc", "del", "dev", link, "clsact")
    assert frames_seen(rogue, watcher, forged) == [frame[0] for frame in forged]


def test_the_network_outlives_its_first_member_and_goes_with_its_last(each_hutch, network):
    first, second = join(each_hutch, network, "first"), join(each_hutch, network, "second")
    second.out(SERVE_NAME)
    kill_supervisor(each_hutch, first)
    third = join(each_hutch, network, "third")
    assert fetch(third, "second") == "second"
    assert look_up(second, "first") == []
    each_hutch("stop", second.name)
    assert roster(each_hutch, network).exists()
    each_hutch("stop", third.name)
    assert not roster(each_hutch, network).exists()


def test_nothing_is_left_of_a_network_whose_supervisors_are_all_killed(caller, network):
    hutch = caller("root")
    boxes = [join(hutch, network, name) for name in ("one", "two")]
    # A veth pair lasts as long as both its namespaces, so a third end shows the hub's fate.
    with hutch.spawn(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as witness:
        own = os.readlink("/proc/self/ns/net")
        wait_until(lambda: os.readlink(f"/proc/{witness.pid}/ns/net") != own)
        pair = ["type", "veth", "peer", "name", "witness", "netns", witness.pid]
        hutch.host(*in_hub(*boxes), "ip", "link", "add", "third", *pair)
        links = Path(f"/proc/{witness.pid}/net/dev")
        kill_supervisor(hutch, boxes[0])
        assert "witness" in links.read_text()
        kill_supervisor(hutch, boxes[1])
        wait_until(lambda: "witness" not in links.read_text(), 60)
    hutch("ls")
    assert not roster(hutch, network).exists()


def test_first_joins_at_the_same_time_make_one_network(hutch, network):
    names = [hutch.new_name() for _ in range(6)]
    options = ["--net", f"private:{network}", *SHUT_IN]
    starts = [hutch.popen("start", "--name", n, *options, stdout=subprocess.DEVNULL) for n in names]
    assert [start.wait() for start in starts] == [0] * len(names)
    boxes = [hutch.attach(name) for name in names]
    assert len({address(box) for box in boxes}) == len(names)
    assert len(shared_namespaces(*boxes)) == 1
    for box in boxes:
        # A refusal shows that the other end was reached.
        said = box.run(f"for name in {' '.join(names)}; do : </dev/tcp/$name/9; done")["output"]
        assert said.count("connect: Connection refused") == len(names)


def test_traffic_between_members_is_counted(hutch, network):
    sender, receiver = join(hutch, network, "sender"), join(hutch, network, "receiver")
    sender.out("for i in {1..100}; do head -c 1000 /dev/zero >/dev/udp/receiver/9; done")
    assert sender.call("stats")["network"]["bytes_out"] >= 100_000
    wait_until(lambda: receiver.call("stats")["network"]["bytes_in"] >= 100_000)


POSTGRES = """
PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH
initdb --no-sync -A trust -U app /tmp/data &&
echo 'host all all samenet trust' >>/tmp/data/pg_hba.conf &&
pg_ctl start -w -D /tmp/data -l /tmp/log -o '-h db -k /tmp -F'
"""
DJANGO = """
django-admin startproject site_ /srv && cd /srv && cat >>site_/settings.py <<'END' &&
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "HOST": "db", "USER": "app",
                         "NAME": "postgres"}}
END
/usr/bin/python3 manage.py migrate &&
{ /usr/bin/python3 manage.py runserver --noreload &>/tmp/log & }
"""


def test_django_keeps_its_tables_in_postgres_and_is_served_on_a_published_port(caller, network):
    hutch = caller("range")
    app = join(hutch, network, "app", "-p", "0:8000")
    db = join(hutch, network, "db", "-u", "nobody")
    db.out(POSTGRES)
    app.out(DJANGO)
    assert "auth_user" in db.out("psql -h /tmp -U app postgres -c '\\dt'")
    page = f"http://{hutch('port', app.name, '8000').stdout.strip()}/admin/login/"
    # With a session's cookie, the page looks that session up in the database.
    curl = ["curl", "-sf", "--noproxy", "*", "-b", "sessionid=0123456789", page]
    assert "Django administration" in wait_until(lambda: hutch.host(*curl, status=None).stdout, 60)
    hutch("stop", "--timeout", "0", db.name)
    assert hutch.host(*curl, status=None).returncode == 22
