"""A command gains no right on the host, and gets at no more of the kernel than it needs."""

import errno
import json
import os
import platform
import shutil
import signal

import pytest
from escape_kit import ACTOR, PIPES, Actor, Files, Terminal

pytest_plugins = ["escape_fixtures"]

STRANGER = 300000  # an id that no sandbox maps
NEW_USER, NEW_MOUNTS = 0x10000000, 0x20000
REAP = "or os._exit(0)\nos.wait()"
# What each of these makes ends with the act's process.
FOR_ANYONE = {
    "unshare": f"call('unshare', {NEW_USER})",
    "clone": f"call('clone', {NEW_USER} | 17, 0, 0, 0, 0) {REAP}",
    "clone-high": f"call('clone', {NEW_USER} | 17 | HIGH, 0, 0, 0, 0) {REAP}",
    "clone3": f"call('clone3', pack('5Q24x', {NEW_USER}, 0, 0, 0, 17), 64) {REAP}",
    "io_uring": "call('io_uring_setup', 1, memory(120))",
    "add_key": "call('add_key', 'user', 'name', 'x', 1, -1)",
    "keyctl": "call('keyctl', 0, -1, 1)",
    "userfaultfd": "call('userfaultfd', 1)",
}
FOR_ROOT = {
    "fsopen": "call('fsopen', 'tmpfs', 0)",
    "open_tree": "call('open_tree', HERE, rw, 1)",
    "unshare-mounts": f"call('unshare', {NEW_MOUNTS})",
    "setns": "call('setns', os.open('/proc/self/ns/uts', os.O_RDONLY), 0)",
    "bpf": "call('bpf', 0, pack('4I48x', 2, 4, 4, 1), 64)",
    "perf": "call('perf_event_open', pack('2I32xQ80x', 1, 128, 1), 0, -1, -1, 0)",
    "fanotify": "call('fanotify_init', 0, 0)",
    "packet-socket": "call('socket', socket.AF_PACKET, socket.SOCK_RAW, 0)",
    "packet-socket-high": "call('socket', socket.AF_PACKET | HIGH, socket.SOCK_RAW, 0)",
    "priority": "os.nice(-1 - os.nice(0))",
}
# getpid by way of the 32-bit ABI: mov eax, 20; int 0x80; ret
FOREIGN_CALL = """
page = mmap.mmap(-1, 4096, prot=7)
page.write(bytes.fromhex("b814000000cd80c3"))
ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
"""
CAPABILITY_SETS = (
    "{line[3:6]: int(line[7:], 16) for line in open('/proc/self/status') if line[:3] == 'Cap'}"
)


def denied_only_inside(scene, acts):
    assert [
        name for name, act in acts.items() if "errno" not in scene.inside(act, rw=scene.rw)
    ] == []
    answers = {name: scene.outside(act, rw=scene.rw) for name, act in acts.items()}
    assert {name: answer for name, answer in answers.items() if "value" not in answer} == {}


def test_namespaces_io_uring_and_keyrings_are_denied(scene):
    denied_only_inside(scene, FOR_ANYONE)


def test_mounts_bpf_and_perf_are_denied_even_to_root(roots_scene):
    denied_only_inside(roots_scene, FOR_ROOT)


def test_calls_that_a_filter_cannot_judge_look_missing(scene):
    for act in (FOR_ANYONE["clone3"], FOR_ANYONE["io_uring"]):
        assert scene.inside(act) == {"errno": errno.ENOSYS}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the call is of 32-bit x86's time")
def test_a_call_that_the_allow_list_does_not_name_looks_missing(scene):
    act = "call('ustat', 0, memory(64))"
    assert scene.outside(act) == {"errno": errno.EINVAL}
    assert scene.inside(act) == {"errno": errno.ENOSYS}


@pytest.fixture
def both_filters(scene):
    """The scene, and one like it whose policy has a seccomp profile that allows everything."""
    policy = scene.stage.folder / "open.json"
    policy.write_text(json.dumps({"seccomp": {"defaultAction": "SCMP_ACT_ALLOW"}}))
    return [scene, scene.having("--policy", policy)]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the 32-bit call is x86 code")
def test_no_policy_lets_a_command_use_a_foreign_abi(both_filters):
    if "value" not in both_filters[0].outside(FOREIGN_CALL):
        pytest.skip("this kernel has no 32-bit ABI")
    for scene in both_filters:
        assert scene.inside(FOREIGN_CALL) == {"signal": signal.SIGSYS}


def test_no_policy_lets_a_command_use_the_callers_keyrings(both_filters):
    for act in (FOR_ANYONE["add_key"], FOR_ANYONE["keyctl"]):
        assert "value" in both_filters[0].outside(act)
        assert [scene.inside(act) for scene in both_filters] == [{"errno": errno.EPERM}] * 2


def test_no_policy_lets_a_command_type_into_a_terminal(both_filters):
    own = "os.setsid()\nterminal = os.openpty()[1]\nfcntl.ioctl(terminal, termios.TIOCSCTTY, 0)\n"
    for request in ("termios.TIOCSTI", "termios.TIOCSTI | HIGH"):
        act = f"{own}call('ioctl', terminal, {request}, 'x')"
        # EIO is from a kernel that has turned TIOCSTI off for everyone.
        assert both_filters[0].outside(act) in ({"value": "0"}, {"errno": errno.EIO})
        assert [scene.inside(act) for scene in both_filters] == [{"errno": errno.EPERM}] * 2


def test_the_terminal_that_hutch_runs_in_is_not_the_commands(scene):
    terminal = Terminal(scene)
    # The first terminal that a session's leader opens becomes its own.
    in_terminal = ["sh", "-c", f'exec 9<>{terminal.names["path"]} 9>&-; exec "$@"', "-"]
    results = []
    for command in ([scene.hutch.program, "run", *scene.options], []):
        argv = [*in_terminal, *command, *ACTOR]
        actor = Actor(scene.hutch.spawn(argv, start_new_session=True, **PIPES))
        results.append(scene.gets_through(actor, "write('/dev/tty', b'x')", terminal)[0])
        actor.close()
    terminal.close()
    assert results == [False, True]


def test_no_capability_of_the_callers_is_left_to_a_command(roots_scene):
    lend = ["setpriv", "--inh-caps", "+sys_admin", "--ambient-caps", "+sys_admin"]
    found = []
    for command in ([], [roots_scene.hutch.program, "run", *roots_scene.options]):
        actor = Actor(roots_scene.hutch.spawn([*lend, *command, *ACTOR], **PIPES))
        found.append(actor.value(CAPABILITY_SETS))
        actor.close()
    outside, inside = found
    sys_admin = 1 << 21
    assert [name for name in outside if outside[name] & sys_admin] == list(outside)
    assert len(inside) == 5
    assert [name for name in inside if inside[name] & sys_admin] == []
    if roots_scene.level == "confined":
        files = 0b1011  # CHOWN, DAC_OVERRIDE and FOWNER, for volumes of other users
        assert inside == dict.fromkeys(inside, files) | {"Inh": 0, "Amb": 0}


@pytest.mark.usefixtures("roots_scene")
def test_a_setuid_program_of_the_hosts_gives_no_right(stage_of, level):
    scene = stage_of("single").scene(level)
    decoy = Files(scene, scene.ro)
    program = shutil.copy("/bin/cat", decoy.folder)
    for path in (program, decoy.file):
        os.chown(path, STRANGER, STRANGER)
    os.chmod(program, 0o4755)
    act = "os.popen(f'{folder}/cat {file} 2>&1').read()"
    scene.check([act], lambda: decoy)


def test_a_command_cannot_raise_its_limits(scene):
    limited = scene.having("--ulimit", "nofile=100:200")
    act = "call('prlimit64', 0, resource.RLIMIT_NOFILE, pack('2Q', 201, 201), 0)"
    assert "value" in scene.inside(act)
    assert limited.inside(act) == {"errno": errno.EPERM}
