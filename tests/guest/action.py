"""The GitHub action's steps on a cgroup v2 machine. In the guest that has systemd, they also run
`sudo hutch setup`, as on GitHub's own runners; that changes the machine, so it happens only there.
"""

import pwd
import subprocess
from pathlib import Path

import pytest
from action_kit import TOKEN, Runner, workflow_commands
from harness import Hutch
from limits_kit import GUEST, hold

assert GUEST, "run this with scripts/test-vm"
HAS_SYSTEMD = Path("/run/systemd/system").exists()


@pytest.fixture
def runner(request, program):
    if not HAS_SYSTEMD:
        yield Runner(request.getfixturevalue("caller")("single", debian=False))
        return
    user = pwd.getpwnam("single")
    sudoers = Path("/etc/sudoers.d/runner")
    sudoers.write_text("single ALL=(ALL) NOPASSWD: ALL\n")
    hutch = Hutch(program, "single", user.pw_uid, Path(user.pw_dir, "action-store"))
    runner = Runner(hutch)
    runner.env["RUNNER_ENVIRONMENT"] = "github-hosted"
    assert "single:" not in Path("/etc/subuid").read_text()
    yield runner
    hutch.clean_up()
    sudoers.unlink()
    subprocess.run([program, "setup", "--undo", "--yes", "--user", "single"], check=True)


def test_the_action_runs_a_hostile_job_and_gives_its_results(runner):
    script = f"""
        ./tool -e 'print "::add-mask::a\\n"'
        (cat .git/config .git/logs/HEAD .git/modules/*/*/config; env) | grep {TOKEN} >found || :
        git log -1 --format=%s >subject
        cat /proc/self/uid_map >ids
        exec {hold(200, then="sleep 777")}"""
    log = runner.use(
        install="ln -s /usr/bin/perl tool",
        run=script,
        artifacts="found\nsubject\nids",
        memory="96m",
        status=137,
    )
    assert "::add-mask::a" in log
    assert workflow_commands(log) == ["error"]
    assert (runner.artifact("found"), runner.artifact("subject")) == ("", "second\n")
    assert (runner.output("outcome"), runner.report()["limits_hit"]) == ("exited", ["memory"])
    assert runner.shell("git status --short") == ""
    # What setup gives: a range of ids, and cgroups.
    assert len(runner.artifact("ids").splitlines()) == (2 if HAS_SYSTEMD else 1)
    assert ("not a hard limit" in log) == (not HAS_SYSTEMD)
