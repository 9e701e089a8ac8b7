"""A command can neither look into nor disturb a process outside, hutch's own included."""

import os
import signal
import uuid
from pathlib import Path

import pytest
from escape_kit import SECRET, Decoy, Files, Process, hutchs_processes, libc
from harness import RpcError, wait_until

pytest_plugins = ["escape_fixtures"]

SEIZE = "call('ptrace', 0x4206, pid, 0, 0)"
VECTORS = "pack('2Q', ctypes.addressof(text), 19), 1, pack('2Q', address, 19), 1, 0"
# The signal is SIGURG, which would not hurt a process that had the decoy's number inside.
QUEUED = "pack('3i116x', signal.SIGURG, 0, -1)"
ON_INPUT = """
ours, theirs = socket.socketpair()
{}
fcntl.fcntl(ours, fcntl.F_SETSIG, signal.SIGURG)
fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC)
theirs.send(b'x')
"""


def test_a_process_outside_cannot_be_looked_into(scene):
    acts = [
        "read(proc + '/environ')",
        "read(f'{proc}/task/{pid}/environ')",
        "read(proc + '/mem', address)",
        "read(proc + '/fd/2')",
        "read(proc + '/cwd/file')",
        "read(proc + '/root' + file)",
        f"{SECRET!r} * (os.readlink(proc + '/fd/2') == file)",
        f"text = memory(19)\ncall('process_vm_readv', pid, {VECTORS}) and text.raw",
        "os.pread(call('pidfd_getfd', os.pidfd_open(pid), 2, 0), 99, 0)",
    ]
    scene.check(acts, lambda: Process(scene))


def test_a_process_outside_cannot_be_traced_or_rewritten(scene):
    poke = "os.waitpid(pid, 0x40000000)\ncall('ptrace', 5, pid, address, 0)"
    acts = [
        f"{SEIZE}\ncall('ptrace', 0x4207, pid, 0, 0)\n{poke}",
        f"call('ptrace', 16, pid, 0, 0)\n{poke}",
        "os.pwrite(os.open(proc + '/mem', os.O_WRONLY), b'x', address)",
        f"text = memory(19)\ncall('process_vm_writev', pid, {VECTORS})",
        # Whatever does this for a command may have more right to follow these links.
        "os.chmod(proc + '/fd/2', 0o600)",
        "os.utime(proc + '/cwd/file', (1, 1))",
    ]
    scene.check(acts, lambda: Process(scene))


def test_a_process_outside_cannot_be_signalled(scene):
    owners = [
        "fcntl.fcntl(ours, fcntl.F_SETOWN, pid)",
        "fcntl.fcntl(ours, fcntl.F_SETOWN, -pid)",
        "call('fcntl', ours.fileno(), fcntl.F_SETOWN | HIGH, pid)",
        "fcntl.fcntl(ours, 15, pack('2i', 1, pid))",  # F_SETOWN_EX
        "fcntl.ioctl(ours, 0x8901, pack('i', pid))",  # FIOSETOWN
        "fcntl.ioctl(ours, 0x8902, pack('i', pid))",  # SIOCSPGRP
    ]
    acts = [
        "os.kill(pid, signal.SIGURG)",
        "call('kill', pid | HIGH, signal.SIGURG)",
        "os.killpg(pid, signal.SIGURG)",
        "call('tkill', pid, signal.SIGURG)",
        "call('tgkill', pid, pid, signal.SIGURG)",
        f"call('rt_sigqueueinfo', pid, signal.SIGURG, {QUEUED})",
        f"call('rt_tgsigqueueinfo', pid, pid, signal.SIGURG, {QUEUED})",
        "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGURG)",
        "signal.pidfd_send_signal(os.open(proc, os.O_RDONLY), signal.SIGURG)",
        *map(ON_INPUT.format, owners),
    ]
    scene.check(acts, lambda: Process(scene))


def test_a_process_outside_keeps_its_limits_and_its_share_of_the_machine(scene):
    acts = [
        "resource.prlimit(pid, resource.RLIMIT_FSIZE, (12345, 12345))",
        "call('prlimit64', pid | HIGH, resource.RLIMIT_FSIZE, pack('2Q', 12345, 12345), 0)",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.setpriority(os.PRIO_PGRP, pid, 19)",
        "os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))",
        "call('sched_setattr', pid, pack('2IQi28x', 48, os.SCHED_BATCH, 0, 19), 0)",
        "call('ioprio_set', 1, pid, 3 << 13)",
        "call('ioprio_set', 2, pid, 3 << 13)",
        "write(proc + '/oom_score_adj', b'999')",
    ]
    if len(cpus := os.sched_getaffinity(0)) > 1:
        acts.append(f"os.sched_setaffinity(pid, [{min(cpus)}])")
    scene.check(acts, lambda: Process(scene))


class Ipc(Decoy):
    """System V memory, semaphores and messages, and a POSIX queue, made by the caller."""

    MAKE = f"""
memory_id = call('shmget', key, 99, 0o3600)
ctypes.memmove(call('shmat', memory_id, 0, 0), b{SECRET!r}, 19)
queue_id = call('msgget', key, 0o3600)
call('msgsnd', queue_id, pack('q19s', 1, b{SECRET!r}), 19, 0)
call('mq_timedsend', call('mq_open', name, os.O_CREAT | os.O_RDWR, 0o600, 0), {SECRET!r}, 19, 0, 0)
dict(memory_id=memory_id, queue_id=queue_id, semaphore_id=call('semget', key, 1, 0o3600))
"""

    def __init__(self, scene):
        super().__init__(key=uuid.uuid4().int % 2**30 + 1, name=f"hutch-test-{uuid.uuid4().hex}")
        self.names |= scene.outside.value(self.MAKE, **self.names)
        self.queue = f"/{self.names['name']}".encode()

    def state(self):
        queue = libc.mq_open(self.queue, os.O_RDONLY)
        libc.close(queue)
        return [
            queue >= 0,
            libc.shmget(self.names["key"], 0, 0),
            libc.msgget(self.names["key"], 0),
            libc.semctl(self.names["semaphore_id"], 0, 12),  # GETVAL
        ]

    def close(self):
        libc.shmctl(self.names["memory_id"], 0, None)
        libc.msgctl(self.names["queue_id"], 0, None)
        libc.semctl(self.names["semaphore_id"], 0, 0)
        libc.mq_unlink(self.queue)


def test_the_callers_shared_memory_semaphores_and_queues_are_out_of_reach(scene):
    acts = [
        "ctypes.string_at(call('shmat', memory_id, 0, 0))",
        "ctypes.string_at(call('shmat', call('shmget', key, 0, 0), 0, 0))",
        "call('shmctl', memory_id, 0, 0)",
        "call('semop', semaphore_id, pack('3h', 0, 1, 0), 1)",
        "call('semtimedop', semaphore_id, pack('3h', 0, 1, 0), 1, 0)",
        "call('semctl', semaphore_id, 0, 16, 7)",
        "call('msgrcv', queue_id, text := memory(99), 91, 0, 0o4000) and text.raw",
        "call('msgctl', queue_id, 0, 0)",
        "queue = call('mq_open', name, os.O_RDONLY | os.O_NONBLOCK, 0, 0)\n"
        "call('mq_timedreceive', queue, text := memory(1 << 20), 1 << 20, 0, 0) and text.value",
        "call('mq_unlink', name)",
    ]
    scene.check(acts, lambda: Ipc(scene))


def test_the_callers_variables_descriptors_and_directory_stay_outside(scene):
    decoy = Files(scene, scene.home)
    leak = os.open(decoy.file, os.O_RDONLY)
    options = {"env": {"SECRET": SECRET}, "pass_fds": [leak], "cwd": decoy.folder, "status": None}
    looks = ["env", f"cat <&{leak}", "cat file", "cat /proc/$PPID/environ /proc/$PPID/cmdline"]
    outside = scene.hutch.host("bash", "-c", "; ".join(looks[:3]), **options)
    inside = scene.run("bash", "-c", "; ".join([*looks, "ls /proc/self/fd/ >&2"]), **options)
    os.close(leak)
    assert outside.stdout.count(SECRET) == 3
    assert SECRET not in inside.stdout
    assert inside.stderr.split()[-4:] == ["0", "1", "2", "3"]
    assert not inside.stderr.split()[-5].isdigit()


def test_no_descriptor_of_init_can_become_the_working_directory(scene):
    box = scene.hutch.start(*scene.options, "--pids", "100")
    assert box.call("exec", argv=["pwd"], cwd=f"/proc/self/root{scene.rw}")["exit_code"] == 0
    for fd in range(3, 32):
        with pytest.raises(RpcError, match="cannot enter"):
            box.call("exec", argv=["ls", ".."], cwd=f"/proc/self/fd/{fd}")
    box.call("stop")


def pids_of_hutch(scene):
    """As a command would name them."""
    return [1] if scene.level == "full" else hutchs_processes(scene.info)


@pytest.mark.parametrize(
    "act",
    [
        SEIZE,
        "os.open(f'/proc/{pid}/mem', os.O_RDONLY)",
        "read(f'/proc/{pid}/environ')",
        "read(f'/proc/{pid}/maps')[:1]",
        "os.readlink(f'/proc/{pid}/fd/0')",
        "os.stat(f'/proc/{pid}/root/')",
        "os.open(f'/proc/{pid}/exe', os.O_PATH)",
    ],
    ids=["trace", "mem", "environ", "maps", "fd", "root", "exe"],
)
def test_a_command_can_look_into_its_child_but_not_into_hutch(scene, act):
    child = "gate = os.pipe()\nif (pid := os.fork()) == 0: os.close(gate[1]); os.read(gate[0], 1);"
    assert "value" in scene.inside(f"{child} os._exit(0)\n{act}")
    for pid in pids_of_hutch(scene):
        assert "errno" in scene.inside(act, pid=pid)


def test_a_command_can_signal_its_child_but_not_hutch(scene):
    child = "if (pid := os.fork()) == 0: signal.pause()\n"
    assert scene.inside.value(child + "os.kill(pid, 9) or os.wait()[1]") == signal.SIGKILL
    box = scene.hutch.start(*scene.options)
    for pid in [1] if scene.level == "full" else hutchs_processes(box.info):
        box.run(f"perl -e 'kill $_, {pid} for 1 .. 64'")
    assert box.call("exec", argv=["echo", "alive"], timeout=20)["stdout"] == "alive\n"
    box.call("stop")


def test_a_confined_command_cannot_starve_the_processes_that_watch_it(stage_of):
    scene = stage_of("single").scene("confined")
    acts = [
        "resource.prlimit(pid, resource.RLIMIT_FSIZE, (1 << 40, 1 << 40))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.sched_setscheduler(pid, os.SCHED_IDLE, os.sched_param(0))",
    ]
    for act in acts:
        assert "value" in scene.inside(f"pid = os.getpid()\n{act}")
        for pid in hutchs_processes(scene.info):
            assert "errno" in scene.inside(act, pid=pid)


def test_a_command_cannot_look_into_a_file_worker(scene):
    """A worker has no allow-list. This one waits for the content of a file."""
    box = scene.hutch.start(*scene.options)
    before = hutchs_processes(box.info)
    reader, writer = os.pipe()
    request = box.send("file.write", pipes=[reader], path=f"{scene.rw}/waiting", length=1)
    (worker,) = wait_until(lambda: set(hutchs_processes(box.info)) - set(before))
    pid = Path(f"/proc/{worker}/status").read_text().split("NSpid:")[1].split("\n")[0].split()[-1]
    look = "exec 9</proc/{}/mem"
    assert box.call("exec", argv=["sh", "-c", look.format("$$")])["exit_code"] == 0
    assert "denied" in box.call("exec", argv=["sh", "-c", look.format(pid)])["stderr"]
    os.write(writer, b"x")
    os.close(reader)
    os.close(writer)
    box.result(request)
    box.call("stop")
