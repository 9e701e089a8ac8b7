"""hutch inside real containers, with no --privileged and no added capability."""

# Imported fixtures look like redefined names.
# ruff: noqa: F811

import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from container_kit import USER, container  # noqa: F401
from harness import wait_until
from limits_kit import Host, enforcer, overfill, overwrite

CASES = json.loads((Path(__file__).parent / "data/shell-cases.json").read_text())
# What deploy/ gives a container.
PREPARED = {"profile": "hutch", "unmask": ("/proc", "/sys")}
RESTRICTED = {"uid": USER, "restricted": True}
FULL = ("--level", "full", "--image", "host")
each_user = pytest.mark.parametrize("who", [{}, RESTRICTED], ids=["root", "restricted"])
CLOSE_FOLDERS = """for mode in 0 100 400 500 1000; do
    mkdir -p $mode/a/b && touch $mode/a/f && chmod $mode $mode/a/f $mode/a/b $mode/a $mode || break
done; test -k 1000"""


def is_cleared(store):
    return not any(any((store / name).iterdir()) for name in ("sandboxes", "work"))


def ids_of(box):
    return box.info["enforced"]["users"]["ids"]


def import_image(inside, name="tiny"):
    """Busybox, and one of each kind of entry."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:

        def add(path, kind=tarfile.REGTYPE, content=b"", **fields):
            entry = tarfile.TarInfo(path)
            entry.type, entry.size, entry.mtime, entry.mode = kind, len(content), 1000, 0o755
            for field, value in fields.items():
                setattr(entry, field, value)
            tar.addfile(entry, io.BytesIO(content))

        add("bin/busybox", content=Path("/bin/busybox").read_bytes())
        add("bin/sh", tarfile.SYMTYPE, linkname="busybox")
        add("etc/resolv.conf", tarfile.SYMTYPE, linkname="/nowhere")
        add("data", tarfile.DIRTYPE, mode=0o750, uid=33, gid=34)
        add("data/setuid", content=b"text\n", mode=0o4711, uid=33)
        add("data/twin", tarfile.LNKTYPE, linkname="data/setuid", mode=0o4711, uid=33)
        add("data/closed", content=b"text\n", mode=0)
        add("deep/" * 40 + "file", content=b"bottom\n")
    inside("image", "import", "-", name, input=archive.getvalue(), text=False)


def check_shell_cases(box):
    for name, steps in CASES.items():
        for step in steps:
            reply = box.run(step["run"], shell=name)
            assert (reply["state"], reply["exit_code"]) == ("done", step["exit_code"]), name
            assert reply["output"] == step.get("output", reply["output"]), name


# ---- A container with no flags ----


@pytest.mark.parametrize(
    "who",
    [{}, {"restricted": True}, RESTRICTED],
    ids=["root", "root-without-capabilities", "restricted"],
)
def test_default_container_falls_back_to_confined(container, who):
    inside = container(**who)
    name = inside.new_name()
    assert "the sandbox is confined" in inside("start", "--name", name).stderr
    box = inside.attach(name)
    assert (box.info["level"], box.info["image"]) == ("confined", "host")
    box.out(f"cd; {CLOSE_FOLDERS}")
    check_shell_cases(box)

    inside.host("touch", "/home/agent/outside")
    assert box.run("touch /home/agent/outside")["exit_code"] == 1
    inside("rm", "-f", name)
    assert is_cleared(inside.path(inside.home))


@each_user
def test_default_container_refuses_what_needs_the_full_level(container, who):
    inside = container(**who)
    for options in ("--level=full", "--policy=ci", "--policy=nested", "--image=debian"):
        refusal = inside("run", options, "touch", "/tmp/ran", status=125).stderr
        assert "seccomp" in refusal, options
    assert not inside.path("/tmp/ran").exists()


# ---- A container that allows the full level ----


@pytest.mark.parametrize(
    ("who", "volume"),
    [({}, True), (RESTRICTED, True), (RESTRICTED, False)],
    ids=["root", "restricted", "restricted-on-overlayfs"],
)
def test_full_level_works_in_a_prepared_container(container, who, volume):
    inside = container(**who, **PREPARED, volume=volume)
    shared = inside.folder({"given": "text\n"})
    box = inside.start(*FULL, "-v", f"{shared}:/shared", "--memory", "64m")
    assert box.info["level"] == "full"
    assert ids_of(box) == ("single" if who else "same-root")
    assert box.out("id -u; cat /shared/given; ls /home /sys/class/net") == (
        "0\ntext\n/home:\n\n/sys/class/net:\nlo\n"
    )
    box.out("echo made >/shared/made; echo kept >/root/file; ! touch /usr/file")
    assert (shared / "made").stat().st_uid == inside.uid

    check_shell_cases(box)

    # The container's cgroups are read-only.
    assert enforcer(box, "memory") == "watchdog"
    assert box.run(overfill(150)).get("oom")

    inside("stop", box.name)
    inside("resume", box.name)
    assert inside("exec", box.name, "cat", "/root/file").stdout == "kept\n"
    inside("rm", "-f", box.name)
    assert not any(inside.path(inside.home / "sandboxes").iterdir())


def test_same_root_cannot_use_what_the_kernel_allows_the_hosts_root(container):
    inside = container(**PREPARED, volume=True)
    # Opening is enough to show the right, and changes nothing.
    acts = [
        "sh -c ': 3>>/proc/sys/kernel/core_pattern'",
        "head -c 1 /proc/timer_list | grep -q .",
    ]
    box = inside.start(*FULL)
    for act in acts:
        inside.host("sh", "-c", act)
        assert box.run(act)["exit_code"] != 0, act
    assert "root outside" in box.info["enforced"]["users"]["gap"]
    assert box.out("touch /tmp/f; chown 33:34 /tmp/f; stat -c %u:%g /tmp/f") == "33:34\n"


def test_root_that_cannot_map_itself_is_told_what_it_lacks(container):
    inside = container(restricted=True, **PREPARED)
    assert "SETFCAP" in inside("run", *FULL, "true", status=125).stderr


def test_masked_proc_is_an_error_that_names_the_flag(container):
    inside = container(**RESTRICTED, profile="hutch")
    assert "systempaths=unconfined" in inside("run", *FULL, "true", status=125).stderr


def test_masked_sys_stays_masked_and_read_only(container):
    box = container(**RESTRICTED, profile="hutch", unmask=("/proc",)).start(*FULL)
    assert box.out("find /sys/firmware /sys/fs/cgroup /sys/class/net -mindepth 1") == ""
    assert box.out("cat /sys/devices/system/cpu/online")
    assert "Read-only" in box.run("mkdir /sys/fs/cgroup/x")["output"]


def test_volumes_keep_the_flags_that_the_container_locked(container):
    inside = container(**RESTRICTED, **PREPARED)
    inside.host("cp", "/bin/true", "/dev/shm/true")  # nosuid, nodev and noexec
    box = inside.start(*FULL, "-v", "/dev/shm:/ro:ro", "-v", "/dev/shm:/rw")
    box.out("touch /rw/new; test -e /ro/new; ! touch /ro/other")
    assert box.run("/rw/true")["exit_code"] == 126


def test_store_made_where_namespaces_are_forbidden_serves_once_they_are_not(container):
    for who in ({"uid": USER}, {}):
        earlier = container(**who, volume=True)
        earlier("ls")
        container(**who, **PREPARED, volume=earlier.volume)("run", *FULL, "true")


@pytest.mark.parametrize(
    ("earlier", "later"),
    [(RESTRICTED, RESTRICTED), ({}, {"restricted": True})],
    ids=["restricted", "root-without-capabilities"],
)
def test_sandboxes_can_be_removed_where_namespaces_are_forbidden(container, earlier, later):
    before = container(**earlier, **PREPARED, volume=True)
    box = before.start(*FULL)
    box.out(f"cd /tmp; {CLOSE_FOLDERS}")
    before("stop", box.name)
    after = container(**later, volume=before.volume)
    after("rm", box.name)
    assert is_cleared(before.volume)


def test_files_of_subordinate_ids_wait_for_a_command_that_can_remove_them(caller):
    hutch = caller("range", debian=False).with_empty_store()
    box = hutch.start(*FULL)
    box.out("mkdir /tmp/other; touch /tmp/other/file; chown -R 33 /tmp/other")
    hutch("stop", box.name)
    restricted = ("setpriv", "--no-new-privs", hutch.program)
    assert "no_new_privs" in hutch.host(*restricted, "run", *FULL, "true", status=125).stderr
    hutch.host(*restricted, "rm", box.name)
    assert not any((hutch.home / "sandboxes").iterdir())
    assert any((hutch.home / "work").iterdir())
    hutch("ls")
    assert not any((hutch.home / "work").iterdir())


# ---- A store on overlayfs ----


@each_user
def test_flat_copy_is_like_an_overlay_and_says_so_once(container, who):
    survey = (
        "cd /data; stat -c '%n %a %u:%g %h %Y' *; stat -c '%a %u %Y' .; cat closed; "
        "cat /etc/resolv.conf $(find /deep -type f); readlink /bin/sh"
    )
    run = ("run", "--level", "full", "--image", "tiny", "sh", "-c")
    layered, flat = (container(**who, **PREPARED, volume=volume) for volume in (True, False))
    for inside in (layered, flat):
        import_image(inside)
    expected, first = layered(*run, survey), flat(*run, f"{survey}; rm -r /data")
    assert (expected.stderr, first.stdout) == ("", expected.stdout)
    assert "overlayfs" in first.stderr and len(first.stderr.splitlines()) == 1
    second = flat(*run, survey)
    assert (second.stdout, second.stderr) == (expected.stdout, "")


def test_flat_copy_of_many_layers_honours_what_they_delete(container):
    inside = container(**PREPARED)
    import_image(inside)
    store = inside.path(inside.home)
    record = json.loads((store / "images/tiny.json").read_text())
    # Together they hold more folders open than a process may by default.
    for number in range(70):
        layer = store / f"layers/more{number}"
        (layer / ("deep/" * 20)).mkdir(parents=True)
        (layer / "last").write_text(f"{number}\n")
        record["layers"].append(layer.name)
    (layer / "data").mkdir()
    (layer / "data/new").touch()
    os.setxattr(layer / "data", "user.overlay.opaque", b"y")
    whiteout = layer / ("deep/" * 21)
    whiteout.touch()
    os.setxattr(whiteout, "user.overlay.whiteout", b"y")
    (store / "images/tiny.json").write_text(json.dumps(record))
    script = "cat /last; find /data /deep -type f; ulimit -n"
    run = (inside.program, "run", "--image", "tiny", "sh", "-c", script)
    assert inside.host("prlimit", "--nofile=1024:", *run).stdout == "69\n/data/new\n1024\n"


def test_flat_copies_have_a_diff_and_leave_their_sources_alone(container):
    inside = container(**RESTRICTED, **PREPARED)
    source = inside.folder({"same": "1\n", "changed": "1\n", "gone/file": "1\n"})
    os.truncate(source / "same", 64 << 20)
    box = inside.start(*FULL, "-v", f"{source}:/w:overlay")
    assert int(box.out("du -k /w/same").split()[0]) < 100
    box.out("cd /w; echo 2 >changed; rm -r gone; echo 3 >new; rmdir /srv")
    inside("stop", box.name)
    inside("resume", box.name)
    assert inside("diff", box.name).stdout == "D /srv\nC /w/changed\nD /w/gone\nA /w/new\n"
    assert (source / "changed").read_text() == "1\n" and (source / "gone/file").exists()


def test_flat_copy_of_a_volume_leaves_out_the_store(container):
    inside = container(**RESTRICTED, **PREPARED)
    inside.host("touch", "/home/agent/file")
    listing = inside("run", *FULL, "-v", "/home/agent:/w:overlay", "find", "/w").stdout
    assert sorted(listing.split()) == ["/w", "/w/file", "/w/store"]


def test_flat_copy_that_was_cut_short_is_made_again(container):
    inside = container(**RESTRICTED, **PREPARED)
    box = inside.start(*FULL)
    inside("stop", box.name)
    folder = inside.path(inside.home / "sandboxes" / box.name)
    (folder / "upper.work/flat").unlink()
    (folder / "upper/etc/passwd").unlink()
    inside("resume", box.name)
    inside("exec", box.name, "test", "-s", "/etc/passwd")


def test_disk_limit_leaves_out_the_flat_copy(container):
    inside = container(**RESTRICTED, **PREPARED)
    source = inside.folder({"large": os.urandom(12 << 20)})
    box = inside.start(*FULL, "--disk", "4m", "-v", f"{source}:/w:overlay")
    assert box.run(overwrite("/root/file", 6))["exit_code"] == 137
    [hit, *_] = wait_until(lambda: Host(inside).hits(box, "disk"))
    assert 4 <= float(hit["detail"].split()[0]) < 7
