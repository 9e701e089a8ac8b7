"""No process of a sandbox is left when it ends, however it ends."""

import os
import select
import signal
import uuid
from pathlib import Path

import pytest
from escape_kit import hutchs_processes, is_ready
from harness import wait_until

pytest_plugins = ["escape_fixtures"]

# Leaves three daemons that ignore every signal they can: in a new session, twice removed, and one
# that keeps moving to a new pid. Each reads the lifeline, and ends when that is closed.
DAEMONS = r"""
use POSIX ();
$SIG{$_} = "IGNORE" for qw(HUP INT QUIT TERM USR1 USR2);
open LINE, "<", $ARGV[0] or die "$ARGV[0]: $!";
pipe READY, DONE;
sub daemon { return if fork; POSIX::setsid; open $_, "+<", "/dev/null" for STDIN, STDOUT, STDERR;
             $_[0]->(); close DONE; $_[1]->(); POSIX::_exit(0) }
sub rest { <LINE> }
daemon sub {}, \&rest;
daemon sub { fork and POSIX::_exit(0) for 1, 2 }, \&rest;
daemon sub {}, sub { vec($line, fileno LINE, 1) = 1;
                     fork ? POSIX::_exit(0) : POSIX::setsid
                         until select $ready = $line, undef, undef, 0.002 };
close DONE; <READY>;
"""


class Lifeline:
    """A FIFO that tells whether any daemon still has it open."""

    def __init__(self, scene):
        self.path = scene.rw / f"lifeline-{uuid.uuid4().hex[:10]}"
        os.mkfifo(self.path)
        scene.own(self.path)
        reader = os.open(self.path, os.O_RDWR)
        self.fd = os.open(self.path, os.O_WRONLY)
        os.close(reader)
        self.command = ["perl", "-e", DAEMONS, str(self.path)]

    def is_held(self):
        poll = select.poll()
        poll.register(self.fd, 0)
        return not poll.poll(0)


@pytest.fixture
def lifeline(scene):
    made = Lifeline(scene)
    yield made
    os.close(made.fd)


def test_outside_a_sandbox_the_daemons_outlive_what_started_them(scene, lifeline):
    scene.hutch.host(*lifeline.command, start_new_session=True)
    assert lifeline.is_held()


def test_nothing_outlives_the_command_of_a_run(scene, lifeline):
    scene.run(*lifeline.command)
    assert not lifeline.is_held()


def start_daemons(scene, lifeline):
    box = scene.hutch.start(*scene.options)
    box.pids = hutchs_processes(box.info)
    assert box.call("exec", argv=lifeline.command)["exit_code"] == 0
    assert lifeline.is_held()
    return box


@pytest.mark.parametrize("words", [["stop", "--timeout", "0"], ["rm", "-f"]], ids=["stop", "rm"])
def test_nothing_outlives_a_stop(scene, lifeline, words):
    scene.hutch(*words, start_daemons(scene, lifeline).name)
    assert not lifeline.is_held()


@pytest.mark.parametrize("paused", [False, True], ids=["running", "paused"])
def test_nothing_outlives_the_killing_of_any_process_of_hutchs(scene, lifeline, paused):
    """The supervisor, init, and at the confined level the keeper between them."""
    for victim in range(len(hutchs_processes(scene.info))):
        box = start_daemons(scene, lifeline)
        if paused:
            box.call("pause")
        os.kill(box.pids[victim], signal.SIGKILL)
        assert is_ready(box.socket, 20)
        # What is frozen runs no more, and may have to wait for the next command's sweep.
        wait_until(lambda: (not paused or scene.hutch("ls")) and not lifeline.is_held(), 20)


# A splice that waits on a socket holds its pipe's lock, and whoever opens the pipe then sleeps
# where not even SIGKILL wakes it. Here the broker is asked to open it. The alarm ends a failure.
LOCK_A_FIFO = """
import os, signal, socket, sys, time
lifeline = os.open(sys.argv[1], os.O_RDONLY)
folder = os.environ["HOME"] + "/../shm"
os.mkfifo(folder + "/fifo")
fifo, ends = os.open(folder + "/fifo", os.O_RDWR), socket.socketpair()
if (holder := os.fork()) == 0:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.alarm(60)
    os.splice(ends[0].fileno(), fifo, 1)
while open(f"/proc/{holder}/stat").read().split()[2] != "S":
    time.sleep(0.01)
try:
    os.open("/dev/shm/fifo", os.O_RDWR)
finally:
    os.mkdir(sys.argv[1] + ".answered")
"""


def test_a_command_that_stalls_the_broker_does_not_outlive_its_supervisor(stage_of):
    scene = stage_of("single").scene("confined")
    lifeline = Lifeline(scene)
    box = scene.hutch.start(*scene.options)
    supervisor, *_, init = hutchs_processes(box.info)
    box.call("exec", argv=["python3", "-ISc", LOCK_A_FIFO, str(lifeline.path)], background=True)
    stat, answered = Path(f"/proc/{init}/stat"), Path(f"{lifeline.path}.answered")
    wait_until(lambda: lifeline.is_held() and (answered.exists() or " D " in stat.read_text()))
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: not lifeline.is_held())
    os.close(lifeline.fd)
