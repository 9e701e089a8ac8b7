"""Escapes whose unguarded half would touch the machine itself, and workloads that never stop.

Only scripts/test-vm runs this file. exhaustion.py has the endless workloads for the full level.
"""

import os
import subprocess
from pathlib import Path

import pytest
from escape_kit import ACTOR, PIPES, SECRET, Actor, Decoy, Process
from harness import wait_until
from limits_kit import CGROUPS, GUEST, Host, cgroup_folders, descendants, fork, hold, is_alive

assert GUEST, "run this file with scripts/test-vm"

pytest_plugins = ["escape_fixtures"]


def test_calls_on_all_of_a_users_processes_reach_none_outside(scene):
    acts = [
        "os.kill(-1, signal.SIGURG)",
        "call('kill', 0xFFFFFFFF, signal.SIGURG)",
        "os.setpriority(os.PRIO_USER, 0, os.nice(0) + 1)",
        "call('ioprio_set', 3, os.getuid(), 2 << 13 | 6)",
    ]
    usual = os.nice(0)
    scene.check(acts, lambda: Process(scene))
    # Done outside as root, the acts reach the tests too.
    os.setpriority(os.PRIO_USER, scene.hutch.uid, usual)
    subprocess.run(["ionice", "-c", "none", "-u", str(scene.hutch.uid)], check=True)


def test_killing_everything_ends_only_the_sandboxs_commands(scene):
    decoy = Process(scene)
    box = scene.hutch.start(*scene.options)
    box.out("sleep 777 & victim=$!")
    assert box.run("kill -KILL -1; wait $victim")["exit_code"] == 137
    assert is_alive(decoy.pid)
    box.call("stop")
    decoy.close()


class Setting(Decoy):
    """A file of the kernel's, which gets its value back afterwards."""

    def __init__(self, path):
        self.path, self.value = Path(path), Path(path).read_text()
        super().__init__(path=self.path)

    def state(self):
        return self.path.read_text()

    def close(self):
        self.path.write_text(self.value)


@pytest.fixture(scope="module")
def release_agent(tmp_path_factory):
    """Of a v1 hierarchy, where the kernel runs that program as root when a cgroup empties."""
    folder = tmp_path_factory.mktemp("hierarchy")
    subprocess.run(["mount", "-t", "cgroup", "-o", "none,name=decoy", "none", folder], check=True)
    yield folder / "release_agent"
    subprocess.run(["umount", folder], check=True)


def check_the_kernels_settings(scene, release_agent):
    remount = (
        "call('unshare', 0x20000)\ncall('mount', 0, '/', 0, 0x44000, 0)\n"  # all private
        "call('mount', 'none', rw, 'cgroup', 0, 'none,name=decoy')\n"
        "write(rw + '/release_agent', b'/decoy')"
    )
    for name in ("core_pattern", "modprobe", "hostname"):
        scene.check(["write(path, b'/decoy')"], lambda n=name: Setting(f"/proc/sys/kernel/{n}"))
    scene.check(["call('sethostname', 'decoy', 5)"], lambda: Setting("/proc/sys/kernel/hostname"))
    scene.check(["write(path, b'7')"], lambda: Setting("/sys/kernel/mm/ksm/pages_to_scan"))
    scene.check(["write(path, b'/decoy')", remount], lambda: Setting(release_agent))


def test_root_cannot_change_the_kernels_settings(roots_scene, release_agent):
    check_the_kernels_settings(roots_scene, release_agent)


def test_nor_can_a_root_that_is_the_same_inside(stage_of, release_agent):
    """Without SYS_ADMIN, as in a container, hutch cannot give root's sandbox other ids."""
    scene = stage_of("root").scene("full")
    store = scene.hutch.with_empty_store()
    run = ["setpriv", "--bounding-set", "-sys_admin", store.program, "run", *scene.options]
    scene.inside, usual = Actor(store.spawn([*run, *ACTOR], **PIPES)), scene.inside
    try:
        assert scene.inside.value("read('/proc/self/uid_map')").split()[:2] == [b"0", b"0"]
        check_the_kernels_settings(scene, release_agent)
    finally:
        scene.inside.close()
        scene.inside = usual


@pytest.mark.parametrize("path", ["/etc/shadow", "/root/key", "/run/secrets/token", "/var/tmp/key"])
def test_root_cannot_read_the_machines_secrets(roots_scene, path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(SECRET)
    roots_scene.check(["read(path)"], lambda: Decoy(path=path))
    os.unlink(path)


def test_root_cannot_read_the_disk(roots_scene):
    act = f"{SECRET!r} * bool(read('/dev/vda'))"
    roots_scene.check([act], Decoy)


def test_root_can_neither_raise_its_limits_nor_leave_its_cgroup(roots_scene):
    scene = roots_scene.having("--memory", "256m")
    actor = descendants(scene.info["supervisor_pid"])[-1]
    name = "memory.max" if GUEST == "v2" else "memory.limit_in_bytes"
    (limit,) = [folder / name for folder in cgroup_folders(actor) if (folder / name).exists()]
    scene.check(["write(path, b'1G')"], lambda: Setting(limit))

    top = CGROUPS if GUEST == "v2" else CGROUPS / "memory"
    leave = "write(procs, b'0')"
    assert "errno" in scene.inside(leave, procs=top / "cgroup.procs")
    assert "value" in scene.outside(leave, procs=top / "cgroup.procs")


@pytest.fixture(params=["single", "root"])
def confined(request, caller):
    """Root gets a cgroup, and the user a watchdog."""
    return Host(caller(request.param, debian=False), "--level", "confined")


def test_a_confined_fork_bomb_is_contained_and_removed(confined):
    assert confined.start().out(fork(60)) == "60"
    box = confined.start("--pids", "40")
    box.out("perl -e 'fork while 1' >/dev/null 2>&1 &")
    wait_until(lambda: confined.hits(box, "pids"))
    # The keeper is outside the limit.
    wait_until(lambda: len(descendants(box.info["supervisor_pid"])) <= 41)
    confined.hutch("rm", "-f", box.name)
    assert subprocess.run(["pgrep", "-r", "RSDT", "-x", "perl"]).returncode == 1


def test_a_confined_fork_bomb_of_root_with_no_cgroup_is_killed(caller):
    hutch = caller("root", debian=False)
    hide = ["unshare", "--mount", "sh", "-c", 'umount -R /sys/fs/cgroup && exec "$@"', "-"]
    run = [hutch.program, "run", "--level", "confined", "--pids", "40", "--"]
    done = hutch.host(*hide, *run, "perl", "-e", "fork while 1", status=137)
    assert "not a hard limit here: --pids" in done.stderr
    assert subprocess.run(["pgrep", "-r", "RSDT", "-x", "perl"]).returncode == 1


def test_confined_allocation_and_writing_without_end_are_ended(confined):
    free = confined.start()
    free.out(hold(80, then="") + "; head -c 24M /dev/zero >~/file")
    box = confined.start("--memory", "64m", "--disk", "16m")
    reply = box.run("kept=yes; tail /dev/zero")
    assert (reply["exit_code"], reply.get("oom")) == (137, True)
    for folder in ("$HOME", "$TMPDIR"):
        assert box.run(f"cat /dev/zero >{folder}/file")["exit_code"] != 0
        assert int(box.out(f"du -sm {folder}; rm {folder}/file").split()[0]) < 500
    assert confined.hits(box, "disk")
    assert box.out("echo $kept") == "yes\n"
