"""Policies: each guard stops an act that works without it, and ordinary programs still run."""

import errno
import io
import json
import os
import re
import tarfile
from pathlib import Path

import pytest

# Prints 0, or the errno of the Python expression in argv[1].
PROBE = """
import ctypes, os, platform, socket, sys
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), "")
    return result
def call(x86_64, arm64, *arguments):
    number = x86_64 if platform.machine() == "x86_64" else arm64
    return checked(libc.syscall(number, *arguments))
if os.fork() == 0:
    os.setsid()
    try:
        eval(sys.argv[1])
        print(0)
    except OSError as error:
        print(error.errno)
else:
    os.wait()
"""
ALLOW_ALL = {"defaultAction": "SCMP_ACT_ALLOW"}
DEFAULT_CAPABILITIES = 0x800425FB


def policy(hutch, **keys):
    return "--policy", hutch.folder({"policy.json": json.dumps(keys)}) / "policy.json"


def sh(hutch, script, *options, **checks):
    return hutch("run", *options, "--", "sh", "-ec", script, **checks)


def attempt(hutch, act, *options):
    return int(hutch("run", *options, "--", "python3", "-c", PROBE, act).stdout)


def process_status(hutch, *options):
    lines = hutch("run", *options, "--", "cat", "/proc/self/status").stdout.splitlines()
    return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}


def capability_sets(hutch, *options):
    status = process_status(hutch, *options)
    return [int(status["Cap" + name], 16) for name in ("Inh", "Prm", "Eff", "Bnd", "Amb")]


@pytest.mark.parametrize(
    ("act", "code"),
    [
        ("checked(libc.unshare(0x10000000))", errno.EPERM),
        ("checked(libc.personality(0x400000))", errno.EPERM),
        ("socket.socket(socket.AF_PACKET, socket.SOCK_RAW)", errno.EAFNOSUPPORT),
        ("socket.socket(socket.AF_INET, 10)", errno.EAFNOSUPPORT),
        ("call(435, 435, bytes(64), 64) or os._exit(0)", errno.ENOSYS),
    ],
    ids=["namespace", "personality", "packet-socket", "packet-socket-by-type", "clone3"],
)
def test_the_allow_list_denies_what_an_open_profile_allows(hutch, act, code):
    assert attempt(hutch, act) == code
    assert attempt(hutch, act, *policy(hutch, seccomp=ALLOW_ALL)) == 0


def test_all_five_capability_sets_follow_the_policy_and_the_user(each_hutch):
    granted = DEFAULT_CAPABILITIES
    assert capability_sets(each_hutch) == [0, granted, granted, granted, 0]
    assert capability_sets(each_hutch, "-u", "1000") == [0, 0, 0, granted, 0]
    assert capability_sets(each_hutch, "--policy", "ci") == [0] * 5


def test_the_default_policy_loads_one_filter(hutch):
    inherited = Path("/proc/self/status").read_text().split("Seccomp_filters:")[1].split()[0]
    status = process_status(hutch)
    assert (int(status["Seccomp_filters"]), status["NoNewPrivs"]) == (int(inherited) + 1, "0")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("touch /etc/new", "Read-only file system"),
        ("chroot / true", "Operation not permitted"),
        ("touch /tmp/f; chmod u+s /tmp/f", "Operation not permitted"),
        ("touch /tmp/f; chmod g+s /tmp/f", "Operation not permitted"),
        ("python3 -c 'import os; os.open(\"/tmp/f\", os.O_CREAT, 0o4755)'", "not permitted"),
        ("python3 -c 'import os; os.mknod(\"/tmp/f\", 0o104755)'", "not permitted"),
    ],
    ids=["write-root", "capability", "setuid", "setgid", "open-setuid", "mknod-setuid"],
)
def test_ci_denies_what_default_allows(hutch, script, complaint):
    sh(hutch, script)
    denied = sh(hutch, script, "--policy", "ci", status=None)
    assert denied.returncode != 0
    assert complaint in denied.stderr


def test_ci_has_no_network_unless_a_flag_gives_one(hutch):
    own = os.readlink("/proc/self/ns/net") + "\n"
    script = "readlink /proc/self/ns/net"
    assert sh(hutch, script, "--policy", "ci").stdout != own
    assert sh(hutch, script, "--policy", "ci", "--net", "host").stdout == own


@pytest.mark.parametrize("user", ["root", "nobody"])
def test_ci_can_build_and_run_in_its_home_and_tmp(each_hutch, user):
    script = "for d in ~ /tmp; do cp /bin/true $d; $d/true; done; nproc; grep NoNew /proc/$$/status"
    output = sh(each_hutch, script, "--policy", "ci", "-u", user).stdout
    assert output.split() == ["1", "NoNewPrivs:", "1"]


def test_no_new_privileges_makes_a_setuid_program_an_ordinary_one(caller):
    hutch = caller("range")
    script = "cp /usr/bin/id /id; chmod u+s /id; setpriv --reuid 1000 /id -u"
    assert sh(hutch, script).stdout == "0\n"
    assert sh(hutch, script, *policy(hutch, no_new_privileges=True)).stdout == "1000\n"


def test_sudo_works_for_root(each_hutch):
    assert sh(each_hutch, "sudo -n id -u").stdout == "0\n"


@pytest.mark.parametrize("kind", ["range", "root"])
def test_a_new_user_regains_root_with_sudo(caller, kind):
    script = (
        "echo ann:x:1000:100::/:/bin/sh >> /etc/passwd; echo 'ann:*:::::::' >> /etc/shadow;"
        "echo 'ann ALL=NOPASSWD: ALL' > /etc/sudoers.d/ann;"
        "su ann -c 'id -un; sudo -n chroot / id -u'"
    )
    assert sh(caller(kind), script).stdout == "ann\n0\n"


def test_tar_and_chown_succeed_whatever_the_owner(each_hutch):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, kind in {"d": tarfile.DIRTYPE, "d/f": tarfile.REGTYPE}.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.uid, entry.gid = kind, 300000, 300000
            tar.addfile(entry)
    script = "cd /tmp; tar x; stat -c %u:%g d/f; chown 33:33 d/f; stat -c %u:%g d/f"
    owners = sh(each_hutch, script, input=archive.getvalue(), text=False).stdout.split()
    assert owners == [b"0:0", b"0:0" if each_hutch.kind == "single" else b"33:33"]


def test_threads_and_process_pools_work(each_hutch):
    program = (
        "from concurrent.futures import *\n"
        "for pool in ThreadPoolExecutor, ProcessPoolExecutor: print(*pool(2).map(abs, [-1, -2]))"
    )
    assert each_hutch("run", "--", "python3", "-c", program).stdout == "1 2\n1 2\n"


def test_a_docker_profile_replaces_the_allow_list(hutch):
    rule = {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno.EMLINK}
    folder = hutch.folder(
        {
            "seccomp.json": json.dumps(ALLOW_ALL | {"syscalls": [rule]}),
            "policy.json": '{"seccomp": "seccomp.json"}',
        }
    )
    act = "os.mkdir('/tmp/d')"
    assert attempt(hutch, act) == 0
    assert attempt(hutch, act, "--policy", folder / "policy.json") == errno.EMLINK


def test_ulimits_reach_commands_and_cannot_be_raised(hutch):
    script = "ulimit -Sn; ulimit -Hn; ulimit -n 201 2>/dev/null || echo refused"
    assert sh(hutch, script, "--ulimit", "nofile=100:200").stdout == "100\n200\nrefused\n"
    too_high = sh(hutch, "true", "--ulimit", "nofile=unlimited", status=125)
    assert "cannot be above your own hard limit" in too_high.stderr


def test_variables_arrive_as_they_were_written(hutch):
    folder = hutch.folder({"vars": "\ufeffA=$(id) ü\r\n# note\r\nB=file\r\n"})
    options = ["--env-file", folder / "vars", "-e", "B=two\nlines", "-e", "OWN"]
    output = sh(hutch, 'printf "%s|" "$A" "$B" "$OWN"', *options, env={"OWN": "mine"}).stdout
    assert output == "$(id) ü|two\nlines|mine|"


def test_an_env_file_warns_of_what_docker_keeps(hutch):
    folder = hutch.folder({"vars": "A=1 # note\nB=2 \nC=3#4\n"})
    result = sh(hutch, 'printf "%s|" "$A" "$B" "$C"', "--env-file", folder / "vars")
    assert result.stdout == "1 # note|2 |3#4|"
    assert re.findall(r"line (\d): as in Docker", result.stderr) == ["1", "2"]


def test_show_prints_a_policy_that_stands_alone(caller):
    hutch = caller("single", debian=False)
    _, path = policy(hutch, extends="ci", memory="3g", volume=".:/src:ro", seccomp=ALLOW_ALL)
    shown = hutch.json("policy", "show", path)
    assert (shown["memory"], shown["pids"], shown["capabilities"]) == ("3g", "1024", [])
    assert shown["volume"] == [f"{path.parent}:/src:ro"]
    assert hutch.json("policy", "show", policy(hutch, **shown)[1]) == shown
    rows = [line.split() for line in hutch("policy", "show", path).stdout.splitlines()]
    assert ["memory", "3g"] in rows
    assert "CHOWN" in hutch("policy", "show").stdout


def test_check_reports_every_file(caller):
    hutch = caller("single", debian=False)
    test = {"index": 0, "value": 1, "op": "SCMP_CMP_EQ"}
    rules = [
        {"names": ["kill"], "action": action, "args": [test]}
        for action in ("SCMP_ACT_ERRNO", "SCMP_ACT_TRAP")
    ]
    _, mistyped = policy(hutch, memroy="1g")
    _, conflicting = policy(hutch, seccomp=ALLOW_ALL | {"syscalls": rules})
    assert hutch("policy", "check", "default", "ci").stdout == "default: ok\nci: ok\n"
    checked = hutch("policy", "check", "--json", mistyped, "ci", conflicting, status=1)
    reports = json.loads(checked.stdout)
    assert [report["valid"] for report in reports] == [False, True, False]
    assert reports[0]["error"] == f"{mistyped}: unknown key 'memroy'; did you mean memory?"
    assert "syscalls[1]: an earlier rule" in reports[2]["error"]
