"""Fixtures: the build under test, three kinds of caller, and a Debian image for each.

HUTCH_TEST_BUILD names the build folder (default: build). HUTCH_TEST_CACHE names the folder that
keeps the bootstrapped stores between runs. With HUTCH_TEST_NO_SKIPS set, a skip is a failure.

Each of pytest-xdist's workers has its own scratch folder, install, mount namespace, sanitizer
reports and stores. They share the machine: its processes, ports, cgroups and CPUs.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from callers import KINDS, cached_store, install_build, playable_callers
from checkout import BUILD
from harness import Hutch

# What a machine may lack even in CI.
EXPECTED_SKIPS = ("32-bit",)


@pytest.fixture(scope="session")
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="hutch-tests-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session", autouse=True)
def sanitizer_reports(scratch):
    """A supervisor has no stderr, so the sanitizers write to files, and any file fails the run."""
    folder = scratch / "reports"
    folder.mkdir()
    folder.chmod(0o1777)
    os.environ["ASAN_OPTIONS"] = os.environ["UBSAN_OPTIONS"] = f"log_path={folder}/report"
    yield
    reports = [path.read_text() for path in folder.iterdir()]
    findings = [text for text in reports if "SUMMARY:" in text]
    assert not findings, "\n".join(findings[:5])


def pytest_configure():
    """A background job or nohup starts with these ignored, and hutch would then ignore them too."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def program(scratch):
    """An installed copy of the build, which every test user can reach."""
    return install_build(BUILD, scratch)


@pytest.fixture(scope="session")
def caller_uids(scratch):
    return playable_callers(scratch)


class Stores:
    """A store for each kind of caller. These last between runs; "debian" is made on first use."""

    def __init__(self, program, uids):
        self.program, self.uids = program, uids
        self.has_debian = set()

    def cached(self, kind):
        return Hutch(self.program, kind, self.uids[kind], cached_store(kind, self.uids[kind]))

    def open(self, kind):
        return self.cached(kind)

    def add_debian(self, kind):
        """hutch itself sees to it that workers who ask at once bootstrap only once."""
        self.cached(kind)("run", "--", "true", timeout=900)


class WorkerStores(Stores):
    """Stores of one worker's own, since any hutch command sweeps what another test has just killed.

    The image's files are hard links to the cached ones, which no sandbox can change.
    """

    def __init__(self, program, uids):
        super().__init__(program, uids)
        self.folder = Path(tempfile.mkdtemp(prefix="worker-", dir=self.cached("root").home.parent))
        self.folder.chmod(0o755)

    def open(self, kind):
        home = self.folder / kind
        home.mkdir(exist_ok=True)
        os.chown(home, self.uids[kind], -1)
        return Hutch(self.program, kind, self.uids[kind], home)

    def add_debian(self, kind):
        super().add_debian(kind)
        cached, own = self.cached(kind), self.open(kind)
        own("image", "ls")
        [layers] = [i["layers"] for i in cached.json("image", "ls") if i["name"] == "debian"]
        for path in [*(f"layers/{layer}" for layer in layers), "images/debian.json"]:
            subprocess.run(["cp", "-a", "--link", cached.home / path, own.home / path], check=True)


@pytest.fixture(scope="session")
def stores(program, caller_uids):
    if "PYTEST_XDIST_WORKER" not in os.environ:
        yield Stores(program, caller_uids)
        return
    assert os.getuid() == 0, "only root can give each worker its own stores: leave out -n"
    own = WorkerStores(program, caller_uids)
    yield own
    subprocess.run(["rm", "-rf", "--one-file-system", own.folder], check=True)


@pytest.fixture
def caller(stores, caller_uids):
    """Makes a Hutch of a kind, which is cleaned up after the test."""
    made = []

    def make(kind, debian=True):
        if kind not in caller_uids:
            pytest.skip(f"cannot play the caller '{kind}': run the tests as root")
        if debian and kind not in stores.has_debian:
            stores.add_debian(kind)
            stores.has_debian.add(kind)
        made.append(stores.open(kind))
        return made[-1]

    yield make
    for hutch in made:
        hutch.clean_up()


@pytest.fixture(params=KINDS)
def each_hutch(request, caller):
    """Runs a test once for each kind of caller."""
    return caller(request.param)


@pytest.fixture
def hutch(caller):
    """The least privileged caller."""
    return caller("single")


@pytest.fixture
def box(hutch):
    return hutch.start()


@pytest.fixture
def local(caller, stores, monkeypatch):
    """Points the Python package, in this process, at the build and at this user's test store."""
    own = caller("root" if os.getuid() == 0 else "single")
    monkeypatch.setenv("HUTCH_PROGRAM", str(own.program))
    for name, value in own.env.items():
        if name.startswith("HUTCH_"):
            monkeypatch.setenv(name, value)
    # One cache for every store and worker, which lasts between runs.
    monkeypatch.setenv("HUTCH_TOOLS", str(stores.cached(own.kind).home.with_name("tools")))
    return own


@pytest.fixture
def place(local):
    """Where the sandboxes are. The gateway's tests run test_client.py again, with a `url` here."""
    return {}


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("HUTCH_TEST_NO_SKIPS"):
        reason = report.longrepr[2]
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
