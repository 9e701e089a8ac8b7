"""The `run` action: its observations, its two timeouts, and the git views that are built on it."""

import random

import pytest
from harness import wait_until
from openhands.events.action import FileWriteAction
from openhands.events.observation import ErrorObservation
from openhands.runtime.utils.bash_constants import TIMEOUT_MESSAGE_TEMPLATE as HINT
from runtime_kit import out, run

from hutch.actions.screen import render

CONTINUED = "[Below is the output of the previous command.]\n"


def test_a_finished_command_has_upstreams_metadata(runtime):
    first = run(runtime, "cd /tmp; sleep 600 & echo $! >&2; (exit 3)")
    announced, pid = first.content.split("\n")
    assert announced == f"[1] {pid}"
    assert first.metadata.model_dump() == {
        "exit_code": 3,
        "pid": int(pid),
        "username": "openhands",
        "hostname": runtime.sandbox.name,
        "working_dir": "/tmp",
        "py_interpreter_path": "/usr/local/bin/python",
        "prefix": "",
        "suffix": "\n[The command completed with exit code 3.]",
    }
    assert run(runtime, "echo $?").content == "3"


def test_the_shell_outlives_strict_mode_and_exit(runtime):
    out(runtime, "export KEPT=1; cd /tmp; set -eux")
    assert run(runtime, "false && true").metadata.username == "openhands"
    ended = run(runtime, "exit 7")
    assert (ended.exit_code, "The shell exited" in ended.metadata.prefix) == (7, True)
    assert out(runtime, "echo $KEPT $PWD") == "1 /tmp"


def test_the_soft_timeout_leaves_the_command_to_be_typed_to(config, connect):
    config.sandbox.runtime_startup_env_vars = {"NO_CHANGE_TIMEOUT_SECONDS": "1"}
    runtime = connect()
    asked = run(runtime, 'read -r name; echo "Hello $name"')
    assert (asked.exit_code, asked.metadata.prefix) == (-1, "")
    assert asked.metadata.suffix == f"\n[The command has no new output after 1 seconds. {HINT}]"
    answered = run(runtime, "Ada", timeout=60, is_input=True)
    assert (answered.content, answered.exit_code) == ("Hello Ada", 0)
    assert run(runtime, "sleep 1.5; echo late", timeout=60).content == "late"


def test_the_hard_timeout_kills_nothing_and_a_busy_shell_runs_nothing(runtime):
    waiting = run(runtime, "sh -c 'touch began; exec sleep 600'", timeout=0.2)
    assert waiting.metadata.suffix == f"\n[The command timed out after 0.2 seconds. {HINT}]"
    assert run(runtime, "", timeout=0.1).metadata.prefix == CONTINUED
    refused = run(runtime, "touch refused")
    assert refused.metadata.suffix.startswith('\n[Your command "touch refused" is NOT executed.')
    wait_until(runtime.list_files)
    stopped = run(runtime, "C-c", timeout=60, is_input=True)
    assert stopped.metadata.suffix.endswith("exit code 130. CTRL+C was sent.]")
    assert runtime.list_files() == ["began"]


def test_an_idle_shell_has_nothing_to_show_or_type_to(runtime):
    assert run(runtime, "").content == "ERROR: No previous running command to retrieve logs from."
    typed = run(runtime, "touch typed", is_input=True)
    assert typed.content == "ERROR: No previous running command to interact with."
    assert runtime.list_files() == []


def test_several_commands_are_refused_but_not_several_lines(runtime):
    refused = run(runtime, "touch a\ntouch b", hidden=True)
    assert isinstance(refused, ErrorObservation)
    assert refused.content.endswith("(1) touch a\n(2) touch b")
    assert out(runtime, "cat <<'END'\n\\; $x\nEND") == "\\; $x"
    assert out(runtime, "for i in 1 2; do\n  echo $i\ndone") == "1\n2"


def test_long_output_keeps_its_last_lines(runtime):
    shown = run(runtime, "seq 1000000", timeout=300)
    assert "Showing the last 11000 lines" in shown.metadata.prefix
    assert shown.content.startswith("989001\n") and shown.content.endswith("\n1000000")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[1;31mred\x1b[0m \r\n\tb", ["red", "\tb"]),
        ("10%\r100%\nabc\b\bX", ["100%", "aXc"]),
        ("long line\r\x1b[Kok\x1b]0;title\x07", ["ok"]),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[3G2\n", ["a 2", "b 2", ""]),
    ],
)
def test_output_is_shown_as_a_screen_would(written, shown):
    assert render(written) == shown


def test_no_output_renders_to_much_more_than_itself_or_to_an_escape():
    chance = random.Random(7)
    pieces = ["\x1b", "[", "9999", "C", "A", "G", "J", ";", "x", "\n", "\r", "\b", "]", "\x1b[999C"]
    for _ in range(300):
        written = "".join(chance.choices(pieces, k=200))
        shown = "\n".join(render(written))
        assert len(shown) <= 2 * len(written) + 500 and "\x1b" not in shown


def test_the_git_views_work_while_a_command_runs(runtime):
    out(runtime, "git init -qb trunk /tmp/origin && cd /tmp/origin && echo old >a && git add a")
    out(runtime, "git commit -qm first && git clone -q . /workspace && seq 100000 >/workspace/a")
    run(runtime, "sleep 600", timeout=0.1)
    assert runtime.get_git_changes("/workspace") == [{"status": "M", "path": "a"}]
    diff = runtime.get_git_diff("a", "/workspace")
    assert (diff["original"], len(diff["modified"].split())) == ("old", 100000)
    assert runtime.get_workspace_branch() == "trunk"
    assert [shell["name"] for shell in runtime.sandbox.shells()] == ["main"]


def test_the_setup_script_runs_once(runtime):
    runtime.write(FileWriteAction(".openhands/setup.sh", "echo ran >>/tmp/log"))
    runtime.maybe_run_setup_script()
    wait_until(lambda: runtime.event_stream.get_latest_event_id() == 1, 60)
    assert out(runtime, "cat /tmp/log") == "ran"


def test_variables_stay_text_and_out_of_the_event_log(runtime):
    value = "s3cret '\"$(touch /tmp/ran)`\\\n\té"
    runtime.add_env_vars({"token": "old"})
    run(runtime, "sleep 600", timeout=0.1)
    runtime.add_env_vars({"token": value})
    wait_until(lambda: run(runtime, "C-c", timeout=1, is_input=True).exit_code == 130, 60)
    out(runtime, 'printf %s "$TOKEN" >main')
    run(runtime, 'printf %s "$TOKEN" >static', is_static=True)
    assert runtime.sandbox.read("main") == runtime.sandbox.read("static") == value
    assert "s3cret" not in str(runtime.sandbox.events())
