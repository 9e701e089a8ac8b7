"""What the namespaces and init keep from a command."""

import os
import socket

import pytest

CONNECT = "import socket, sys; socket.create_connection(('127.0.0.1', int(sys.argv[1])))"


def test_every_namespace_is_its_own(each_hutch):
    paths = [f"/proc/self/ns/{n}" for n in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")]
    inside = set(each_hutch("run", "readlink", *paths).stdout.split())
    assert len(inside) == len(paths)
    assert not inside & set(map(os.readlink, paths))


def test_root_inside_is_never_root_outside(each_hutch):
    assert each_hutch("run", "cat", "/proc/self/uid_map").stdout.split()[1] != "0"


def test_the_hosts_loopback_is_reached_only_with_net_host(each_hutch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = ["python3", "-c", CONNECT, server.getsockname()[1]]
        each_hutch("run", "--net", "host", *command)
        assert "refused" in each_hutch("run", *command, status=1).stderr


def test_net_host_scopes_abstract_sockets_or_says_that_it_cannot(hutch):
    box = hutch.start("--net", "host")
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('\\0{box.name}')"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"\0{box.name}")
        server.listen()
        hutch.host("/usr/bin/python3", "-c", connect)
        reached = box.call("exec", argv=["python3", "-c", connect])["exit_code"] == 0
    assert reached == ("abstract" in box.info["enforced"]["network"]["gap"])


def test_the_callers_variables_and_descriptors_stay_outside(each_hutch):
    leak = os.open("/", os.O_RDONLY)
    script = "env; cat /proc/1/cmdline /proc/1/environ; ls /proc/self/fd/ >&2"
    options = {"env": {"SECRET": "hunter2"}, "pass_fds": [leak], "status": None}
    outside = each_hutch.host("sh", "-c", script, **options)
    inside = each_hutch("run", "sh", "-c", script, **options)
    os.close(leak)
    assert "hunter2" in outside.stdout
    assert str(leak) in outside.stderr.split()
    assert "hunter2" not in inside.stdout
    assert inside.stderr.split()[-4:] == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    "act",
    ["ls /proc/{}/fd/0", "cat /proc/{}/maps", "ls /proc/{}/root/", "readlink -e /proc/{}/exe"],
)
def test_init_cannot_be_looked_into(each_hutch, act):
    each_hutch("run", "sh", "-c", f"{act.format('$$')} && ! {act.format(1)}")


def test_init_cannot_be_signalled(box):
    box.out("for signal in KILL STOP TERM INT; do kill -$signal 1; done")
    assert box.call("exec", argv=["echo", "alive"], timeout=20)["stdout"] == "alive\n"


def test_no_descriptor_of_init_can_become_the_working_directory(each_hutch):
    box = each_hutch.start("--pids", "100")
    for fd in range(3, 32):
        done = each_hutch("exec", "-w", f"/proc/self/fd/{fd}", box.name, "ls", "..", status=125)
        assert "cannot enter" in done.stderr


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
