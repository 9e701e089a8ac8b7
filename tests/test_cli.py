"""The command line, without a terminal."""

import fcntl
import json
import os
import random
import select
import signal
import subprocess

import pytest
from harness import wait_until

COMMANDS = "run start exec sh ls inspect stats logs cp diff pause resume stop rm image policy"


@pytest.fixture(params=["run", "exec"])
def runner(request, hutch):
    """The words before a command, for both ways of running one."""
    return ["run", "--"] if request.param == "run" else ["exec", hutch.start().name, "--"]


def test_bytes_pass_through_unchanged(hutch, runner):
    data = os.urandom(5 << 20)
    done = hutch(*runner, "sh", "-c", "cat; printf 'e\\r\\n' >&2", input=data, text=False)
    assert (done.stdout == data, done.stderr) == (True, b"e\r\n")


def test_both_streams_keep_their_order_in_one_file(hutch, runner):
    script = "for i in $(seq 300); do echo $i; echo $i >&2; done"
    done = hutch.host("sh", "-c", '"$@" 2>&1', "-", hutch.program, *runner, "sh", "-c", script)
    assert done.stdout.split() == [str(n // 2) for n in range(2, 602)]


@pytest.mark.parametrize(
    ("argv", "status", "words"),
    [
        (["sh", "-c", "exit 42"], 42, ""),
        (["sh", "-c", "kill -KILL $$"], 137, ""),
        (["missing"], 127, "missing: command not found"),
        (["ls -l"], 127, "sh -c"),
        (["/etc/passwd"], 126, "Permission denied"),
    ],
)
def test_the_status_is_the_commands(hutch, runner, argv, status, words):
    assert words in hutch(*runner, *argv, status=status).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_command(hutch, runner, number):
    script = "trap 'exit 9' INT TERM HUP; echo ready; while :; do sleep 0.05; done"
    with hutch.popen(*runner, "sh", "-c", script, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.wait(20) == 9


def test_bulk_output_is_whole_in_a_pipe_that_does_not_block_until_its_reader_leaves(hutch, runner):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    count = (
        "seq 400000 >/tmp/numbers; while dd if=/tmp/numbers bs=1M status=none; do :; done; exit 7"
    )
    expected = "".join(f"{number}\n" for number in range(1, 400001)).encode() * 3
    with hutch.popen(*runner, "sh", "-c", count, stdout=writer) as process:
        os.close(writer)
        with open(reader, "rb") as output:
            assert output.read(len(expected)) == expected
        assert process.wait(60) == 7


def test_a_reader_that_leaves_ends_the_writer(hutch, runner):
    with hutch.popen(*runner, "yes", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(20) == 128 + signal.SIGPIPE


def test_output_that_cannot_be_written_is_an_error(hutch, runner):
    with open("/dev/full", "w") as full:
        assert "No space" in hutch(*runner, "echo", "hi", stdout=full, status=125).stderr


def test_a_child_that_stays_does_not_hold_hutch(hutch, runner):
    assert hutch(*runner, "sh", "-c", "sleep 777 & echo now", timeout=20).stdout == "now\n"


def test_a_file_given_as_stdin_cannot_be_written_from_inside(hutch, runner):
    path = hutch.folder({"in": "original"}) / "in"
    script = ["sh", "-c", "echo changed >/proc/self/fd/0"]
    with path.open() as file:
        hutch(*runner, *script, stdin=file, status=None)
        assert path.read_text() == "original"
        hutch.host(*script, stdin=file)
        assert path.read_text() == "changed\n"


def test_a_timeout_gives_124(hutch, box):
    assert "timeout" in hutch("run", "--timeout", "0.2", "--", "sleep", "777", status=124).stderr
    hutch("exec", "--timeout", "200ms", box.name, "sleep", "777", status=124)
    hutch("sh", "--timeout", "0.2", box.name, "sleep 777", status=124)


def test_docker_like_options_apply(hutch):
    folder = hutch.folder({"vars": "\ufeffA=from file\r\n\r\n# note\r\nB=2\r\n"})
    options = ["--rm", "-it", "-w", "/new/dir", "--env-file", folder / "vars", "-eB=3"]
    options += ["--hostname=alpha", "-u", "1234:5", "--ulimit", "nofile=99", "--entrypoint", "sh"]
    script = 'echo "$PWD,$A,$B,$(hostname),$(id -u):$(id -g),$(ulimit -n)"'
    assert (
        hutch("run", *options, "--", "-c", script).stdout
        == "/new/dir,from file,3,alpha,1234:5,99\n"
    )


def test_with_no_command_a_shell_reads_stdin(hutch):
    assert hutch("run", input="echo $0").stdout == "bash\n"


def test_sh_keeps_state_and_passes_status_bytes_and_input(hutch, box):
    hutch("sh", box.name, "cd /tmp; x=41")
    assert hutch("sh", box.name, "echo $PWD $((x + 1)); (exit 3)", status=3).stdout == "/tmp 42\n"
    assert hutch("sh", box.name, r"printf '\376\0\n'", text=False).stdout == b"\xfe\0\n"
    assert hutch("sh", box.name, "tr a-z A-Z", input="one\ntwo").stdout == "ONE\nTWO"
    assert hutch("sh", box.name, input="echo $x\n").stdout == "41\n"
    assert hutch("sh", "--shell", "other", box.name, "echo $x").stdout == "\n"
    assert json.loads(hutch("sh", "--json", box.name, "echo hi").stdout)["output"] == "hi\n"


def test_sh_loses_nothing_to_a_slow_reader(hutch, box):
    pipeline = '"$1" sh "$2" "seq 1000000" | { sleep 1.5; wc -c; }'
    assert hutch.host("sh", "-c", pipeline, "-", hutch.program, box.name).stdout == "6888896\n"


def test_ctrl_c_on_sh_interrupts_the_command(hutch, box):
    with hutch.popen("sh", box.name, "echo ready; sleep 777", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
    assert box.out("echo free") == "free\n"


def test_logs_follows_commands_and_exits_until_the_sandbox_stops(hutch, box):
    box.out("echo before")
    with hutch.popen("logs", "-f", "--json", box.name, stdout=subprocess.PIPE) as follower:
        events = [json.loads(follower.stdout.readline()) for _ in range(3)]
        box.run("(exit 3)")
        events += [json.loads(follower.stdout.readline()) for _ in range(2)]
        hutch("stop", box.name)
        events += map(json.loads, follower.stdout)
        assert follower.wait(20) == 0
    assert [e["event"] for e in events] == ["start", "command", "exit", "command", "exit", "stop"]
    assert (events[3]["command"], events[4]["exit_code"]) == ("(exit 3)", 3)
    assert list(map(json.loads, hutch("logs", "--json", box.name).stdout.splitlines())) == events


def test_logs_shows_a_started_commands_output_as_harmless_text(hutch):
    box = hutch.start("--", "printf", r"one\n\033]0;title\007\n")
    wait_until(lambda: "status 0" in hutch("logs", box.name).stdout)
    log = hutch("logs", box.name).stdout
    assert "stdout  #1 one\n" in log
    assert r"\x1b]0;title\x07" in log


def test_text_after_a_nul_is_not_lost_and_json_holds_no_control_character(hutch):
    text, printf = "a\0b\x9bc\n", r"a\0b\302\233c\n"
    box = hutch.start("--", "printf", printf)
    wait_until(lambda: "status 0" in hutch("logs", box.name).stdout)
    reply = hutch("sh", "--json", box.name, f"printf '{printf}'").stdout
    assert json.loads(reply)["output"] == text
    for _ in ("running", "stopped"):
        assert r"#1 a\x00b\xc2\x9bc" in hutch("logs", box.name).stdout
        lines = hutch("logs", "--json", box.name).stdout
        assert text in [json.loads(line).get("stdout") for line in lines.splitlines()]
        assert (lines + reply).isascii()
        hutch("stop", "-t", "0", box.name)


def test_sh_waits_for_a_pipe_that_does_not_block(hutch, box):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with hutch.popen("sh", box.name, "seq 100000", stdout=writer) as process:
        wait_until(lambda: not select.select([], [writer], [], 0)[1])
        os.close(writer)
        with open(reader) as output:
            assert output.read().split() == [str(number) for number in range(1, 100001)]
        assert process.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("blocks", [True, False])
def test_a_signal_ends_sh_though_nobody_reads_its_output(hutch, box, number, blocks):
    reader, writer = os.pipe()
    os.set_blocking(writer, blocks)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with (
        open(reader),
        open(writer, "w"),
        hutch.popen("sh", box.name, "seq 100000", stdout=writer) as process,
    ):
        wait_until(lambda: not select.select([], [writer], [], 0)[1])
        process.send_signal(number)
        assert process.wait(20) == 128 + number


def test_output_that_sh_cannot_write_is_an_error(hutch, box):
    with open("/dev/full", "w") as full:
        assert "No space" in hutch("sh", box.name, "echo hi", stdout=full, status=125).stderr


def test_inspect_and_ls_describe_a_sandbox(hutch, box):
    assert (box.info["state"], box.info["level"]) == ("running", "full")
    assert box.info["enforced"]["network"] == {"by": "network namespace"}
    assert "not separated" in box.info["enforced"]["users"]["gap"]
    assert os.readlink(f"/proc/{box.info['supervisor_pid']}/exe") == str(hutch.program)
    assert {"name": box.name, "image": "debian"}.items() <= next(
        s for s in hutch.json("ls") if s["name"] == box.name
    ).items()
    assert box.name in hutch("ls").stdout
    assert box.name in hutch("stats").stdout


@pytest.mark.parametrize("command", ["", *COMMANDS.split(), "image import", "policy show"])
def test_help_has_examples(hutch, command):
    assert "\nExamples:\n  " in hutch(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("strat", "did you mean start?"),
        ("pull alpine", "did you mean `hutch image pull`?"),
        ("run --memroy 1g", "did you mean --memory?"),
        ("run --network host", "did you mean --net?"),
        ("run --memory", "--memory needs a value"),
        ("run --memory 1gig", "512m"),
        ("run --image debain", "debian"),
        ("run -v /missing:/m", "/missing"),
        ("run -u nobodi true", "no user 'nobodi'"),
        ("start --name ../up", "name"),
        ("exec box", "too few arguments"),
        ("sh no-such-box true", "there is no sandbox 'no-such-box'"),
    ],
)
def test_a_mistake_names_its_cause_and_fix(hutch, words, message):
    done = hutch(*words.split(), status=125)
    assert message in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("command", ["yes", "seq 1000000"])
def test_a_reader_that_leaves_sh_ends_the_command_and_its_output(hutch, box, command):
    pipeline = '"$1" sh "$2" "$3" | head -n 1'
    hutch.host("sh", "-c", pipeline, "-", hutch.program, box.name, command)
    assert box.out("echo next") == "next\n"


def test_bytes_piped_to_sh_arrive_unchanged(hutch, box):
    data = b"a" * 10000 + b"\r\n" + random.Random(5).randbytes(200000)
    assert hutch("sh", box.name, "cat", input=data, text=False).stdout == data


def test_sh_can_interrupt_a_command_that_another_client_left(hutch, box):
    box.run("v=kept; sh -c 'trap \"\" INT; echo left; read x'")
    assert "--help" in hutch("sh", box.name, "true", status=125).stderr
    hutch("sh", box.name, "--interrupt")
    assert box.out("echo $v") == "kept\n"


def test_ctrl_z_on_run_pauses_the_sandbox_with_its_supervisor(hutch):
    name = hutch.new_name()
    words = ["run", "--name", name, "sh", "-c", "echo ready; exec cat"]
    with hutch.popen(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(run.pid, os.WUNTRACED)[1])
        states = {s["name"]: s["state"] for s in hutch.json("ls")}
        run.send_signal(signal.SIGCONT)
        assert run.communicate(b"on", 20) == (b"on", None)
    assert (states[name], run.returncode) == ("paused", 0)


@pytest.mark.parametrize("way", ["run", "exec"])
def test_a_signal_ends_hutch_while_its_last_output_waits_for_a_reader(hutch, box, way):
    words = ["run"] if way == "run" else ["exec", box.name]
    with hutch.popen(*words, "--", "yes", stdout=subprocess.PIPE) as process:
        process.stdout.read(1 << 20)

        def ends_on_a_signal():
            process.terminate()  # the first goes to the command
            return process.poll() is not None

        wait_until(ends_on_a_signal)
    assert process.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)


def test_docker_habits_get_a_hint(hutch, box):
    assert "--image debian" in hutch("run", "-it", "debian", "bash", status=127).stderr
    assert "--image python:3.12" in hutch("run", "python:3.12", "python", status=127).stderr
    assert f"hutch resume {box.name}" in hutch("start", box.name, status=125).stderr
