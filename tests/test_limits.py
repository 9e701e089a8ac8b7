"""Limits, stats and pause, by whatever enforces them for each caller on this host.

Every workload here is bounded. scripts/test-vm runs this file again on cgroup v2.
"""

# Imported fixtures look like redefined names.
# ruff: noqa: F811

import os
import signal
import time
from pathlib import Path

import pytest
from harness import wait_until
from limits_kit import (  # noqa: F401
    MIB,
    MOMENT,
    PATIENCE,
    Host,
    cgroup_folders,
    delegations,
    descendants,
    enforcer,
    fork,
    hold,
    host,
    is_alive,
    overfill,
    user,
)

CPUS = len(os.sched_getaffinity(0))
PAUSE = f"sleep {MOMENT}"
# A fifth of a second of CPU time.
SPIN = "perl -e 'do { $x++ for 1 .. 1000; @t = times } while $t[0] + $t[1] < 0.2'"
# 60 MiB, slowly enough for a watchdog to find it at work.
WRITE = (
    """perl -e 'open F, ">", $ARGV[0] or die; unlink $ARGV[0] if $ARGV[1]; for (1 .. 60) """
    f"""{{ syswrite F, "a" x (1 << 20); select undef, undef, undef, {MOMENT / 25} }}'"""
)
# The same for a writer that must be killed: it waits for that, with its file open.
OVERWRITE = f"{WRITE[:-1]} sleep {PATIENCE}'"


def status(box, command):
    return box.run(command)["exit_code"]


# ---- Memory ----


def test_past_the_memory_limit_the_command_dies_and_the_shell_lives(host):
    assert status(host.start(), hold(150)) == 0

    box = host.start("--memory", "64m")
    box.out("kept=yes; sleep 600 &")
    reply = box.run(overfill(150))
    assert (reply["exit_code"], reply.get("oom")) == (137, True)
    wait_until(lambda: host.hits(box, "memory"))
    # The kernel may count one victim twice; the next command shows that the others live.
    assert box.call("stats")["oom_kills"] >= 1

    reply = box.run(f"{hold(16)} && kill -0 $! && echo $kept")
    assert (reply["output"], reply.get("oom", False)) == ("yes\n", False)
    assert not box.run("sh -c 'kill -9 $$'").get("oom")


def test_init_is_never_killed_for_memory(host):
    box = host.start("--memory", "64m")
    box.out("echo 0 >/proc/$$/oom_score_adj")
    # The kernel would now pick init first, as it does by itself when no command is left to pick.
    Path(f"/proc/{box.init_pid()}/oom_score_adj").write_text("1000")
    assert status(box, overfill(150)) == 137
    assert box.out("echo ok") == "ok\n"


def test_sandbox_outlives_a_tmpfs_that_fills_the_memory_limit(host):
    box = host.start("--memory", "16m", "--shm-size", "100m")
    box.out("echo kept >/root/file")
    fill = ["sh", "-c", f"exec {OVERWRITE} /dev/shm/file"]
    assert box.call("exec", argv=fill)["exit_code"] == 137
    assert box.call("inspect")["state"] == "running"
    host.hutch("stop", box.name)
    host.hutch("resume", box.name)
    assert host.hutch("exec", box.name, "--", "cat", "/root/file").stdout == "kept\n"


def test_commands_see_their_own_cgroup_as_the_top(host):
    lines = host.start("--memory", "64m").out("cat /proc/self/cgroup").splitlines()
    assert {line.split(":")[2] for line in lines} == {"/"}


def test_memory_is_limited_for_a_sandbox_that_does_not_stay(host):
    host.run("--memory", "64m", "--", "sh", "-c", overfill(150), status=137)


def test_cgroups_are_entered_where_clone3_is_denied(host):
    deny = ("strace", "-f", "-o", "/dev/null", "-e", "trace=clone3")
    deny += ("-e", "inject=clone3:error=ENOSYS", "-E", "ASAN_OPTIONS=detect_leaks=0")
    run = (host.hutch.program, "run", *host.options, "--memory", "64m", "--", "sh", "-c")
    cgroups = host.hutch.host(*deny, *run, "cat /proc/self/cgroup").stdout
    assert cgroups == host.hutch.host(*run, "cat /proc/self/cgroup").stdout
    host.hutch.host(*deny, *run, overfill(150), status=137)


def test_memory_is_summed_over_processes(host):
    box = host.start("--memory", "64m")
    assert status(box, hold(30)) == 0
    box.out(f"{overfill(30)} & " * 3)
    wait_until(lambda: box.call("stats")["oom_kills"])


def test_pages_that_forks_share_count_once(host):
    box = host.start("--memory", "64m")
    box.out(hold(30, then=f"fork; fork; select undef, undef, undef, {MOMENT}; wait; wait"))
    assert box.call("stats")["oom_kills"] == 0


def test_files_in_tmpfs_count_as_memory_until_they_are_removed(host):
    box = host.start("--memory", "64m")
    box.out("head -c 40M /dev/zero >/dev/shm/file")
    assert status(box, overfill(40)) == 137
    box.out("rm /dev/shm/file")
    assert status(box, hold(40)) == 0


def test_file_cache_does_not_count_as_memory(host):
    box = host.start("--memory", "32m")
    box.out("dd if=/dev/zero of=/root/file bs=1M count=64 oflag=dsync && cat /root/file >/dev/null")
    assert box.call("stats")["memory"] < 24 * MIB


def test_watchdog_lets_the_shell_empty_a_tmpfs_that_is_past_the_limit(user):
    box = user.start("--memory", "32m", "--shm-size", "100m")
    box.out("kept=yes")
    assert status(box, f"{OVERWRITE} /dev/shm/file") == 137
    assert box.out(f"{PAUSE}; rm /dev/shm/file; echo $kept") == "yes\n"


# ---- Processes ----


@pytest.mark.parametrize("disk", [(), ("--disk", "1g")])
def test_forks_past_the_pids_limit_fail_and_the_shell_lives(host, disk):
    assert host.start().out(fork(60)) == "60"

    shared = host.hutch.folder()
    box = host.start("--pids", "20", "-v", f"{shared}:/shared", *disk)
    linger = 'select undef, undef, undef, 0.02 until -e "/shared/seen"'
    request = box.send("shell.run", command=fork(60, then=linger))
    wait_until(lambda: host.hits(box, "pids"))
    (shared / "seen").touch()
    # Init, the shell and Perl are three of the twenty.
    assert box.result(request)["output"] == "17"
    assert box.out(fork(10)) == "10"


def test_pids_limit_holds_the_total_of_several_users(caller):
    host = Host(caller("range", debian=False))
    crowd = "for i in $(seq 12); do sleep 600 & done >/dev/null 2>&1"
    for options, is_right in ((), lambda n: n > 24), (("--pids", "20"), lambda n: n <= 20):
        box = host.start(*options)
        for who in ("root", "nobody"):
            box.call("exec", argv=["sh", "-c", crowd], user=who)
        wait_until(lambda box=box, is_right=is_right: is_right(box.call("stats")["pids"]))


# ---- CPU ----


def test_nproc_agrees_with_cpus(host):
    assert host.run("--", "nproc").stdout == f"{CPUS}\n"
    assert host.run("--cpus", "0.5", "--", "nproc").stdout == "1\n"
    assert host.run("--cpus", CPUS, "--", "nproc").stdout == f"{CPUS}\n"


def test_commands_cannot_get_more_cpu_time_than_the_limit(host):
    box = host.start("--cpus", "0.25")
    by_affinity = enforcer(box, "cpus") == "affinity"
    widen = f"taskset -cp 0-{os.cpu_count() - 1} $$ >/dev/null 2>&1; nproc"
    assert int(host.start().out(widen)) >= CPUS
    assert box.out(widen) == "1\n" or not by_affinity

    # However busy the machine is, the work cannot end sooner than its share allows.
    started = time.monotonic()
    box.out(f"{SPIN} | {SPIN}")
    assert time.monotonic() - started >= (0.4 if by_affinity else 1.2)


# ---- Disk ----


def test_past_the_disk_limit_the_writer_dies_and_deleting_makes_room(each_caller):
    assert status(each_caller.start(), f"{WRITE} /root/file") == 0

    box = each_caller.start("--disk", "16m")
    box.out("kept=yes; (while :; do echo line; sleep 0.1; done) >/root/log &")
    assert status(box, f"{OVERWRITE} /root/file") == 137
    wait_until(lambda: each_caller.hits(box, "disk"))
    box.out(f"{PAUSE}; rm /root/file; head -c 8M /dev/zero >/root/file; {PAUSE}")
    assert box.out("kill -0 $! && echo $kept") == "yes\n"
    assert len(each_caller.hits(box, "disk")) == 1


@pytest.fixture(params=["single", "range", "root"])
def each_caller(request, caller):
    return Host(caller(request.param, debian=False))


def test_disk_counts_files_in_closed_folders_of_other_users(each_caller):
    box = each_caller.start("--disk", "16m")
    box.out("mkdir /root/closed; chown 65534:65534 /root/closed; chmod 0 /root/closed")
    assert status(box, f"{OVERWRITE} /root/closed/file") == 137


def test_disk_counts_a_file_that_is_deleted_but_open(user):
    assert status(user.start("--disk", "16m"), f"{OVERWRITE} /root/file deleted") == 137


def test_disk_counts_overlay_volumes_but_not_plain_ones(user):
    plain, layered = user.hutch.folder(), user.hutch.folder()
    box = user.start("--disk", "16m", "-v", f"{plain}:/plain", "-v", f"{layered}:/layered:overlay")
    assert status(box, f"{WRITE} /plain/file") == 0
    assert status(box, f"{OVERWRITE} /layered/file") == 137


def test_disk_limit_ends_a_loop_of_short_writers_and_the_shell_lives(user):
    box = user.start("--disk", "8m")
    box.out("kept=yes")
    box.run("for i in $(seq 200); do head -c 1M /dev/zero >/root/$i; sleep 0.02; done")
    assert int(box.out("ls /root | wc -l")) < 200
    assert box.out("echo $kept") == "yes\n"


def test_disk_limit_outlives_its_scanner(user):
    box = user.start("--disk", "16m")

    def scanners():
        init = box.init_pid()
        family = filter(is_alive, descendants(box.info["supervisor_pid"]))
        return [pid for pid in family if int(pid) != init]

    [first] = scanners()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_alive(first))
    wait_until(scanners)
    assert status(box, f"{OVERWRITE} /root/file") == 137


# ---- Time, stats and pause ----


def test_timeout_ends_the_sandbox_with_status_124(user):
    user.run("--", "sleep", "0.5")
    user.run("--timeout", "0.1", "--", "sleep", PATIENCE, status=124)


def test_stats_count_memory_processes_and_the_time_of_ended_ones(host):
    box = host.start()
    box.out("true")
    idle = box.call("stats")
    assert idle["pids"] == 2

    # An orphan: its time must not vanish when init reaps it.
    box.out(f"({SPIN} &) | cat")
    box.out(hold(40, then="sleep 600") + " &")
    wait_until(lambda: box.call("stats")["memory"] >= 40 * MIB)
    wait_until(lambda: box.call("stats")["pids"] == 3)
    busy = box.call("stats")
    assert busy["memory"] < 64 * MIB
    assert busy["cpu_seconds"] >= idle["cpu_seconds"] + 0.15

    box.run("kill $!; wait")
    wait_until(lambda: box.call("stats")["memory"] < 24 * MIB)
    assert box.call("stats")["memory_peak"] >= 40 * MIB


def start_counting(host):
    """A sandbox whose foreground job adds to a file on the host until told to stop."""
    folder = host.hutch.folder({"count": ""})
    box = host.start("-v", f"{folder}:/shared")
    box.out("sleep 600 & kill -STOP $!")
    loop = "sh -c 'until test -e /shared/stop; do echo >>/shared/count; sleep 0.01; done; exit 7'"
    # script(1) stops itself when it hears that its child has stopped.
    request = box.send("shell.run", command=f'script -qec "{loop}" /dev/null', stdin="null")
    wait_until(lambda: (folder / "count").stat().st_size)
    return box, request, folder


def test_pause_stops_every_command_and_no_shell_notices(host):
    box, request, folder = start_counting(host)
    count = folder / "count"
    for _ in range(5):
        box.call("pause")
        size = count.stat().st_size
        time.sleep(MOMENT / 10)
        assert count.stat().st_size == size
        box.call("resume")
        wait_until(lambda size=size: count.stat().st_size > size)

    (folder / "stop").touch()
    reply = box.result(request)
    assert reply["exit_code"] == 7, reply
    assert box.out("cut -d' ' -f3 /proc/$!/stat").endswith("T\n")


def test_paused_sandbox_can_be_stopped(host):
    box, _, _ = start_counting(host)
    family = descendants(box.info["supervisor_pid"])
    folders = cgroup_folders(family[0])
    host.hutch("pause", box.name)
    host.hutch("stop", box.name)
    assert not any(map(is_alive, family))
    assert not any(folder.exists() for folder in folders)


@pytest.mark.parametrize("paused", [False, True])
def test_nothing_outlasts_a_killed_supervisor(host, paused):
    box = host.start("--memory", "64m", "--pids", "50", "--disk", "1g")
    box.out("sleep 600 &")
    supervisor = box.info["supervisor_pid"]
    family = descendants(supervisor)
    folders = [folder for pid in family for folder in cgroup_folders(pid)]
    assert len(family) == 4  # init, the shell, sleep and the disk scanner
    assert bool(folders) == enforcer(box, "memory").startswith("cgroup")
    if paused:
        box.call("pause")

    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not is_alive(supervisor))
    host.hutch("ls")
    assert not any(folder.exists() for folder in folders)
    wait_until(lambda: not any(map(is_alive, family)))


def test_idle_sandbox_causes_no_wake_ups_unless_a_watchdog_runs(host):
    box = host.start("--memory", "64m", "--pids", "50")
    if enforcer(box, "memory") == "watchdog":
        box = host.start()
    box.out("true")

    def stays_asleep():
        status_file = Path(f"/proc/{box.info['supervisor_pid']}/status")
        before = status_file.read_text().partition("voluntary_ctxt_switches")[2]
        time.sleep(0.6)
        return before == status_file.read_text().partition("voluntary_ctxt_switches")[2]

    wait_until(stays_asleep)


# ---- What is said ----


def test_every_limit_that_is_not_hard_says_so(host):
    limits = ("--memory", "64m", "--cpus", "1", "--pids", "50", "--disk", "1g")
    notices = host.run(*limits, "--", "true").stderr
    box = host.start(*limits)
    for name in ("memory", "cpus", "pids", "disk", "pause"):
        is_hard = enforcer(box, name).startswith("cgroup")
        assert bool(box.info["enforced"][name].get("gap")) != is_hard
        if name not in ("disk", "pause"):
            assert (f"--{name}" in notices) != is_hard, notices
    assert len(notices.splitlines()) <= 1
    assert not notices or ("--cgroup-parent" in notices and "hutch inspect" in notices)
    assert host.run("--", "true").stderr == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--cpus", CPUS + 1), f"more than the {CPUS}"),
        (("--memory", "512"), "the least is 4 MiB"),
        (("--memory", "2m"), "the least is 4 MiB"),
        (("--pids", "1"), "--pids"),
        (("--memory", "64m", "--cgroup-parent", "/no/such"), "--cgroup-parent /no/such"),
        (("--cgroup-parent", "/tmp"), "--cgroup-parent /tmp"),
    ],
)
def test_limit_that_cannot_be_met_is_an_error(user, options, message):
    assert message in user.run(*options, "--", "true", status=125).stderr


def test_init_holds_no_way_up_to_the_hosts_files(caller):
    box = Host(caller("root", debian=False)).start("--memory", "64m")
    init = descendants(box.info["supervisor_pid"])[0]
    for descriptor in Path(f"/proc/{init}/fd").iterdir():
        if descriptor.is_dir():
            assert not (descriptor / ("../" * 20)).samefile("/")
