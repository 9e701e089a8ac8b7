"""No process of a sandbox is left when it ends, however it ends."""

import os
import select
import signal
import uuid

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
                     fork and POSIX::_exit(0) until select $ready = $line, undef, undef, 0.002 };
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
