"""The mini-swe-agent environment, and the small form of the batch run."""

import gc
import json

import bench_adapters
import pytest
from minisweagent.environments import get_environment
from minisweagent.exceptions import Submitted

import hutch

SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def environment(**config):
    return get_environment({"environment_class": "hutch.adapters.mini.HutchEnvironment", **config})


@pytest.fixture
def env():
    made = environment(cwd="/work", timeout=60)
    yield made
    made.cleanup()


def test_each_action_is_a_new_process_with_its_streams_in_order(env):
    result = env.execute({"command": "echo 1; echo 2 >&2; echo 3; cd /; exit 4"})
    assert result == {"output": "1\n2\n3\n", "returncode": 4, "exception_info": ""}
    assert env.execute({"command": "pwd"})["output"] == "/work\n"
    assert env.execute({"command": "pwd"}, "/tmp")["output"] == "/tmp\n"


def test_a_timeout_or_a_bad_command_is_told_to_the_model(env):
    late = env.execute({"command": "sleep 600"}, timeout=0.1)
    assert late["returncode"] == -1 and "timed out after 0.1 s" in late["exception_info"]
    bad = env.execute({"command": "echo \0"})
    assert bad["returncode"] == -1 and "NUL" in bad["exception_info"]


def test_a_submission_needs_success_and_keeps_its_line_ends(env):
    assert env.execute({"command": f"{SUBMIT}; false"})["returncode"] == 1
    assert env.execute({"command": f"echo first; {SUBMIT}"})["returncode"] == 0
    with pytest.raises(Submitted) as caught:
        env.execute({"command": rf"{SUBMIT}; printf 'a\r\n\fb\n'"})
    assert caught.value.messages[0]["extra"]["submission"] == "a\r\n\fb\n"


def test_a_submission_that_was_cut_is_refused(env):
    result = env.execute({"command": f"{SUBMIT}; yes {'x' * 99} | head -c 33M"})
    assert result["returncode"] == -1 and "nothing was submitted" in result["exception_info"]


def test_a_lost_sandbox_ends_the_task(env):
    env.sandbox.remove()
    with pytest.raises(hutch.StoppedError):
        env.execute({"command": "true"})


def test_options_reach_the_sandbox_and_no_secret_reaches_the_trajectory(monkeypatch):
    monkeypatch.setenv("PASSED", "secret-1")
    monkeypatch.setenv("KEPT", "secret-2")
    options = {"hostname": "inside", "api_key": "secret-3"}
    env = environment(forward_env=["PASSED", "UNSET"], env={"A": "a"}, sandbox=options)
    assert env.execute({"command": "echo $A $PASSED $KEPT"})["output"] == "a secret-1\n"
    variables = env.get_template_vars(extra=1)
    assert (variables["system"], variables["node"], variables["extra"]) == ("Linux", "inside", 1)
    assert "secret" not in json.dumps([variables, env.serialize()])
    del env
    gc.collect()
    assert hutch.list_sandboxes() == []


def test_dockers_own_keys_are_refused_and_not_ignored():
    with pytest.raises(ValueError, match="run_args"):
        environment(run_args=["--memory=1g"])


def test_the_batch_run_gives_each_task_its_image_and_collects_its_patch(
    as_root, tasks, tmp_path, capsys
):
    bench_adapters.bench_batch(tasks, tmp_path)
    assert "3 pass with the submitted patch, and 0 with an empty one" in capsys.readouterr().out


def test_a_url_puts_the_sandbox_on_a_gateway(gateway):
    env = environment(cwd="/tmp", env={"A": "a"}, sandbox={"url": gateway})
    assert env.execute({"command": "echo $A $PWD"})["output"] == "a /tmp\n"
    assert env.sandbox.stats().limits["pids"] == 321
    env.cleanup()
