"""The protocol's exec."""

import base64
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import RpcError, wait_until


def test_streams_and_status_are_apart(box):
    reply = box.call("exec", argv=["sh", "-c", "cat; echo err >&2; exit 3"], stdin="in")
    assert reply == {"state": "done", "exit_code": 3, "stdout": "in", "stderr": "err\n"}


def test_large_binary_input_comes_back_exactly(box):
    data = base64.b64encode(os.urandom(3 << 20)).decode()
    reply = box.call("exec", argv=["cat"], stdin=data, encoding="base64", max_output=4 << 20)
    assert reply["stdout"] == data


@pytest.mark.parametrize(
    ("argv", "status"), [(["missing"], 127), (["/etc/passwd"], 126), (["sh", "-c", "kill $$"], 143)]
)
def test_statuses_are_a_shells(box, argv, status):
    assert box.call("exec", argv=argv)["exit_code"] == status


def test_arguments_stay_text(box):
    words = ["$(touch /tmp/x)", "a b", "'", "", "\u20ac"]
    assert box.call("exec", argv=["printf", "%s\n", *words])["stdout"].split("\n")[:-1] == words


def test_directory_variables_and_user_are_the_callers_choice(each_hutch):
    box = each_hutch.start()
    script = "echo $PWD $A $HOME $(id -u):$(id -g) >/dev/stdout; grep CapEff /proc/self/status"
    reply = box.call("exec", argv=["sh", "-c", script], cwd="/usr", env={"A": "b"}, user="www-data")
    assert reply["stdout"] == "/usr b /var/www 33:33\nCapEff:\t0000000000000000\n"


@pytest.mark.parametrize(
    ("params", "kind"),
    [
        ({"cwd": "/missing"}, "not_found"),
        ({"user": "nobodi"}, "unknown_user"),
        ({"shell": "x"}, "unknown_shell"),
    ],
)
def test_a_wrong_setting_is_an_error_and_not_a_status(box, params, kind):
    with pytest.raises(RpcError) as refusal:
        box.call("exec", argv=["true"], **params)
    assert refusal.value.kind == kind


def test_a_shell_lends_its_directory_and_exports(box):
    value = 'a "b" $c \\ \n\t\x1b \u20ac \''
    box.call("file.write", path="/tmp/value", content=value)
    box.out('cd /usr; export LENT="$(</tmp/value)" PLAIN=\'"$`\\\'; hidden=1')
    argv = ["sh", "-c", 'printf %s "$PWD|$LENT|$PLAIN|$hidden"']
    assert box.call("exec", argv=argv, shell="main")["stdout"] == f'/usr|{value}|"$`\\|'
    assert box.call("exec", argv=argv)["stdout"] == "/|||"


def test_a_timeout_kills_all_that_the_process_started(box):
    box.call("exec", argv=["sleep", "555"], background=True)
    script = "echo part; setsid -f sleep 777; trap '' TERM; sleep 777"
    reply = box.call("exec", argv=["sh", "-c", script], timeout=1.5)
    assert (reply["state"], reply["exit_code"], reply["stdout"]) == ("timed_out", 124, "part\n")
    assert box.call("exec", argv=["pgrep", "-a", "sleep"])["stdout"].split()[1:] == ["sleep", "555"]


def test_a_child_that_stays_neither_holds_the_reply_nor_dies_of_it(box):
    script = "(until [ -e /tmp/go ]; do sleep 0.02; done; echo late; touch /tmp/alive) & echo now"
    assert box.call("exec", argv=["sh", "-c", script])["stdout"] == "now\n"
    box.out("touch /tmp/go")
    wait_until(lambda: box.run("test -e /tmp/alive")["exit_code"] == 0)


def test_background_output_and_exit_go_to_the_log(box):
    script = "until [ -e /go ]; do sleep 0.02; done; echo out; exit 2"
    reply = box.call("exec", argv=["sh", "-c", script], background=True)
    assert (reply["state"], reply["exit_code"]) == ("running", None)
    box.call("file.write", path="/go", content="")
    wait_until(lambda: box.call("logs")["events"][-1]["event"] == "exit")
    output, ending = box.call("logs", tail=2)["events"]
    assert (output["stdout"], ending["exit_code"]) == ("out\n", 2)
    assert box.call("exec", argv=["missing"], background=True)["exit_code"] == 127


def test_a_background_command_that_ends_before_its_start_is_seen_is_logged_too(hutch):
    folder = hutch.folder()
    box = hutch.start("-v", f"{folder}:/out")
    supervisor, init = box.info["supervisor_pid"], box.init_pid()
    children = Path(f"/proc/{init}/task/{init}/children")
    os.kill(init, signal.SIGSTOP)
    request = box.send("exec", argv=["sh", "-c", "echo out; : >/out/ran"], background=True)
    box.call("shell.list")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(init, signal.SIGCONT)
        wait_until(lambda: (folder / "ran").exists() and not children.read_text())
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert box.result(request)["state"] == "running"
    wait_until(lambda: "out\n" in [event.get("stdout") for event in box.call("logs")["events"]])


def test_output_is_capped_or_streamed(box):
    reply = box.call("exec", argv=["seq", "100000"], max_output=14)
    assert (reply["stdout"], reply["dropped_bytes"]) == ("1\n2\n3\n4100000\n", 588895 - 14)
    reply = box.call("exec", argv=["seq", "100000"], max_output=14, stream=True)
    assert sum(len(n["params"]["stdout"]) for n in box.notifications) == 588895
    assert "dropped_bytes" not in reply


def test_passed_pipes_carry_the_data_and_a_file_is_refused(box, tmp_path):
    stdin, stdout = os.pipe(), os.pipe()
    request = box.send("exec", pipes=[stdin[0], stdout[1]], argv=["cat"])
    os.write(stdin[1], b"through")
    for fd in (*stdin, stdout[1]):
        os.close(fd)
    assert box.result(request)["stdout"] == ""
    with open(stdout[0], "rb") as piped:
        assert piped.read() == b"through"

    with (tmp_path / "file").open("w") as file, pytest.raises(RpcError, match="only pipes"):
        box.call("exec", pipes=[file.fileno()], argv=["cat"])


def test_many_requests_are_in_flight_at_once(box):
    requests = [box.send("exec", argv=["echo", str(n)]) for n in range(400)]
    assert [int(box.result(r)["stdout"]) for r in requests] == list(range(400))


def test_a_client_that_holds_the_output_loses_none_of_its_end(box):
    script = "head -c 1000000 /dev/zero | tr '\\0' a; sleep 1000 &"
    grow = "import fcntl; fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20)"
    argv = ["sh", "-c", f"python3 -c '{grow}'; {script}"]
    request = box.send("exec", argv=argv, stream=True, on_slow_client="wait")
    time.sleep(3)  # longer than a stuck thread is waited for
    assert "dropped_bytes" not in box.result(request)
    assert sum(len(n["params"]["stdout"]) for n in box.notifications) == 1000000


def test_an_idle_supervisor_has_no_threads(box):
    box.call("exec", argv=["cat"], stdin="x" * 1000000)
    box.call("exec", argv=["true"], stdin="x" * 1000000)
    box.call("exec", argv=["missing"])
    wait_until(lambda: len(os.listdir(f"/proc/{box.info['supervisor_pid']}/task")) == 1)


# ---- A splice from an idle socket sleeps with the pipe's lock held ----

LOCK = """
import os, signal, socket, time
def lock(fd):
    signal.alarm(150)  # past every deadline here: a failing test leaves nothing stuck
    ends = socket.socketpair()
    os.splice(ends[0].fileno(), fd, 1)
"""
LOCK_STDOUT = LOCK + "os.write(1, b'x' * 60000); lock(1)"
# Reading makes room, which wakes the writer.
LOCK_STDIN = LOCK + "fd = os.open('/dev/stdin', os.O_WRONLY); os.read(0, 1 << 16); lock(fd)"
# Only the last close of a description needs the lock, so the child takes one of its own.
LEAVE_LOCKED = (
    LOCK
    + """
print('early', flush=True)
time.sleep(0.3)
fd = os.open('/dev/stdout', os.O_WRONLY)
os.closerange(0, 3)  # first, since this would wait for the lock too
if os.fork() == 0:
    lock(fd)
time.sleep(0.3)
"""
)


def has_blocked_thread(pid):
    stats = [task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/stat")]
    return any(stat.rpartition(") ")[2].startswith("D") for stat in stats)


def test_a_plain_reader_of_a_locked_pipe_hangs():
    read = "import os, time\nos.set_blocking(0, False)\nwhile True:\n"
    read += "    try: os.read(0, 1) or exit()\n    except BlockingIOError: time.sleep(0.01)"
    with (
        subprocess.Popen(
            [sys.executable, "-c", LOCK + "lock(1)"], stdout=subprocess.PIPE
        ) as writer,
        subprocess.Popen([sys.executable, "-c", read], stdin=writer.stdout) as reader,
    ):
        try:
            time.sleep(0.5)
            wait_until(lambda: has_blocked_thread(reader.pid))
            reader.kill()
            with pytest.raises(subprocess.TimeoutExpired):
                reader.wait(0.3)
        finally:
            writer.kill()


@pytest.mark.parametrize("script", [LOCK_STDOUT, LOCK_STDIN], ids=["stdout", "stdin"])
def test_a_command_that_locks_its_pipe_times_out(box, script):
    request = box.send("exec", argv=["python3", "-c", script], stdin="x" * 1000000, timeout=3)
    time.sleep(0.7)
    assert box.call("exec", argv=["echo", "served"])["stdout"] == "served\n"
    reply = box.result(request)
    assert reply["state"] == "timed_out"
    assert len(reply["stdout"]) == (60000 if script == LOCK_STDOUT else 0)


def test_a_pipe_locked_in_the_background_holds_up_neither_inspect_nor_stop(hutch, box):
    hutch("exec", "-d", box.name, "--", "python3", "-c", LOCK_STDOUT)
    box.call("exec", argv=["python3", "-c", LEAVE_LOCKED], background=True)
    wait_until(lambda: any(e["event"] == "exit" for e in box.call("logs")["events"]))
    assert hutch.json("inspect", box.name)["state"] == "running"
    hutch("stop", box.name, timeout=20)


def test_a_locked_pipe_does_not_hold_up_the_sandboxs_timeout(hutch):
    box = hutch.start("--timeout", "1.5", "--", "python3", "-c", LOCK_STDOUT)
    wait_until(lambda: hutch.json("inspect", box.name)["state"] == "stopped")
    run = hutch(
        "run", "--timeout", "1.5", "--", "python3", "-c", LOCK_STDOUT, status=124, timeout=20
    )
    assert len(run.stdout) == 60000


def test_a_child_that_keeps_the_pipe_locked_holds_up_no_caller(hutch, box):
    argv = ["python3", "-c", LEAVE_LOCKED]
    assert box.call("exec", argv=argv)["stdout"] == "early\n"
    assert hutch("exec", box.name, "--", *argv, timeout=20).stdout == "early\n"
    assert hutch("run", "--", *argv, timeout=20).stdout == "early\n"


def test_a_thread_that_is_stuck_is_not_waited_for(box):
    # The client reads late, so that bytes are left in the pipe when the lock is taken.
    script = LOCK + (
        "import fcntl; fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20)\n"
        "fd = os.open('/dev/stdout', os.O_WRONLY)\n"
        "os.write(1, b'x' * 1000000); os.write(1, b'x' * 700000); os.closerange(0, 3)\n"
        "os.fork() or lock(fd)\n"
        "time.sleep(0.3)"
    )
    request = box.send("exec", argv=["python3", "-c", script], stream=True, on_slow_client="wait")
    time.sleep(1.5)
    assert box.result(request)["exit_code"] == 0
