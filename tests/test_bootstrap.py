"""The Debian image, and how a bootstrap goes wrong. The mirrors here are stand-ins on loopback."""

import base64
import fcntl
import http.server
import os
import subprocess
import threading
from pathlib import Path

import pytest
from harness import wait_until
from limits_kit import descendants, is_alive
from tarballs import pack, shell_entries

FORGED_RELEASE = b"""-----BEGIN PGP SIGNED MESSAGE-----
Hash: SHA256

Origin: Debian
-----BEGIN PGP SIGNATURE-----

AAAA
-----END PGP SIGNATURE-----
"""


class Mirror(http.server.ThreadingHTTPServer):
    """Serves `files`, notes each request, and never answers those after the first `patience`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MirrorRequest)
        self.address = f"127.0.0.1:{self.server_port}"
        self.files, self.paths, self.logins = {}, [], []
        self.patience = 1000
        self.closing = threading.Event()


class MirrorRequest(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.logins.append(self.headers["Authorization"])
        if len(self.server.paths) > self.server.patience:
            self.server.closing.wait()
            return
        content = self.server.files.get(self.path, b"")
        self.send_response(200 if content else 404)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.closing.set()
        server.shutdown()


def own_apt(hutch, files=None, settings=""):
    """An empty store, on a machine whose /etc/apt holds only `files` and `settings`."""
    fresh = hutch.with_empty_store()
    etc = hutch.folder(
        {"apt.conf.d/settings": settings, "sources.list.d/.keep": ""} | (files or {})
    )
    (etc / "start.conf").write_text(f'Dir::Etc "{etc}";\n')
    fresh.env = {name: value for name, value in fresh.env.items() if not name.endswith("_proxy")}
    fresh.env["APT_CONFIG"] = str(etc / "start.conf")
    return fresh


@pytest.fixture
def plain(caller):
    return caller("single", debian=False)


def failed_bootstrap(hutch, *options, **more):
    message = hutch("image", "bootstrap", *options, status=125, **more).stderr
    assert [*hutch.home.glob("images/*"), *hutch.home.glob("work/*")] == []
    return message


def test_the_default_image_has_its_tools_and_nothing_of_the_machine(each_hutch):
    script = """set -e
        for tool in curl git python3 pip ps sudo; do command -v $tool; done
        test -s /etc/ssl/certs/ca-certificates.crt
        test -z "$(dpkg --audit)"
        pip config list | grep break-system-packages
        python3 -m venv /tmp/v; test -x /tmp/v/bin/pip
        apt-get install --simulate make"""
    assert "Inst make" in each_hutch("run", "--", "sh", "-c", script).stdout
    [layer] = next(i["layers"] for i in each_hutch.json("image", "ls") if i["name"] == "debian")
    etc = each_hutch.home / "layers" / layer / "etc"
    assert (etc / "hostname").read_text() == "localhost\n"
    assert (etc / "resolv.conf").read_text() == ""
    assert not (etc / "apt/apt.conf.d/99mmdebstrap").exists()


def test_a_mirror_without_debians_signature_is_refused(plain, mirror):
    trusting = 'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";'
    mirror.files["/debian/dists/stable/Release"] = b"Origin: Debian\nSuite: stable\n"
    options = ["--suite", "stable", "--mirror", f"http://{mirror.address}/debian/"]
    assert "not signed" in failed_bootstrap(own_apt(plain, settings=trusting), *options)
    assert not any("Packages" in path for path in mirror.paths)


@pytest.mark.parametrize("form", ["one-line", "deb822", "list of mirrors"])
def test_the_machines_mirror_is_used_if_it_serves_debian(plain, mirror, form):
    urls = [f"http://{mirror.address}/{name}" for name in ("vendor", "debian")]
    listed = plain.folder({"mirrors": "".join(f"{url}\tpriority:1\r\n" for url in urls)})
    stanza = "Types: deb\nURIs: {}\nSuites: bookworm\nComponents: main\n"
    files = {
        "one-line": {"sources.list": "".join(f"deb {url} bookworm main\n" for url in urls)},
        "deb822": {"sources.list.d/a.sources": stanza.format(" ".join(urls))},
        "list of mirrors": {"sources.list": f"deb mirror+file:{listed}/mirrors bookworm main\n"},
    }[form]
    mirror.files["/vendor/dists/bookworm/InRelease"] = FORGED_RELEASE.replace(b"Debian", b"Other")
    mirror.files["/debian/dists/bookworm/InRelease"] = FORGED_RELEASE
    # As the proxy too, the stand-in would get a request for the default mirror, and refuse it.
    proxy = (
        f'Acquire::http::Proxy "http://{mirror.address}"; Acquire::http::Proxy::127.0.0.1 DIRECT;'
    )
    assert f"Debian bookworm at {urls[1]};" in failed_bootstrap(own_apt(plain, files, proxy))


@pytest.mark.parametrize("given_by", ["apt.conf", "variable"])
def test_the_machines_proxy_is_used(plain, mirror, given_by):
    proxy = f"http://{mirror.address}"
    hutch = own_apt(plain, settings=f'Acquire::http::Proxy "{proxy}";' * (given_by == "apt.conf"))
    env = {"http_proxy": proxy} if given_by == "variable" else {}
    options = ["--suite", "sid", "--mirror", "http://127.0.0.1:1/debian"]
    assert "404" in failed_bootstrap(hutch, *options, env=env)
    assert "http://127.0.0.1:1/debian/dists/sid/Release" in mirror.paths


def test_a_mirrors_login_is_sent_and_not_shown(plain, mirror):
    options = ["--suite", "sid", "--mirror", f"http://ada:se%40cret@{mirror.address}/debian"]
    assert "cret" not in failed_bootstrap(own_apt(plain), *options)
    assert set(mirror.logins) == {"Basic " + base64.b64encode(b"ada:se@cret").decode()}


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("--suite", "sid main", "not a suite"),
        ("--include", "make,--hook-dir=/tmp", "not a package name"),
        ("--mirror", "example.org/debian", "http://HOST/debian"),
        ("--mirror", "http://a/\ndeb [trusted=yes] http://b/", "http://HOST/debian"),
    ],
)
def test_options_stay_words(plain, option, value, expected):
    assert expected in failed_bootstrap(own_apt(plain), option, value)


@pytest.mark.parametrize(
    ("hide", "package"),
    [
        ("mount --bind /dev/null /usr/bin/mmdebstrap", "mmdebstrap"),
        ("mount -t tmpfs none /usr/share/keyrings", "debian-archive-keyring"),
    ],
)
def test_a_missing_package_is_named(plain, hide, package):
    hutch = own_apt(plain)
    script = f'{hide} && exec "$0" image bootstrap'
    failed = hutch.host("unshare", "-rm", "sh", "-c", script, hutch.program, status=125)
    assert f"install the package {package}" in failed.stderr


@pytest.mark.parametrize("kind", ["single", "range", "root"])
def test_killing_a_first_run_ends_the_bootstrap(caller, mirror, kind):
    files = {"sources.list": f"deb http://{mirror.address} bookworm main\n"}
    hutch = own_apt(caller(kind, debian=False), files)
    for suite in ["bookworm", "trixie", "forky", "duke"]:
        mirror.files[f"/dists/{suite}/InRelease"] = FORGED_RELEASE
    mirror.patience = 3  # the questions about the suite, its updates and its security updates
    with hutch.popen("run", "--", "true", stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(mirror.paths) > mirror.patience, 30)
            started = descendants(process.pid)
            assert "mmdebstrap\n" in [Path(f"/proc/{pid}/comm").read_text() for pid in started]
        finally:
            process.kill()
    wait_until(lambda: not any(map(is_alive, started)))
    assert str(hutch.home) not in Path("/proc/self/mountinfo").read_text()
    assert [image["name"] for image in hutch.json("image", "ls")] == ["host"]
    assert os.listdir(hutch.home / "work") == []


def test_first_runs_wait_for_the_bootstrap_under_way(plain, mirror):
    hutch = own_apt(plain, settings=f'Acquire::http::Proxy "http://{mirror.address}";')
    hutch("image", "ls")
    turn = os.open(hutch.home / "work", os.O_RDONLY)
    try:
        fcntl.flock(turn, fcntl.LOCK_EX)
        command = ("run", "--", "/bin/sh", "-c", "exit 7")
        runs = [hutch.popen(*command, stderr=subprocess.PIPE) for _ in range(20)]
        for run in runs:
            assert b"waiting for another hutch" in run.stderr.readline()
        hutch("image", "import", "-", "debian", input=pack(*shell_entries()), text=False)
    finally:
        os.close(turn)
    for run in runs:
        messages = run.communicate()[1]
        assert run.returncode == 7, messages
    assert mirror.paths == []
