"""Fixtures: the build under test, three kinds of caller, and a Debian image for each.

HUTCH_TEST_BUILD names the build folder (default: build). HUTCH_TEST_CACHE names the folder that
keeps the bootstrapped stores between runs. With HUTCH_TEST_NO_SKIPS set, a skip is a failure.
"""

import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from callers import KINDS, cached_store, install_build, playable_callers
from harness import Hutch

REPOSITORY = Path(__file__).resolve().parent.parent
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


@pytest.fixture(scope="session", autouse=True)
def signals_not_ignored():
    """A background job or nohup starts with these ignored, and hutch would then ignore them too."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGTSTP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(scope="session")
def program(scratch):
    """An installed copy of the build, which every test user can reach."""
    build = REPOSITORY / os.environ.get("HUTCH_TEST_BUILD", "build")
    return install_build(build, scratch)


@pytest.fixture(scope="session")
def caller_uids(scratch):
    return playable_callers(scratch)


@pytest.fixture
def caller(program, caller_uids):
    """Makes a Hutch of a kind. Its store lasts between runs; "debian" is made on first use."""
    made = []

    def make(kind, debian=True):
        if kind not in caller_uids:
            pytest.skip(f"cannot play the caller '{kind}': run the tests as root")
        hutch = Hutch(program, kind, caller_uids[kind], cached_store(kind, caller_uids[kind]))
        made.append(hutch)
        if debian and not any(i["name"] == "debian" for i in hutch.json("image", "ls")):
            hutch("run", "--", "true", timeout=900)
        return hutch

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


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("HUTCH_TEST_NO_SKIPS"):
        reason = report.longrepr[2]
        if not any(expected in reason for expected in EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"an unexpected skip: {reason}"
