"""hutch inside hutch, and what a command that may make namespaces still cannot do."""

# Imported fixtures look like redefined names.
# ruff: noqa: F811

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from container_kit import USER, container  # noqa: F401
from harness import Hutch, wait_until
from limits_kit import (  # noqa: F401
    PATIENCE,
    Host,
    delegations,
    fork,
    host,
    overfill,
    overwrite,
    user,
)

NESTED = ("--policy", "nested")
PREPARED = {"profile": "hutch", "unmask": ("/proc", "/sys"), "volume": True}
INNER = "hutch run --image host"
# Becomes root of a user and a mount namespace of its own, with every capability there.
UNSHARED = "unshare --user --map-root-user --mount"


def out(box, command):
    return box.out(command, stdin="null")


def run(box, command):
    return box.run(command, stdin="null")


def unshared(script):
    return f"{UNSHARED} sh -c {shlex.quote(script)}"


def test_three_deep_with_the_outer_image(each_hutch):
    depth = "cat /etc/debian_version; hostname"
    chain = ("hutch", "run", *NESTED, "hutch", "run", "--hostname", "third", "sh", "-c")
    outer = each_hutch("run", "sh", "-c", depth).stdout.split()[0]
    assert each_hutch("run", *NESTED, *chain, depth).stdout.split() == [outer, "third"]


def test_default_policy_does_not_nest(user):
    user.run(*NESTED, "sh", "-c", unshared("true"))
    user.run("sh", "-c", unshared("true"), status=1)
    user.run("sh", "-c", "command -v hutch", status=127)


def test_inner_sandbox_has_a_whole_life_and_is_kept_from_the_outer(each_hutch):
    box = each_hutch.start(*NESTED)
    out(box, "echo outer >/root/secret; hutch start --name inner")
    out(box, "hutch sh inner 'x=41; touch /made; ! test -e /root/secret'")
    assert out(box, "hutch sh inner 'echo $((x + 1))'; hutch diff inner") == "42\nA /made\n"
    assert each_hutch("diff", box.name).stdout == "A /root/secret\n"

    each_hutch("stop", box.name)
    each_hutch("resume", box.name)
    box = each_hutch.attach(box.name)
    out(box, "hutch resume inner && hutch exec inner test -e /made && hutch rm -f inner")


def test_hutch_runs_in_an_image_with_no_libraries_and_passes_on_every_image(caller):
    hutch = caller("single", debian=False).with_empty_store()
    files = hutch.folder({"root/bin/busybox": Path("/bin/busybox").read_bytes()})
    (files / "root/bin/busybox").chmod(0o755)
    (files / "root/bin/sh").symlink_to("busybox")
    hutch.host("tar", "-C", files / "root", "-cf", files / "tiny.tar", ".")
    hutch("image", "import", files / "tiny.tar", "tiny")

    box = hutch.start(*NESTED, "--image", "tiny", "-v", f"{files}:/files:ro")
    script = """
        hutch image import /files/tiny.tar own && ! hutch image rm tiny &&
        hutch run --policy nested --image own hutch run --image tiny sh -c 'echo third' &&
        hutch run --policy nested --image own hutch image ls --json"""
    reply = box.call("exec", argv=["sh", "-c", script])
    assert reply["exit_code"] == 0, reply
    assert "belongs to the outer hutch" in reply["stderr"]
    third, listing = reply["stdout"].split("\n", 1)
    assert third == "third"
    assert [image["name"] for image in json.loads(listing)] == ["own", "tiny", "host"]
    assert [image["name"] for image in hutch.json("image", "ls")] == ["tiny", "host"]


@pytest.mark.parametrize("kind", ["single", "range"])
def test_user_other_than_root_can_nest(caller, kind):
    assert caller(kind)("run", *NESTED, "-u", "nobody", *INNER.split(), "id", "-u").stdout == "0\n"


# ---- Limits ----


def test_inner_numpy_job_is_killed_for_memory_and_the_outer_shell_lives(container):
    inside = container(uid=USER, restricted=True, **PREPARED)
    box = inside.start(*NESTED, "--image", "host")
    job = "python3 -c 'import numpy, time; a = numpy.ones(24 << 20); time.sleep({})'"
    out(box, f"kept=yes; {INNER} {job.format(0)}")
    reply = run(box, f"{INNER} --memory 100m {job.format(PATIENCE)}")
    assert reply["exit_code"] == 137 and "--memory limit was hit" in reply["output"]
    assert out(box, "echo $kept") == "yes\n"


def test_outer_memory_limit_binds_two_levels_down(host):
    box = host.start(*NESTED, "--memory", "128m")
    out(box, "kept=yes")
    reply = run(box, f"{INNER} --policy nested --memory 1g {INNER} --memory 1g {overfill(200)}")
    assert (reply["exit_code"], reply.get("oom")) == (137, True)
    assert out(box, "echo $kept") == "yes\n"


def test_watchdog_counts_the_tmpfs_of_an_inner_sandbox(user):
    box = user.start(*NESTED, "--memory", "128m")
    fill = f"sh -c 'head -c 90M /dev/zero >/dev/shm/file; exec \"$@\"' sh {overfill(60)}"
    assert run(box, f"{INNER} --shm-size 1g {fill}").get("oom")


def test_outer_pids_limit_binds_the_inner(host):
    command = f"{INNER} --pids 100 {fork(60)} 2>/dev/null"
    assert out(host.start(*NESTED), command) == "60"
    assert 0 < int(out(host.start(*NESTED, "--pids", "30"), command)) < 30


def test_outer_cpus_bind_the_inner(host):
    box = host.start(*NESTED, "--cpus", "1")
    assert out(box, f"{INNER} nproc") == "1\n"
    assert run(box, f"{INNER} --cpus 2 true")["exit_code"] == 125


def test_inner_cpus_that_cannot_be_set_are_an_error(user):
    count = len(os.sched_getaffinity(0))
    reply = run(user.start(*NESTED, "--cpus", count), f"{INNER} --cpus 1 true")
    assert ("outer sandbox has fixed" in reply["output"]) == (count > 1)


@pytest.mark.parametrize("writer", [INNER, ""], ids=["inner-sandbox", "volume"])
def test_outer_disk_limit_counts_the_inner_store(user, writer):
    box = user.start(*NESTED, "--disk", "16m")
    file = "/root/file" if writer else "/run/hutch/var/file"
    assert run(box, f"{writer} {overwrite(file, 24)}")["exit_code"] == 137
    wait_until(lambda: user.hits(box, "disk"))


def test_no_cgroup_can_be_mounted(host):
    act = ["unshare", "-Urm", "--cgroup", "mount", "-t", "cgroup2", "none", "/tmp"]
    host.hutch.host(*act)
    box = host.start(*NESTED, "--memory", "256m")
    out(box, unshared("mount -t tmpfs none /mnt"))
    assert run(box, shlex.join(act))["exit_code"] != 0
    assert run(box, unshared("mount -t cgroup2 none /mnt"))["exit_code"] != 0
    assert run(box, unshared("mount -t cgroup -o memory none /mnt"))["exit_code"] != 0


# ---- Mounts ----


def test_read_only_mounts_cannot_be_lifted(each_hutch):
    source = each_hutch.folder()
    box = each_hutch.start(*NESTED, "-v", f"{source}:/given:ro")

    def lift(path):
        again = f"mount --rbind {path} /mnt && mount -o remount,bind,rw /mnt && touch /mnt/x"
        return f"mount -o remount,bind,rw {path}; touch {path}/x || {{ {again}; }}"

    # It can lift one of its own.
    out(box, unshared(f"mount --bind -o ro /srv /srv; {lift('/srv')}"))
    layer = out(box, "echo /run/hutch/layers/*").split()[0]
    for path in ("/given", layer, "/run/hutch", "/run/hutch/share/hutch/policies"):
        for script in (lift(path), unshared(lift(path))):
            assert run(box, script)["exit_code"] != 0, script
    program = "/run/hutch/programs/hutch"
    assert run(box, unshared(f"mount -o remount,bind,rw {program}"))["exit_code"] != 0
    assert not any(source.iterdir())


@pytest.mark.parametrize("mode", ["ro", "overlay"])
@pytest.mark.parametrize("kind", ["single", "root"])
def test_store_and_its_sockets_cannot_be_uncovered(caller, kind, mode):
    hutch = caller(kind, debian=False).with_empty_store()
    box = Host(hutch).start(*NESTED, "-v", f"{hutch.home.parent}:/w:{mode}")
    ways = [
        "umount /w/store; ls /w/store",
        "umount -l /w/store; ls /w/store",
        "mount --move /w/store /mnt; ls /w/store",
        "mount --bind /w /mnt; ls /mnt/store",
        "mount -t overlay -o lowerdir=/w:/srv none /mnt; ls /mnt/store",
        "cd /w; umount -l /w; ls store",
    ]
    # Each way does uncover what the command covered itself.
    own = "mount -t tmpfs none /w; mkdir -p /w/store/sandboxes; mount -t tmpfs none /w/store"
    for way in ways:
        assert "sandboxes" in run(box, unshared(f"{own}; {way}"))["output"], way
        assert "sandboxes" not in run(box, unshared(way))["output"], way
    assert out(box, "find /w /run -type s") == ""


def test_writable_volume_that_leads_to_the_store_or_to_hutch_is_refused(user):
    hutch = user.hutch.with_empty_store()
    install = hutch.folder()
    shutil.copytree(hutch.program.parent.parent, install / "prefix")
    copy = Hutch(install / "prefix/bin/hutch", hutch.kind, hutch.uid, hutch.home)
    for source in (hutch.home.parent, install):
        Host(copy).run("-v", f"{source}:/w", "true")
        refusal = Host(copy).run(*NESTED, "-v", f"{source}:/w", "true", status=125)
        assert "could replace" in refusal.stderr


def test_mount_that_guards_a_part_of_a_writable_volume_is_refused(user):
    source = user.hutch.folder({"hooks/hook": "", "file": ""})
    for guard in (
        ("-v", f"{source}/hooks:/w/hooks:ro"),
        ("-v", f"{source}/file:/w/file:ro"),
        ("--tmpfs", "/w/hooks"),
    ):
        user.run("-v", f"{source}:/w", *guard, "true")
        user.run(*NESTED, "-v", f"{source}:/w:overlay", *guard, "true")
        refusal = user.run(*NESTED, "-v", f"{source}:/w", *guard, "true", status=125)
        assert "could remove the mount" in refusal.stderr


def test_mount_point_can_be_removed_from_a_namespace_that_lacks_the_mount(user):
    """Why the two above are refused. A profile that allows everything stands in for nesting."""
    source = user.hutch.folder({"file": "", "profile.json": '{"defaultAction": "SCMP_ACT_ALLOW"}'})
    policy = user.hutch.folder({"p.json": json.dumps({"seccomp": f"{source}/profile.json"})})
    pivot_root = {"x86_64": 155, "aarch64": 41}[os.uname().machine]
    act = f"""import ctypes, os
libc, folder = ctypes.CDLL(None), os.open("/w", os.O_RDONLY)
libc.unshare(0x10020000), libc.mount(b"none", b"/mnt", b"tmpfs", 0, None), os.chdir("/mnt")
libc.syscall({pivot_root}, b".", b"."), libc.umount2(b".", 2)
os.unlink("file", dir_fd=folder)"""
    volumes = ("-v", f"{source}:/w", "-v", f"{source}/file:/w/file:ro")
    user.run(*volumes, "python3", "-c", act, status=1)
    user.run("--policy", policy / "p.json", *volumes, "python3", "-c", act)
    assert not (source / "file").exists()


def test_store_beside_an_installed_hutchs_policies_is_not_provided(user):
    home = user.hutch.folder()
    user.hutch.host("cp", "-r", user.hutch.program.parent.parent, home / ".local")
    hutch = Hutch(home / ".local/bin/hutch", "single", user.hutch.uid, home / ".local/share/hutch")
    listing = Host(hutch).run(*NESTED, "ls", "/run/hutch/share/hutch").stdout
    assert listing.split() == ["deploy", "policies"]


def test_nesting_is_refused_where_the_sandboxes_root_is_the_hosts(container):
    inside = container(**PREPARED)
    inside("run", "--level", "full", "--image", "host", "true")
    refusal = inside("run", *NESTED, "--image", "host", "true", status=125)
    assert "ordinary user" in refusal.stderr


def test_nesting_cannot_be_added_to_a_policy_that_forbids_setuid_files(user):
    policy = user.hutch.folder({"p.json": '{"extends": "ci", "nested": true}'}) / "p.json"
    assert "setuid_files" in user.run("--policy", policy, "true", status=125).stderr


def test_confined_sandbox_cannot_nest(user):
    policy = user.hutch.folder({"p.json": '{"nested": true}'}) / "p.json"
    user.run("--policy", policy, "true")
    assert (
        "nested" in user.run("--policy", policy, "--level", "confined", "true", status=125).stderr
    )


def test_inner_doctor_finds_the_full_level_and_no_error_lowers_it(user):
    assert "Level: full" in user.run(*NESTED, "hutch", "doctor", status=None).stdout
    failed = user.run(*NESTED, *INNER.split(), "-w", "/etc/passwd", "true", status=125)
    assert "confined" not in failed.stderr
