"""--allow-host and its proxy, in a world with no route out."""

import base64
import hashlib
import json
import random
import subprocess
import sys
import zipfile

import pytest
from harness import wait_until
from network_kit import (
    ECHO_PORT,
    HOST_PORTS,
    METADATA,
    OTHER_V4,
    PRIVATE_V4,
    UPSTREAM,
    events,
    fetch,
    python,
    refusal,
    start,
    url,
    write_policy,
)
from networks import HOST_V4, SERVER_V4, SERVER_V6

pytest_plugins = ["network_kit"]

LEVELS = ("full", "confined")
DIRECT = ("--noproxy", "*")
TUNNEL = ("--proxytunnel",)
CONNECT = """
import os, socket
def connect():
    return socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].split(":")[2])))
"""


def allowing(hutch, *rules, options=()):
    return start(hutch, *(f"--allow-host={rule}" for rule in rules), *options)


def ask(box, request):
    """All that the proxy answers to these bytes."""
    send = f"proxy = connect(); proxy.sendall({request}); print(proxy.makefile('rb').read().hex())"
    return bytes.fromhex(python(box, CONNECT + send)).decode(errors="replace")


@pytest.fixture
def without_tun(world):
    world.host.give_tun("600")
    yield
    world.host.run("umount", "/dev/net")


@pytest.fixture(scope="module")
def packages(world):
    """One small package each for pip, npm and apt, and a git repository."""
    simple = world.www / "simple/tiny"
    simple.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(simple / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('from pip')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    script = """
        mkdir -p package npm apt source && cd source
        git init -q && echo from git >file && git add file
        git -c user.name=t -c user.email=t@site.test commit -qm one --allow-empty
        git update-server-info && cd ..
        echo '{"name":"tiny","version":"1.0.0"}' >package/package.json
        echo 'console.log("from npm")' >package/index.js
        tar czf npm/tiny.tgz package
        : >apt/Packages
        for name in one two three; do
            mkdir -p $name/DEBIAN $name/opt && echo $name >$name/opt/$name
            printf '%s\\n' "Package: tiny-$name" 'Version: 1' 'Architecture: all' \
                'Maintainer: t' 'Description: t' >$name/DEBIAN/control
            dpkg-deb -Zgzip --build $name apt/$name.deb
            { cat $name/DEBIAN/control; echo Filename: $name.deb; stat -c 'Size: %s' apt/$name.deb
              echo SHA256: $(sha256sum <apt/$name.deb | cut -c-64); echo; } >>apt/Packages
        done
    """
    subprocess.run(["sh", "-ec", script], cwd=world.www, check=True, stdout=subprocess.DEVNULL)
    digest = base64.b64encode(hashlib.sha512((world.www / "npm/tiny.tgz").read_bytes()).digest())
    dist = {"tarball": "https://site.test/npm/tiny.tgz", "integrity": f"sha512-{digest.decode()}"}
    versions = {"1.0.0": {"name": "tiny", "version": "1.0.0", "dist": dist}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (world.www / "npm/tiny").write_text(json.dumps(listing))
    (simple / "index.html").write_text('<a href="tiny-1-py3-none-any.whl">tiny</a>')


CLIENTS = {
    "curl": "curl -sSf --cacert $CA https://site.test/source/file | sed s/git/curl/",
    "git": "git -c http.sslCAInfo=$CA clone -q https://site.test/source/.git c && cat c/file",
    "pip": "python3 $(ls /usr/share/python-wheels/pip-*.whl)/pip install -q --no-compile --cert $CA"
    " -i https://site.test/simple -t . tiny && python3 tiny.py",
    "npm": "echo {} >package.json; npm install --silent --no-audit --no-update-notifier"
    " --cafile $CA --registry https://site.test/npm/ tiny && node node_modules/tiny",
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("client", CLIENTS)
def test_clients_find_the_proxy_by_themselves(world, online, packages, without_tun, client, level):
    certificate = online.folder({"ca.pem": world.certificate.read_text()})
    options = ["--level", level, "--image=host", "--allow-host=site.test:443"]
    options += ["-v", f"{certificate}:{certificate}:ro", "-e", f"CA={certificate}/ca.pem"]
    done = online("run", *options, "sh", "-c", f"cd; {CLIENTS[client]}")
    assert f"from {client}" in done.stdout


@pytest.mark.parametrize("network", ["--allow-host=site.test", "--net=nat"])
def test_apt_installs_packages(world, hutch, packages, network):
    script = """
        rm -f /etc/apt/apt.conf.d/*hutch-network || true
        rm -rf /etc/apt/sources.list* /var/lib/apt/lists/*
        echo 'deb [trusted=yes] http://site.test/apt/ ./' >/etc/apt/sources.list
        apt-get -qq update && apt-get -qq install tiny-one tiny-two tiny-three >&2 && cat /opt/*
    """
    done = world.adopt(hutch)("run", network, "sh", "-c", script)
    assert done.stdout.split() == ["one", "three", "two"]


def test_a_proxy_that_the_image_gave_apt_is_set_aside(world, hutch):
    path = "/etc/apt/apt.conf.d/80hutch-network"
    box = world.adopt(hutch).start("--allow-host=site.test")
    if box.run(f"test -e {path}")["exit_code"] != 0:  # else this machine has a proxy of its own
        box.out(f"""echo 'Acquire::http::Proxy "{UPSTREAM}";' >{path}""")
        assert "http::Proxy " in box.out("apt-config dump")
    hutch("stop", box.name)
    hutch("resume", box.name)
    assert "http::Proxy " not in hutch.attach(box.name).out("apt-config dump")


@pytest.mark.parametrize("level", LEVELS)
def test_only_what_the_rules_name_is_reached(online, level):
    rules = ["*.Site.test.", "other.test:8080", f"[{SERVER_V6}/127]:80"]
    box = allowing(online, *rules, options=["--level", level])
    for way in ((), TUNNEL):
        for host, port in [("a.site.test", 80), ("A.SITE.test.", 8080), ("other.test", 8080)]:
            assert fetch(box, url(host, port), *way).startswith("hello"), host
        assert fetch(box, url(SERVER_V6), *way).startswith("hello")
        refused = [("site.test", 80), ("notsite.test", 80), ("other.test", 80), (SERVER_V4, 80)]
        for host, port in refused:
            assert "hello" not in fetch(box, url(host, port), *way)
            assert refusal(box, f"{host}:{port}")["rule"] == f"{host}:{port}"
    assert "add --allow-host site.test:80" in fetch(box, url("site.test"))
    assert "hello" not in fetch(box, url(SERVER_V4), *DIRECT)
    assert box.call("stats")["network"]["bytes_in"] > 1000


def test_a_rule_for_addresses_also_works_without_the_proxy(online):
    box = allowing(online, "198.51.100.0/24:80", "site.test")
    assert fetch(box, url(OTHER_V4), *DIRECT).startswith("hello")
    assert "hello" not in fetch(box, url(OTHER_V4, 8080), *DIRECT)
    assert fetch(box, url("site.test")).startswith("hello")
    assert "hello" not in fetch(box, url(SERVER_V4), *DIRECT)
    assert refusal(box, f"{SERVER_V4}:80")["protocol"] == "tcp"


def test_no_name_leaves_by_dns(world, online):
    box = allowing(online, "site.test", "198.51.100.0/24")
    assert "Could not resolve" in fetch(box, url("secret-1.site.test"), *DIRECT)
    assert "Could not resolve" in fetch(box, url("site.test"), *DIRECT)
    assert "refused" in fetch(box, url("secret-2.test"))
    box.run("RES_OPTIONS=use-vc getent hosts secret-3.test")
    assert refusal(box, "secret-1.site.test")["protocol"] == "dns"

    fetch(start(online, "--net=nat"), url("told.test"))
    wait_until(lambda: "told.test" in world.log("queries"))
    assert "secret" not in world.log("queries")


def test_an_allowed_name_opens_no_guarded_address(online):
    port = HOST_PORTS[0]
    cases = [("private.test", 80, PRIVATE_V4), ("mapped.test", 80, PRIVATE_V4)]
    cases += [("metadata.test", 80, METADATA), ("db", 80, PRIVATE_V4)]
    cases += [("own.test", port, HOST_V4), ("loopback.test", port, "127.0.0.1")]
    added = [f"--add-host=db:{PRIVATE_V4}"]
    box = allowing(online, "*.test", "db", "0.0.0.0/0", "::/0", "169.254.0.0/16", options=added)
    both = allowing(online, "*.test", "db", *(address for *_, address in cases), options=added)
    for name, port, address in cases:
        assert "hello" not in fetch(box, url(name, port)).replace("/hello", "")
        assert refusal(box, f"{name}:{port}")["rule"] == f"{address}:{port}"
        assert fetch(both, url(name, port)).startswith("hello"), name


def test_every_spelling_of_an_address_is_that_address(online):
    box, opened = allowing(online, "0.0.0.0/0", "::/0"), allowing(online, PRIVATE_V4)
    spellings = ["0xa090807", "168364039", "012.011.010.07", "10.9.2055", "[::ffff:a09:807]"]
    for host in [*spellings, "[64:ff9b::a09:807]"]:
        request = f"GET http://{host}/hello HTTP/1.1\r\n\r\n".encode()
        assert f"403 hutch: {PRIVATE_V4}:80 is refused" in ask(box, request)
        assert "200 OK" in ask(opened, request)


def test_the_hosts_own_hosts_file_counts(online):
    assert fetch(allowing(online, "listed.test:80"), url("listed.test"), "-w", "%{http_code}") == (
        "hello listed.test200"
    )


def test_a_request_reaches_only_the_site_that_was_judged(world, online):
    box = allowing(online, "site.test")
    first = "GET http://site.test/hello HTTP/1.1\r\nHost: other.test\r\n\r\n"
    second = "GET /smuggled HTTP/1.1\r\nHost: other.test\r\n\r\n"
    answer = ask(box, (first + second).encode())
    assert answer.endswith("hello site.test") and answer.count("HTTP/1.1") == 1
    assert "smuggled" not in world.log("requests")


def test_bodies_and_tunnels_carry_every_byte(world, online):
    box = allowing(online, "site.test")
    data = random.Random(2).randbytes(5 << 20)
    (world.www / "proxied").write_bytes(data)
    box.out("curl -sSf http://site.test/proxied -o /tmp/f")
    box.out("curl -sSf -T /tmp/f http://site.test/uploads/sized")
    box.out("curl -sSf -T - http://site.test/uploads/chunked </tmp/f")
    for name in ("sized", "chunked"):
        assert (world.www / "uploads" / name).read_bytes() == data
    script = f"""
proxy = connect()
proxy.sendall(b"CONNECT site.test:{ECHO_PORT} HTTP/1.1\\r\\n\\r\\n" + open("/tmp/f", "rb").read())
proxy.shutdown(socket.SHUT_WR)
print(proxy.makefile().read())
"""
    assert python(box, CONNECT + script).endswith(hashlib.sha256(data).hexdigest())
    traffic = box.call("stats")["network"]
    assert (traffic["bytes_in"] // len(data), traffic["bytes_out"] // len(data)) == (1, 3)


def test_the_proxy_says_what_went_wrong(online):
    box = allowing(online, "*.test")
    assert "cannot reach missing.test: Domain name not found" in fetch(box, url("missing.test"))
    assert "cannot reach site.test: Connection refused" in fetch(box, url("site.test", 9))
    assert "400 hutch: this is a proxy" in ask(box, b"GET / HTTP/1.1\r\n\r\n")
    assert "431 hutch" in ask(
        box, "b'GET http://site.test/ HTTP/1.1\\r\\n' + b'x: y\\r\\n' * 20000"
    )


@pytest.mark.parametrize("level", LEVELS)
def test_the_hosts_proxy_is_used_and_the_rules_still_hold(world, online, level):
    online.env |= {"http_proxy": UPSTREAM, "HTTPS_PROXY": UPSTREAM, "no_proxy": "x, .other.test"}
    box = allowing(online, "site.test", "other.test", "private.test", options=["--level", level])
    earlier = len(world.log("upstream"))
    assert fetch(box, url("other.test")) == "hello other.test"
    assert "refused" in fetch(box, url("notsite.test"))
    assert "a private address" in fetch(box, url("private.test"))
    assert fetch(box, "http://site.test/hello") == "hello site.test"
    assert fetch(box, "https://site.test/hello", "--insecure") == "hello site.test"
    seen = world.log("upstream")[earlier:]
    assert "GET http://site.test/hello" in seen and "CONNECT site.test:443" in seen
    assert not any(name in seen for name in ("other.test", "notsite.test", "private.test"))
    assert "user" not in box.out("env | grep -i _proxy")

    # This one allows tunnels only to port 443.
    requests = b"CONNECT site.test:80 HTTP/1.1\r\n\r\nGET http://notsite.test/ HTTP/1.1\r\n\r\n"
    assert ask(box, requests).endswith("through the host's proxy: it answered 403\n")


ECHOING_PROXY = """
import socket
server = socket.create_server(("127.0.0.1", 3129))
heads = {b"login": b"407 Who", b"squid": b"503 No\\r\\nx-squid-error: ERR", b"other": b"404 No"}
while True:
    with server.accept()[0] as client:
        request = client.recv(65536)
        head = heads[request.split()[1].rpartition(b"/")[2]]
        client.sendall(b"HTTP/1.1 " + head + b"\\r\\n\\r\\n" + request)
"""


def test_replies_known_to_quote_the_proxys_login_are_not_passed_on(world, online):
    world.host.serve(sys.executable, "-c", ECHOING_PROXY)
    wait_until(lambda: world.host.listens([3129]), 30)
    online.env["http_proxy"] = "http://user:secret@127.0.0.1:3129"
    box = allowing(online, "site.test")
    assert base64.b64encode(b"user:secret").decode() in fetch(box, "http://site.test/other")
    assert fetch(box, "http://site.test/login").endswith("proxy: it answered 407\n")
    assert fetch(box, "http://site.test/squid").endswith("proxy: it answered 503\n")
    for method in ("TRACE", "tRace"):
        said = fetch(box, "http://site.test/other", "-X", method)
        assert said == "hutch: TRACE is not passed on\n"

    online.env["http_proxy"] = "http://127.0.0.1:3129"
    assert fetch(allowing(online, "site.test"), "http://site.test/squid").startswith("GET ")


def test_a_proxy_that_cannot_be_used_is_an_error_without_its_password(online):
    env = {"https_proxy": "socks5://user:secret@127.0.0.1:1"}
    said = online("run", "--image=host", "--allow-host=a.test", "true", env=env, status=125).stderr
    assert "$https_proxy: only an http:// proxy" in said and "secret" not in said


def test_a_flood_of_connections_is_capped_and_passes(online):
    box = allowing(online, "site.test")
    script = """
held = [connect() for _ in range(512)]
print(connect().recv(99).decode())
"""
    running = box.send("exec", argv=["python3", "-c", CONNECT + script])
    assert box.out("echo here") == "here\n"
    assert "503 hutch: too many connections" in box.result(running)["stdout"]
    assert "over 512 connections" in wait_until(lambda: events(box, "limit"))[0]["detail"]
    wait_until(lambda: fetch(box, url("site.test")) == "hello site.test")


def test_the_sandboxs_own_servers_are_not_sent_to_the_proxy(online):
    box = allowing(online, "site.test")
    box.call("exec", argv=["busybox", "httpd", "-f", "-p", "8000", "-h", "/etc"], background=True)
    wait_until(lambda: "localhost" in fetch(box, "http://localhost:8000/hosts", "-f").split())


def test_a_policy_gives_rules_and_net_none_takes_them_back(online):
    hosts = ["outside:host-gateway"]
    policy = write_policy(online, extends="ci", allow_host=["site.test"], add_host=hosts)
    curl = ["curl", "-sf", url("site.test"), url("other.test")]
    run = ["run", "--image=host", "--policy", policy]
    assert online(*run, *curl, status=22).stdout == "hello site.test"
    assert online(*run, "--allow-host=other.test", *curl).stdout.count("hello") == 2
    assert online(*run, "--net=none", *curl, status=6).stdout == ""
    assert "cannot be enforced" in online(*run, "--net=host", *curl, status=125).stderr


def test_nat_without_a_tun_device_or_a_namespace_names_the_allow_list(online, without_tun):
    for options in ([], ["--level=confined"]):
        said = online("run", "--image=host", "--net=nat", *options, "true", status=125).stderr
        assert "--allow-host" in said
    network = allowing(online, "site.test").info["enforced"]["network"]
    assert (network["proxy"], network["direct"]) == (True, False)


def test_a_bad_rule_fails_before_the_sandbox_starts(online):
    name = online.new_name()
    said = online("start", "--name", name, "--allow-host", "https://a.test/x", status=125).stderr
    assert (
        "--allow-host: 'https://a.test/x' is not a rule; give the host alone, as in a.test" in said
    )
    assert name not in online("ls").stdout
