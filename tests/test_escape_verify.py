"""hutch doctor --verify: passes only where the guards hold, and leaves nothing behind."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from callers import KINDS
from container_kit import USER, container  # noqa: F401
from escape_kit import LEVELS
from harness import wait_until

# Stand-ins for bin/hutch, which is what the checks run their sandboxes with.
NO_GUARDS = 'until [ "${1##*/}" = hutch-verify ]; do shift; done; exec "$@"'
NO_LEVELS = "echo 'hutch: a notice' >&2; echo 'hutch: no way' >&2; exit 125"
HALF_WAY = f'case "$*" in *" act "*) echo "hutch: lost" >&2; exit 125; esac; {NO_GUARDS}'


def verify(hutch, **checks):
    return json.loads(hutch("doctor", "--verify", "--json", **checks).stdout)


def not_held(report, level):
    return {check["name"]: check[level] for check in report["checks"] if check[level] != "held"}


@pytest.fixture
def fresh(caller):
    hutch = caller("single", debian=False).with_empty_store()
    hutch.env["TMPDIR"] = str(hutch.folder())
    return hutch


def with_stand_in(hutch, script):
    prefix = hutch.folder() / "prefix"
    hutch.host("cp", "-r", hutch.program.parent.parent, prefix)
    hutch.program = (prefix / "bin/hutch").rename(prefix / "bin/real")
    (prefix / "bin/hutch").write_text(f"#!/bin/sh\n{script}\n")
    (prefix / "bin/hutch").chmod(0o755)
    return hutch


@pytest.mark.parametrize("kind", KINDS)
def test_every_guard_holds_and_nothing_is_left(caller, kind):
    hutch = caller(kind, debian=False).with_empty_store()
    scratch = hutch.folder({"a, b ü/" + "long" * 30 + "/.keep": ""})
    (temporary,) = scratch.glob("*/*")
    report = verify(hutch, env={"TMPDIR": str(temporary)}, umask=0o077)
    assert report["ok"]
    assert len(report["checks"]) > 30
    for level in LEVELS:
        assert report["levels"][level] == {"available": True}
        exceptions = not_held(report, level)
        # A kernel can turn TIOCSTI off for everyone.
        assert exceptions.pop("push_key", "untested") == "untested"
        assert exceptions == ({} if level == "full" else {"see_process": "open"})
    assert [path.name for path in temporary.iterdir()] == [".keep"]
    assert not hutch.home.exists()


def test_without_guards_every_check_fails(fresh):
    hutch = with_stand_in(fresh, NO_GUARDS)
    results = {check["name"]: check["full"] for check in verify(hutch, status=1)["checks"]}
    # These two aim at a second sandbox, which the stand-in does not make.
    assert [results.pop("read_neighbour"), results.pop("connect_control")] == ["untested"] * 2
    assert results.pop("push_key") != "held"
    assert set(results.values()) == {"failed"}
    table = hutch("doctor", "--verify", status=1).stdout.splitlines()
    assert table[1].split()[-3:] == ["works", "FAILED", "FAILED"]
    assert table[-1].startswith("0 held, ")
    assert not list(Path(hutch.env["TMPDIR"]).iterdir())


def test_a_host_with_no_level_does_not_pass(fresh):
    hutch = with_stand_in(fresh, NO_LEVELS)
    report = verify(hutch, status=1)
    assert (report["ok"], report["checks"]) == (False, [])
    assert report["levels"]["confined"] == {"available": False, "reason": "no way"}
    assert "run: hutch doctor" in hutch("doctor", "--verify", status=1).stdout


def test_acts_that_did_not_run_are_an_error_and_not_a_pass(fresh):
    done = with_stand_in(fresh, HALF_WAY)("doctor", "--verify", status=125)
    assert "the acts did not finish inside: lost" in done.stderr
    assert not list(Path(fresh.env["TMPDIR"]).iterdir())


def opened_by_a_reader(fifo):
    with contextlib.suppress(OSError):
        return open(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK), "w")


def test_an_interrupt_leaves_nothing(fresh):
    gate = fresh.folder() / "gate"
    fresh.host("mkfifo", gate)
    hutch = with_stand_in(fresh, f"[ ! -p {gate} ] || cat {gate}; {NO_GUARDS}")
    temporary = Path(hutch.env["TMPDIR"])
    with hutch.popen("doctor", "--verify", stdout=subprocess.DEVNULL) as process:
        with wait_until(lambda: opened_by_a_reader(gate)):
            assert list(temporary.iterdir())
            process.send_signal(signal.SIGTERM)
            gate.unlink()
        assert process.wait() == -signal.SIGTERM
    assert not list(temporary.iterdir())


def test_a_temporary_folder_that_cannot_serve_is_named(fresh):
    for folder in ("/nonexistent", fresh.folder({"a:b/.keep": ""}) / "a:b"):
        refused = fresh("doctor", "--verify", env={"TMPDIR": str(folder)}, status=125)
        assert str(folder) in refused.stderr
        assert "TMPDIR" in refused.stderr


@pytest.mark.parametrize(
    ("options", "levels"),
    [
        ({}, ["confined"]),
        ({"uid": USER, "restricted": True}, ["confined"]),
        ({"profile": "hutch", "unmask": ("/proc", "/sys")}, ["full", "confined"]),
        ({"profile": "hutch", "unmask": ("/proc", "/sys"), "uid": USER}, ["full", "confined"]),
    ],
    ids=["default-root", "restricted", "profile-root", "profile-user"],
)
def test_every_guard_holds_in_a_container(container, options, levels):  # noqa: F811
    report = verify(container(**options))
    assert [name for name, level in report["levels"].items() if level["available"]] == levels
    assert report["ok"]
    for level in levels:
        # The container itself denies some of these.
        others = {"see_process", "push_key", "make_namespace", "make_ring", "make_keyring"}
        assert set(not_held(report, level)) <= others
