"""The GitHub action, with its real steps. tests/guest/action.py adds the step that needs sudo."""

import http.server
import json
import shutil
import signal
import threading

import pytest
from action_kit import TOKEN, Runner, workflow_commands
from harness import SLOWNESS


@pytest.fixture
def runner(caller):
    return Runner(caller("single", debian=False), with_git=False)


@pytest.fixture
def git_runner(caller):
    return Runner(caller("single", debian=False))


def test_a_failed_job_gives_its_status_report_and_artifacts_and_changes_nothing(runner):
    script = "echo new >source\r\nmkdir -p a/b; echo 1 >a/b/c; echo 2 >/tmp/log\r\nexit 125\r\n"
    log = runner.use(run=script, artifacts="a/b\r\n\r\n /tmp/log\r\nsource", status=125)
    assert (runner.output("status"), runner.output("outcome")) == ("125", "exited")
    assert runner.report()["level"] == "full"
    assert [runner.artifact(p) for p in ("a/b/c", "tmp/log", "source")] == ["1\n", "2\n", "new\n"]
    assert runner.shell("ls; cat source") == "source\nas committed\n"
    assert workflow_commands(log) == ["error"]


def test_a_timeout_and_hutchs_own_failure_are_told_apart(runner):
    assert "limits hit: timeout" in runner.use(run="sleep 777", timeout="0.2", status=124)
    assert runner.output("outcome") == "timed_out"
    assert "not a size" in runner.use(run="true", memory="lots", status=125)
    assert runner.output("outcome") == "hutch_error"


def test_the_checkouts_credentials_are_hidden_and_git_still_works(git_runner):
    search = f"grep -rl {TOKEN} . | sort || true"
    assert git_runner.shell(search).split() == [
        "./.git/config",
        "./.git/logs/HEAD",
        "./.git/logs/refs/heads/" + git_runner.shell("git branch --show-current").strip(),
        "./.git/modules/vendor/library/config",
    ]
    script = f"""
        umount .git/config || mv .git moved || ln .git/config linked || true
        {search} >/tmp/found; env | grep {TOKEN} >>/tmp/found || true"""
    git_runner.use(run=script, artifacts="/tmp/found")
    assert git_runner.artifact("tmp/found") == ""

    script = "git log -1 --format=%s; git remote get-url origin; git status -s"
    script += "; git submodule -q foreach pwd"
    git_runner.use(run=f"({script}) >/tmp/said", artifacts="/tmp/said")
    said = ["second", "https://example.com/owner/r", "/work/vendor/library"]
    assert git_runner.artifact("tmp/said").split() == said


def test_a_jobs_output_is_not_taken_for_workflow_commands(runner):
    script = r"""
        echo ::add-mask::a; echo ::stop-commands::mine; echo ::mine::; echo ::notice::b >&2
        mkdir d; mkfifo 'd/##[warning]a' $'d/\n::warning::b'; printf '##[error]no newline'"""
    assert workflow_commands(runner.shell(f"{script}; rm -r d")) == ["add-mask", "error"]
    log = runner.use(run=script, artifacts="d")
    assert "::add-mask::a" in log and "left out" in log
    assert workflow_commands(log) == []


def test_a_pull_request_brings_no_policy_and_no_code_to_the_runner(runner):
    lax = json.dumps({"read_only": False, "env": {"LAX": "yes"}})
    runner.shell(f"for name in ci ci.json; do echo '{lax}' >$name; done")
    runner.shell("echo 'raise SystemExit(7)' | tee json.py >secrets.py")
    runner.env["PYTHONPATH"] = str(runner.workspace)
    runner.use(run='test -z "${LAX-}"; test ! -w /etc')

    runner.action = shutil.copytree(runner.action, runner.workspace / "action")
    assert "the action is in the workspace" in runner.use(run="true", status=125)


def test_a_hutch_from_the_checkout_is_not_run(runner):
    runner.shell("mkdir bin; echo 'touch $RUNNER_TEMP/ran' >bin/hutch; chmod +x bin/hutch")
    runner.env["PATH"] = f"{runner.workspace}/bin:{runner.env['PATH']}"
    assert "take that folder off PATH" in runner.use(run="true", status=125)
    assert not (runner.temp / "ran").exists()


def test_inputs_stay_text(runner):
    marker = runner.temp / "ran"
    hostile = f"""a"; touch {marker}; '$(touch {marker})' `touch {marker}` --net=host"""
    runner.use(run='echo "$TITLE" >/tmp/a', env=f"TITLE={hostile}", artifacts="/tmp/a")
    assert runner.artifact("tmp/a") == hostile + "\n"
    for name in ("image", "memory", "timeout", "path", "read_only", "artifacts_limit", "setup"):
        log = runner.use(run="true", status=125, **{name: f"{hostile}\n::warning::a"})
        assert workflow_commands(log) == ["error"]
    assert not marker.exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"run": " \n"}, "no script"),
        ({"env": "GITHUB_TOKEN"}, "not NAME=VALUE"),
        ({"path": ".."}, "not a folder in the workspace"),
        ({"path": "link"}, "not a folder in the workspace"),
        ({"read_only": "/"}, "holds credentials"),
        ({"artifacts": "../a"}, "name a file or a folder"),
        ({"artifacts": "a:/tmp/b"}, "name a file or a folder"),
        ({"allow_hosts": "example.com"}, "run never has a network"),
    ],
)
def test_an_input_that_would_open_a_hole_is_refused(runner, inputs, message):
    runner.shell("ln -s /usr link")
    assert message in runner.use(**{"run": "true"} | inputs, status=125)
    assert runner.output("outcome") == "hutch_error"


def test_a_folder_of_the_runner_can_be_shown_read_only(runner):
    tools = runner.hutch.folder({"tool": "here"})
    runner.use(run=f"grep here {tools}/tool; test ! -w {tools}", read_only=tools)


def test_what_install_made_reaches_run_and_not_the_runner(git_runner):
    install = "ln -s /usr/bin/perl tool; echo 1 >~/cache; echo new >source; cd /"
    run = "./tool -e 'print 0' | cat - ~/cache source >/tmp/a; git status"
    git_runner.use(install=install, run=run, artifacts="/tmp/a")
    assert git_runner.artifact("tmp/a") == "01\nnew\n"
    assert git_runner.shell("git status -s; find $RUNNER_TEMP -name '*.tar' -o -name tool") == ""


@pytest.fixture
def servers():
    """The addresses of two web servers on loopback. Each answers every request with 501."""
    handler = http.server.BaseHTTPRequestHandler
    made = [http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
    for server in made:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
    yield [f"127.0.0.1:{server.server_port}" for server in made]
    for server in made:
        server.shutdown()
        server.server_close()


def test_install_reaches_only_the_allowed_hosts_and_run_reaches_none(runner, servers):
    ask = "curl -s --noproxy '' -o /dev/null -w '%{http_code} '"
    script = "; ".join(f"{ask} http://{server}/ >>codes || true" for server in servers)
    runner.use(allow_hosts=servers[0], install=script, run=script, artifacts="codes")
    assert runner.artifact("codes").split() == ["501", "403", "000", "000"]


def test_a_failed_install_ends_the_job(runner):
    assert "later" not in runner.use(install="(exit 3)\necho later", run="echo later", status=3)
    assert runner.output("outcome") == "exited"


def test_a_cancelled_job_still_gives_its_artifacts(runner):
    with runner.start(run="echo ready; exec sleep 777", artifacts="source") as step:
        log = step.stdout.readline()
        while (line := step.stdout.readline()) not in ("ready\n", ""):
            log += line
        step.send_signal(signal.SIGINT)
        log += step.stdout.read()
        assert step.wait(60 * SLOWNESS) == 130
    assert workflow_commands(log) == ["error"]
    assert runner.artifact("source") == "as committed\n"
