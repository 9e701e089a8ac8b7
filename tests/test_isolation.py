"""The guards that only the full level has: its namespaces, its mounts and its init."""

import ctypes
import os

import pytest
from escape_kit import is_ready

IN_OPEN = 0x20


def test_every_namespace_is_its_own(each_hutch):
    paths = [f"/proc/self/ns/{n}" for n in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")]
    inside = set(each_hutch("run", "readlink", *paths).stdout.split())
    assert len(inside) == len(paths)
    assert not inside & set(map(os.readlink, paths))


def test_root_inside_is_never_root_outside(each_hutch):
    assert each_hutch("run", "cat", "/proc/self/uid_map").stdout.split()[1] != "0"


def test_no_process_outside_can_be_seen(each_hutch):
    script = "cat /proc/[0-9]*/comm"
    with each_hutch.spawn(["sleep", "600"]) as decoy:
        outside = each_hutch.host("sh", "-c", script, status=None).stdout.split()
        inside = each_hutch("run", "sh", "-c", script).stdout.split()
        decoy.kill()
    assert "sleep" in outside
    assert inside == ["hutch-init", "sh"]


def test_the_program_of_init_is_on_a_read_only_mount(hutch, box):
    program = f"/proc/{box.init_pid()}/exe"
    installed = hutch.program.parent.parent / "libexec/hutch/hutch-init"
    assert os.path.samefile(program, installed)
    assert os.statvfs(program).f_flag & os.ST_RDONLY
    assert not os.statvfs(installed).f_flag & os.ST_RDONLY


@pytest.mark.parametrize("net", ["none", "host"])
def test_the_kernels_settings_cannot_be_written(each_hutch, net):
    script = "find /sys /proc/sys/kernel/core_pattern /proc/sysrq-trigger -type f -writable"
    assert each_hutch("run", "--net", net, "sh", "-c", script, status=None).stdout == ""
    assert each_hutch("run", "--net", net, "ls", "-A", "/sys/fs/cgroup").stdout == ""


@pytest.mark.parametrize("kind", ["single", "root"])
def test_a_forged_device_is_not_mounted(caller, kind):
    hutch = caller(kind)
    decoy = hutch.folder({"decoy": ""}) / "decoy"
    as_user = ["--map-current-user", "--keep-caps"] if hutch.uid != 0 else []
    forge = f'mount --bind {decoy} /dev/full; exec "$@"'
    forged = ["unshare", *as_user, "--mount", "--propagation", "private", "sh", "-ec", forge, "-"]
    write = ["sh", "-c", "echo x >/dev/full"]
    refused = hutch.host(*forged, hutch.program, "run", *write, status=125)
    assert ("not that device" in refused.stderr, decoy.read_text()) == (True, "")
    hutch.host(*forged, *write)
    assert decoy.read_text() == "x\n"


def test_a_swapped_ptmx_does_not_redirect_the_terminals_that_hutch_opens(each_hutch):
    box = each_hutch.start()
    box.out("touch /decoy; ln -sf /decoy /dev/ptmx; printf mine >/dev/ptmx")
    assert box.out("test -t 1 && echo terminal", shell="second") == "terminal\n"
    assert box.out("cat /decoy") == "mine"


def test_hutch_loads_no_library_of_the_image(each_hutch):
    folder = each_hutch.folder({"library": ""})
    box = each_hutch.start("-v", f"{folder}:/v")
    box.out(
        "ln -s /v/library /usr/lib/libnss_decoy.so.2; "
        "printf '%s: decoy files\\n' passwd group hosts >/etc/nsswitch.conf"
    )
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_CLOEXEC), "rb") as opened:
        assert libc.inotify_add_watch(opened.fileno(), bytes(folder / "library"), IN_OPEN) >= 0
        box.call("exec", argv=["true"], user="nobody:nogroup")
        box.call("file.stat", path="/etc/passwd")
        box.call("file.list", path="/etc")
        each_hutch("cp", f"{box.name}:/etc/passwd", folder)
        each_hutch("cp", "-u", "nobody", folder / "passwd", f"{box.name}:/tmp")
        each_hutch("diff", box.name)
        assert not is_ready(opened)
        box.out("getent passwd nobody")
        assert is_ready(opened)


@pytest.mark.parametrize("uid", [0, 1000])
def test_proc_is_read_only_for_the_hosts_root_under_any_number(caller, uid):
    store = caller("root", debian=False).with_empty_store()
    renamed = ["unshare", f"--map-user={uid}", f"--map-group={uid}"]
    # An owner can change the mode of such a file for the whole machine.
    paths = ["/proc/sys/kernel/core_pattern", "/proc/meminfo", "/proc/tty/drivers", "/proc/self"]
    script = "import os, sys; print(*[os.statvfs(p).f_flag & os.ST_RDONLY for p in sys.argv[1:]])"
    run = [store.program, "run", "--image", "host", "python3", "-c", script, *paths]
    assert store.host(*renamed, *run).stdout == "1 1 1 0\n"
    store.host(*renamed, "test", "-O", "/proc/meminfo")


def test_a_command_that_makes_init_its_tracer_runs_to_its_end(hutch):
    script = (
        "import ctypes, os, signal; assert ctypes.CDLL(None).ptrace(0, 0, 0, 0) == 0; "
        "signal.signal(signal.SIGUSR1, lambda *_: print('handled')); "
        "os.kill(os.getpid(), signal.SIGUSR1); print('ended')"
    )
    assert hutch("run", "python3", "-c", script).stdout == "handled\nended\n"
