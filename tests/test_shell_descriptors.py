"""A command can use the descriptors that join bash to the supervisor, which must not stall."""

import os
import signal

import pytest
from harness import SLOWNESS, wait_until

# Passes the only reading end of a locked pipe. Whoever drops that end waits for the lock.
PASS_LOCKED_PIPE = """
import array, os, signal, socket, sys, time
reader, writer = os.pipe()
if not (child := os.fork()):
    signal.alarm(60)
    os.close(reader)
    ends = socket.socketpair()
    os.splice(ends[0].fileno(), writer, 1)
while open(f'/proc/{child}/stat').read().split()[2] != 'S' or not os.path.exists('/out/go'):
    open('/out/ready', 'w').close()
    time.sleep(0.01)
rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array('i', [reader]))
way = socket.socket(fileno=0)
try:
    way.sendmsg([b'x'], [rights], int(sys.argv[1]))
except OSError:  # a kernel with no MSG_OOB
    way.sendmsg([b'x'], [rights])
os.close(reader)
open('/out/sent', 'w').close()
"""


@pytest.mark.parametrize(
    ("descriptor", "flags"), [(54, 0), (54, 1), (57, 0)], ids=["reports", "urgent", "orders"]
)
def test_a_descriptor_passed_to_the_supervisor_does_not_stall_it(hutch, descriptor, flags):
    folder = hutch.folder({"pass.py": PASS_LOCKED_PIPE})
    box = hutch.start("-v", f"{folder}:/out")
    box.socket.settimeout(20 * SLOWNESS)
    box.out(f"setsid -f python3 /out/pass.py {flags} <&{descriptor}")
    wait_until((folder / "ready").exists)
    os.kill(box.info["supervisor_pid"], signal.SIGSTOP)
    try:
        (folder / "go").touch()
        wait_until((folder / "sent").exists)
    finally:
        os.kill(box.info["supervisor_pid"], signal.SIGCONT)
    box.run("exit")
    assert box.out("echo served") == "served\n"
