"""Fixtures: the build under test, three kinds of caller, and a Debian image for each.

HUTCH_TEST_BUILD names the build folder (default: build). HUTCH_TEST_CACHE names the folder that
keeps the bootstrapped stores between runs.
"""

import ctypes
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Hutch

REPOSITORY = Path(__file__).resolve().parent.parent
KINDS = ("single", "range", "root")
TEST_UIDS = {"single": 61001, "range": 61002}
TEST_RANGE = "61002:700000000:65536\n"
CLONE_NEWNS = 0x20000


@pytest.fixture(scope="session")
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="hutch-tests-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def program(scratch):
    """An installed copy of the build, which every test user can reach."""
    build = REPOSITORY / os.environ.get("HUTCH_TEST_BUILD", "build")
    prefix = scratch / "prefix"
    subprocess.run(
        ["cmake", "--install", build, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL
    )
    return prefix / "bin/hutch"


@pytest.fixture(scope="session")
def caller_uids(scratch):
    """The kinds of caller that this host can play. Root adds two users, seen by this run alone."""
    if os.getuid() != 0:
        owners = {line.split(":")[0] for line in Path("/etc/subuid").read_text().splitlines()}
        has_range = owners & {str(os.getuid()), pwd.getpwuid(os.getuid()).pw_name}
        return dict.fromkeys(["single", "range"] if has_range else ["single"], os.getuid())

    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0, "cannot make a mount namespace"
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    users = "".join(f"hutch-{k}:x:{uid}:{uid}::/:/bin/sh\n" for k, uid in TEST_UIDS.items())
    for name, lines in {"passwd": users, "subuid": TEST_RANGE, "subgid": TEST_RANGE}.items():
        (scratch / name).write_text(Path("/etc", name).read_text() + lines)
        subprocess.run(["mount", "--bind", scratch / name, f"/etc/{name}"], check=True)
    return TEST_UIDS | {"root": 0}


@pytest.fixture
def caller(program, caller_uids):
    """Makes a Hutch of a kind. Its store lasts between runs; "debian" is made on first use."""
    cache = Path(os.environ.get("HUTCH_TEST_CACHE", f"/var/tmp/hutch-tests-{os.getuid()}"))
    made = []

    def make(kind, debian=True):
        if kind not in caller_uids:
            pytest.skip(f"cannot play the caller '{kind}': run the tests as root")
        home = cache / kind
        home.mkdir(parents=True, exist_ok=True)
        os.chown(home, caller_uids[kind], -1)
        hutch = Hutch(program, kind, caller_uids[kind], home)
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
