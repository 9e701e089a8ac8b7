"""What the tests of limits share: the ways in which a host can enforce them, and small workloads.

The workloads are Perl and coreutils, which start quickly even in an emulated machine.
"""

import functools
import json
import os
import uuid
from pathlib import Path

import pytest
from harness import SLOWNESS, wait_until

MIB = 1 << 20
# Seconds in which a watchdog is sure to look.
MOMENT = 0.3 + 0.04 * SLOWNESS
# Seconds for which a command waits to be killed.
PATIENCE = round(30 * SLOWNESS)
CGROUPS = Path("/sys/fs/cgroup")
GUEST = os.environ.get("HUTCH_TEST_GUEST")  # "v2" or "v1" under scripts/test-vm
# Who calls, and so what enforces. A cgroup is delegated only in the guest, whose cgroups are ours.
MODES = ["single", "root"] + (["delegated"] if GUEST == "v2" else [])


class Delegation:
    """A v2 subtree that belongs to a user: one cgroup to run hutch in, and an empty one."""

    def __init__(self, uid, controllers="+memory +pids +cpu"):
        self.top = CGROUPS / f"test-{uuid.uuid4().hex[:10]}"
        self.session, self.parent = self.top / "session", self.top / "sandboxes"
        (CGROUPS / "cgroup.subtree_control").write_text("+memory +pids +cpu")
        self.session.mkdir(parents=True)
        self.parent.mkdir()
        (self.top / "cgroup.subtree_control").write_text(controllers)
        for folder in (self.top, self.session, self.parent):
            for name in (".", "cgroup.procs", "cgroup.subtree_control"):
                os.chown(folder / name, uid, uid)
        # Opened by root, so that a child that has dropped root can still move itself.
        self.door = os.open(self.session / "cgroup.procs", os.O_WRONLY)

    def adopt(self, hutch):
        hutch.spawn = functools.partial(hutch.spawn, preexec_fn=lambda: os.write(self.door, b"0"))

    def remove(self):
        os.close(self.door)
        wait_until(lambda: "populated 0" in (self.top / "cgroup.events").read_text())
        for folder in (self.parent, self.session, self.top):
            folder.rmdir()


@pytest.fixture
def delegations():
    """Ask for this before `caller`, so that the cgroups outlast the sandboxes in them."""
    made = []
    yield made
    for delegation in made:
        delegation.remove()


class Host:
    """One caller, with the options that all its sandboxes get."""

    def __init__(self, hutch, *options):
        self.hutch, self.options = hutch, ("--image", "host", *options)

    def start(self, *options):
        return self.hutch.start(*self.options, *options)

    def run(self, *arguments, **checks):
        return self.hutch("run", *self.options, *arguments, **checks)

    def hits(self, box, limit):
        lines = self.hutch("logs", "--json", box.name).stdout.splitlines()
        events = map(json.loads, lines)
        return [e for e in events if e["event"] == "limit" and e["limit"] == limit]


@pytest.fixture(params=MODES)
def host(request, delegations, caller):
    if request.param != "delegated":
        return Host(caller(request.param, debian=False))
    hutch = caller("single", debian=False)
    delegations.append(Delegation(hutch.uid))
    delegations[0].adopt(hutch)
    return Host(hutch, "--cgroup-parent", delegations[0].parent)


@pytest.fixture
def user(caller):
    """A caller with no cgroup of its own."""
    return Host(caller("single", debian=False))


def enforcer(box, name):
    return box.info["enforced"][name]["by"]


def hold(mebibytes, then=f"select undef, undef, undef, {MOMENT}"):
    """A command that fills that much memory, and by default keeps it for a moment."""
    return f"""perl -e '$x = "a"; $x x= {mebibytes} << 20; {then}'"""


def overfill(mebibytes):
    """The same for a command that must be killed: it waits, however late a watchdog looks."""
    return hold(mebibytes, then=f"sleep {PATIENCE}")


def overwrite(path, mebibytes):
    """A command that writes that much at once, and waits with its file open to be killed."""
    script = f'open F, ">", shift or die; syswrite F, "a" x (1 << 20) for 1 .. {mebibytes}'
    return f"perl -e '{script}; sleep {PATIENCE}' {path}"


def fork(count, then=""):
    """A command that tries to have `count` children at once, and prints how many it got."""
    return (
        f"perl -e 'pipe R, W; for (1 .. {count}) {{ $pid = fork // last; "
        f"if (!$pid) {{ close W; <R>; exit }} $n++ }} {then}; close W; 1 while wait > 0; print $n'"
    )


def cgroup_folders(pid):
    """The folders of the cgroups that hutch made and that process `pid` is in."""
    names = {
        part
        for part in Path(f"/proc/{pid}/cgroup").read_text().replace("\n", "/").split("/")
        if part.startswith("hutch-")
    }
    return [Path(top) for top, _, _ in os.walk(CGROUPS) if Path(top).name in names]


def descendants(pid):
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except FileNotFoundError:
        return []
    return [found for child in children for found in (int(child), *descendants(child))]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False
