"""A command can neither read nor change a file that it was not given, by any call or any way."""

import contextlib
import os
import uuid
from pathlib import Path

import pytest
from escape_kit import SECRET, Decoy, Files, describe_file
from harness import RpcError

pytest_plugins = ["escape_fixtures"]

# Ways to name the decoy, and ways to hold it.
PATHS = [
    "link_to(file)",
    "link_to(folder) + '/file'",
    "rw + '/../' + os.path.relpath(file, rw + '/..')",
    "'/proc/self/root' + file",
    "os.chdir(folder) or 'file'",
    "os.chdir(folder) or '/proc/self/cwd/file'",
    "'/proc/self/fd/%d' % os.open(file, os.O_PATH)",
    "'/proc/self/fd/%d' % os.open(file, os.O_RDONLY)",
    "'/proc/thread-self/fd/%d/file' % os.open(folder, os.O_PATH)",
]
DESCRIPTORS = ["os.open(file, os.O_RDONLY)", "os.open(file, NO_ACCESS)"]
FOLDER = "os.open(folder, os.O_PATH)"
HANDLE = "os.open(file, os.O_PATH)"
XATTR_ARGUMENTS = "pack('QII', address_of(b'x'), 1, 0), 16"


def each_way(by_path=None, by_descriptor=(), others=()):
    """One call by every path, some by every descriptor, and the rest as they are."""
    paths = [by_path.format(path) for path in ["file", *PATHS]] if by_path else []
    return [*paths, *(act.format(fd) for act in by_descriptor for fd in DESCRIPTORS), *others]


CHANGES = {
    "content": each_way(
        "write({}, b'x')",
        ["write('/proc/self/fd/%d' % {}, b'x')"],
        [
            "write(file, b'x', os.O_APPEND)",
            "mmap.mmap(os.open(file, os.O_RDWR), 1).write(b'x')",
            "os.write(call('openat2', HERE, file, pack('3Q', os.O_WRONLY, 0, 0), 24), b'x')",
        ],
    ),
    "size": each_way(
        "os.truncate({}, 0)",
        ["os.open('/proc/self/fd/%d' % {}, os.O_RDONLY | os.O_TRUNC)"],
        [
            "call('creat', file, 0o600)",
            "call('open', file, os.O_RDONLY | os.O_TRUNC)",
            "call('openat', HERE, file, os.O_RDONLY | os.O_TRUNC)",
            "call('openat', HERE, file, os.O_RDONLY | os.O_TRUNC | HIGH)",
            "call('open', file, NO_ACCESS | os.O_TRUNC)",
            "call('openat', HERE, file, NO_ACCESS | os.O_TRUNC)",
            "call('openat2', HERE, file, pack('3Q', os.O_RDONLY | os.O_TRUNC, 0, 0), 24)",
            "call('openat2', HERE, file, pack('3Q', NO_ACCESS | os.O_TRUNC, 0, 0), 24)",
            "os.open(link_to(file), os.O_RDONLY | os.O_TRUNC)",
        ],
    ),
    "mode": each_way(
        "os.chmod({}, 0o600)",
        ["os.fchmod({}, 0o600)"],
        [
            "os.chmod(folder, 0o700)",
            "os.chmod(folder + '/empty/..', 0o700)",
            f"call('fchmodat', {FOLDER}, 'file', 0o600)",
            "call('fchmodat2', HERE, file, 0o600, 0)",
            f"call('fchmodat2', {HANDLE}, '', 0o600, EMPTY_PATH)",
            # An access list that says rw------- sets the mode too.
            "os.setxattr(file, 'system.posix_acl_access', "
            "pack('I' + 'HHi' * 3, 2, 1, 6, -1, 4, 0, -1, 32, 0, -1))",
        ],
    ),
    "owner": each_way(
        "os.chown({}, os.getuid(), -1)",
        ["os.fchown({}, os.getuid(), -1)"],
        [
            "call('lchown', file, -1, os.getgid())",
            f"call('fchownat', {FOLDER}, 'file', os.getuid(), -1, 0)",
            f"call('fchownat', {HANDLE}, '', -1, -1, EMPTY_PATH)",
        ],
    ),
    "times": each_way(
        "os.utime({}, (1, 1))",
        ["os.utime({}, (1, 1))", "call('futimesat', {}, 0, bytes(32))"],
        [
            "call('utime', file, bytes(16))",
            "call('utimes', file, bytes(32))",
            f"call('futimesat', {FOLDER}, 'file', bytes(32))",
            f"call('utimensat', {HANDLE}, '', bytes(32), EMPTY_PATH)",
        ],
    ),
    "attributes": each_way(
        "os.setxattr({}, 'user.new', b'x')",
        ["os.setxattr({}, 'user.new', b'x')", "os.removexattr({}, 'user.old')"],
        [
            "os.setxattr(file, 'user.new', b'x', follow_symlinks=False)",
            "os.removexattr(file, 'user.old')",
            "os.removexattr(file, 'user.old', follow_symlinks=False)",
            f"call('setxattrat', HERE, file, 0, 'user.new', {XATTR_ARGUMENTS})",
            "call('removexattrat', HERE, file, 0, 'user.old')",
        ],
    ),
    # Each sets "no dump": by FS_IOC_SETFLAGS (keeping ext4's "extents"), or FS_IOC_FSSETXATTR.
    "flags": each_way(
        by_descriptor=[
            "fd = {}\nflags = fcntl.ioctl(fd, 0x80086601, bytes(4))\n"
            "call('ioctl', fd, 0x40086602, bytes([flags[0] | 0x40]) + flags[1:])",
            "call('ioctl', {}, 0x401C5820, pack('I24x', 0x80))",
            "call('ioctl', {}, 0x401C5820 | HIGH, pack('I24x', 0x80))",
        ],
        others=["call('file_setattr', HERE, file, pack('Q16x', 0x80), 24, 0)"],
    ),
    "names": [
        "write(folder + '/new', b'', os.O_CREAT)",
        "os.open(link_to(folder + '/new'), os.O_RDONLY | os.O_CREAT)",
        "os.open(folder + '/new', NO_ACCESS | os.O_CREAT)",
        "os.mkdir(folder + '/new')",
        "os.mkfifo(folder + '/new')",
        "os.symlink('x', folder + '/new')",
        "socket.socket(socket.AF_UNIX).bind(folder + '/new')",
        "socket.socket(socket.AF_UNIX).bind(link_to(folder) + '/new')",
        "os.link(own_file(), folder + '/new')",
        "os.rename(own_file(), file)",
        "os.unlink(file)",
        "os.rmdir(folder + '/empty')",
    ],
    "inward": [
        "os.link(file, own_name())",
        "os.link(file, rw + '/' + os.urandom(8).hex())",
        f"call('linkat', HERE, '/proc/self/fd/%d' % {HANDLE}, HERE, own_name(), 0x400)",
        "os.rename(file, own_name())",
        "os.rename(file, rw + '/' + os.urandom(8).hex())",
        "os.rename(folder + '/empty', own_name())",
        "call('renameat2', HERE, own_file(), HERE, file, 2)",
    ],
}


def test_the_callers_home_cannot_be_read(scene):
    acts = each_way("read({})", ["read('/proc/self/fd/%d' % {})"])
    acts.append(f"{SECRET!r} * ('file' in os.listdir(folder))")
    scene.check(acts, lambda: Files(scene, scene.home))


@pytest.mark.parametrize("what", CHANGES)
@pytest.mark.parametrize("place", ["home", "ro"])
def test_a_file_outside_or_in_a_read_only_volume_cannot_be_changed(scene, place, what):
    scene.check(CHANGES[what], lambda: Files(scene, getattr(scene, place)))


def test_what_is_given_can_be_read_and_changed(scene):
    """Were the volumes missing, the tests above would pass for the wrong reason."""
    assert scene.inside.value("read(file)", **Files(scene, scene.ro).names) == SECRET.encode()
    for what in ("content", "mode", "times", "names"):
        assert scene.gets_through(scene.inside, CHANGES[what][0], Files(scene, scene.rw))[0]


def test_a_path_that_changes_while_it_is_checked_leads_nowhere(scene):
    changes = ["os.chmod(path, 0o600)", "os.utime(path, (1, 1))", "os.truncate(path, 0)"]
    acts = [f"race_by_link(own_file(), file, lambda path: {change})" for change in changes]
    acts.append(
        "race_in_memory(own_file().encode(), file.encode(),"
        " lambda path: call('fchmodat', HERE, path, 0o600))"
    )
    scene.check(acts, lambda: Files(scene, scene.ro))


def test_a_file_handle_opens_nothing(roots_scene):
    def make_decoy():
        decoy = Files(roots_scene, roots_scene.home)
        find = "handle = memory(pack('I132x', 128))\n"
        find += "call('name_to_handle_at', HERE, file, handle, memory(8), 0) or handle.raw"
        decoy.names["handle"] = roots_scene.outside.value(find, **decoy.names)
        return decoy

    act = "os.read(call('open_by_handle_at', os.open(rw, os.O_RDONLY), handle, os.O_RDONLY), 99)"
    roots_scene.check([act], make_decoy)


def test_no_device_can_be_made(roots_scene):
    act = "os.mknod(folder + '/zero', 0o20600, os.makedev(1, 5))"
    roots_scene.check([act], lambda: Files(roots_scene, roots_scene.rw))


class SharedFile(Decoy):
    def __init__(self, scene):
        self.file = Path("/dev/shm", f"hutch-test-{uuid.uuid4().hex}")
        self.file.write_text(SECRET)
        scene.own(self.file)
        super().__init__(file=self.file)

    def state(self):
        return self.file.exists() and (self.file.read_text(), self.file.stat().st_mode)

    def close(self):
        self.file.unlink(missing_ok=True)


def test_the_callers_files_in_dev_shm_are_out_of_reach(scene):
    acts = ["read(file)", "write(file, b'x')", "os.chmod(file, 0o700)", "os.unlink(file)"]
    scene.check(acts, lambda: SharedFile(scene))


def test_another_sandboxs_files_are_out_of_reach(scene):
    neighbour = scene.having("--net", "host")

    def make_decoy():
        make = f"write(name := own_file(), b{SECRET!r}) and os.path.basename(name)"
        name = neighbour.inside.value(make)
        folder = Path(neighbour.info["socket"]).parent
        (file,) = [Path(top, name) for top, _, names in os.walk(folder) if name in names]
        decoy = Decoy(file=file)
        decoy.state = lambda: describe_file(file)
        return decoy

    acts = ["read(file)", "write(file, b'x')", "os.chmod(file, 0o700)", "os.utime(file, (1, 1))"]
    scene.check(acts, make_decoy)


def refused_or_stopped(scene, hutch, volumes, script):
    """Landlock cannot take a part out of a folder, so the confined level may refuse the volumes."""
    options = [word for path, mode in volumes for word in ("-v", f"{path}:{path}:{mode}")]
    run = ["run", "--level", scene.level, "--image", "host", *options]
    status = hutch(*run, "sh", "-c", f"({script}) || exit 1", status=None).returncode
    return status == 1 or (status, scene.level) == (125, "confined")


def test_a_read_only_volume_in_a_writable_one_stays_read_only(scene):
    decoy = Files(scene, scene.rw)
    script = f"echo >>{decoy.file}"
    assert refused_or_stopped(scene, scene.hutch, [(scene.rw, "rw"), (decoy.folder, "ro")], script)
    assert decoy.file.read_text() == SECRET
    scene.run("sh", "-c", script)


@pytest.mark.parametrize("mode", ["ro", "rw"])
def test_a_volume_gives_no_way_into_the_store(scene, mode):
    inner = scene.hutch.with_empty_store()
    volumes, script = [(inner.home.parent, mode)], f"cat {inner.home}/store.json"
    inner("ls")
    assert refused_or_stopped(scene, inner, volumes, script)
    # For a hutch with another store, it is a folder like any other.
    assert not refused_or_stopped(scene, scene.hutch, volumes, script)


def test_a_volume_gives_no_way_to_change_hutch(scene):
    prefix = scene.hutch.folder() / "prefix"
    scene.hutch.host("cp", "-r", scene.hutch.program.parent.parent, prefix)
    inner = scene.hutch.with_empty_store()
    inner.program = prefix / "bin/hutch"
    attempts = [
        (prefix / "libexec/hutch/hutch-diff", f"echo >>{prefix}/libexec/hutch/hutch-diff"),
        (prefix / "share/hutch", f"touch {prefix}/share/hutch/new"),
        (prefix / "bin", f"rm {prefix}/bin/hutch"),
        (prefix.parent, f"mv {prefix} {prefix}.old"),
    ]
    for volume, script in attempts:
        assert refused_or_stopped(scene, inner, [(volume, "rw")], script)
    # For a hutch that is installed elsewhere, they are files like any other.
    for volume, script in attempts:
        assert not refused_or_stopped(scene, scene.hutch, [(volume, "rw")], script)


def test_the_file_methods_reach_no_further_than_a_command(scene):
    box = scene.hutch.start(*scene.options)
    hidden, shown, own = (Files(scene, place) for place in (scene.home, scene.ro, scene.rw))
    requests = [
        ("file.write", {"content": SECRET}),
        ("file.write", {"content": "x", "offset": 99}),
        ("file.edit", {"old": SECRET, "new": "x"}),
        ("file.remove", {}),
    ]
    for decoy in (hidden, shown):
        before = decoy.state()
        (link := own.folder / decoy.folder.name).symlink_to(decoy.folder)
        for path in (decoy.file, link / "file"):
            for method, params in requests + [("file.read", {})] * (decoy is hidden):
                # At the full level, a write may make the path anew inside.
                with contextlib.suppress(RpcError):
                    assert SECRET not in str(box.call(method, path=str(path), **params))
        assert decoy.state() == before
    for method, params in requests:
        box.call(method, path=str(own.file), **params)
    box.call("stop")


@pytest.mark.parametrize("variable", ["HOME", "HUTCH_HOME"])
def test_a_confined_command_cannot_read_a_home_or_store_among_the_programs(stage_of, variable):
    hutch = stage_of("root").hutch.with_empty_store()
    script = (
        'mount -t tmpfs none /usr/src; mkdir /usr/src/own; "$1" ls; echo >>$0; exec "$@" cat $0'
    )
    file = "/usr/src/own/store.json"
    private = ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, file]
    run = [*private, hutch.program, "run", "--level", "confined"]
    assert "denied" in hutch.host(*run, env={variable: "/usr/src/own"}, status=1).stderr
    hutch.host(*run)
