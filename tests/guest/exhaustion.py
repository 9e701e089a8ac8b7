"""Limits against workloads that never stop, and cgroups that a test may rearrange.

Only scripts/test-vm runs this file: should a limit fail, these would take a real machine down.
"""

# Imported fixtures look like redefined names.
# ruff: noqa: F811

import os
import resource

import pytest
from harness import wait_until
from limits_kit import (  # noqa: F401
    GUEST,
    PATIENCE,
    Delegation,
    Host,
    delegations,
    descendants,
    enforcer,
    host,
    overfill,
    user,
)

assert GUEST, "run this file with scripts/test-vm"

LIMITS = ("--memory", "64m", "--cpus", "1", "--pids", "40")


def test_each_caller_gets_the_best_that_the_host_allows(host):
    box = host.start(*LIMITS)
    found = [enforcer(box, name) for name in ("memory", "cpus", "pids", "pause")]
    if host.hutch.kind == "root" or "--cgroup-parent" in host.options:
        assert found == [f"cgroup {GUEST}"] * 4
    else:
        assert found == ["watchdog", "affinity", "watchdog", "signals"]


def test_endless_allocation_is_killed(host):
    box = host.start(*LIMITS)
    reply = box.run("kept=yes; tail /dev/zero")
    assert (reply["exit_code"], reply.get("oom")) == (137, True)
    assert box.out("echo $kept") == "yes\n"


def test_memory_that_was_swapped_out_still_counts(host):
    # Pages out each piece with madvise(MADV_PAGEOUT), so little is ever resident.
    madvise = {"x86_64": 28, "aarch64": 233}[os.uname().machine]
    command = (
        """perl -e 'for (1 .. 12) { $x[$_] = "a"; $x[$_] x= 8 << 20; """
        f"""syscall {madvise}, unpack("Q", pack "p", $x[$_]) & ~4095, 8 << 20, 21 }} """
        """sleep shift; print grep /VmSwap/, `cat /proc/$$/status`'"""
    )
    assert int(host.start().out(f"{command} 0").split()[1]) > 64 * 1024
    assert host.start("--memory", "64m").run(f"{command} {PATIENCE}")["exit_code"] == 137


def test_no_command_leaves_the_cpu_limit_for_a_real_time_class(host):
    before = resource.getrlimit(resource.RLIMIT_RTPRIO)
    resource.setrlimit(resource.RLIMIT_RTPRIO, (1, 1))
    try:
        host.run("--", "chrt", "--fifo", "1", "true")
        host.run("--cpus", "0.5", "--", "chrt", "--fifo", "1", "true", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_RTPRIO, before)


def test_fork_bomb_is_contained_and_can_be_paused_and_removed(host):
    box = host.start(*LIMITS)
    box.out("perl -e 'fork while 1' >/dev/null 2>&1 &")
    wait_until(lambda: host.hits(box, "pids"))
    # Only in a pause: the kernel counts a fork for a moment before it refuses it.
    box.call("pause")
    assert box.call("stats")["pids"] <= 40
    family = descendants(box.info["supervisor_pid"])
    assert len(family) <= 40
    box.call("resume")
    host.hutch("rm", "-f", box.name)
    assert descendants(box.info["supervisor_pid"]) == []


@pytest.mark.parametrize(
    "command",
    [
        "cat /dev/zero >/root/file",
        "while :; do cat /dev/zero >>/root/file; done",
        "while :; do printf %065536d 0; done >/root/file",
        "i=0; while :; do fallocate -l 4M /root/$((i++)); done",
    ],
)
def test_endless_writing_is_ended(user, command):
    box = user.start("--disk", "16m")
    assert box.run(command)["state"] == "done"
    assert int(box.out("du -sm /root").split()[0]) < 500
    wait_until(lambda: user.hits(box, "disk"))


def test_shell_that_outgrows_the_limit_is_replaced(host):
    box = host.start("--memory", "32m")
    assert box.run("x=x; while :; do x=$x$x; done").get("oom")
    assert box.out("echo ok") == "ok\n"


if GUEST == "v2":

    @pytest.fixture
    def owner(delegations, caller):
        """A user who runs hutch in a delegated cgroup that has memory and pids, but not cpu."""
        hutch = caller("single", debian=False)
        delegations.append(Delegation(hutch.uid, "+memory +pids"))
        delegations[0].adopt(hutch)
        return Host(hutch), delegations[0]

    def test_cgroup_that_holds_the_caller_gives_a_freezer_but_no_limit(owner):
        host, delegation = owner
        box = host.start(*LIMITS)
        assert (enforcer(box, "memory"), enforcer(box, "pause")) == ("watchdog", "cgroup v2")
        assert "--cgroup-parent" in box.info["enforced"]["memory"]["gap"]
        assert box.run(overfill(150))["exit_code"] == 137
        assert (delegation.session / "cgroup.type").read_text() == "domain\n"

    def test_cgroup_parent_that_cannot_serve_says_why(owner, caller):
        host, delegation = owner

        def refusal(host, parent, *options):
            return host.run("--cgroup-parent", parent, *options, "--", "true", status=125).stderr

        host.run(
            "--cgroup-parent", f"/{delegation.top.name}/sandboxes", "--pids", "9", "--", "true"
        )
        assert "holds processes" in refusal(host, delegation.session, "--pids", "9")
        assert "no cpu controller" in refusal(host, delegation.parent, "--cpus", "1")
        assert "Permission denied" in refusal(host, "/", "--pids", "9")
        outsider = Host(caller("single", debian=False))
        assert "same delegated tree" in refusal(outsider, delegation.parent, "--pids", "9")
