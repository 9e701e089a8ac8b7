"""OpenHands' settings and [extended.hutch], the layers that they need, and the confined level."""

import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from openhands.core.exceptions import AgentRuntimeBuildError, AgentRuntimeUnavailableError
from openhands.events.action import FileWriteAction
from runtime_kit import extend, out, run

import hutch
from hutch.actions import prepare_image
from hutch.actions.image import _Builder
from hutch.openhands._settings import Settings

MAKE_FILES = """
import sys, hutch
from hutch.actions import Executor, prepare_image, survey
image = prepare_image("debian", openhands_uid=survey().openhands_uid(has_volumes=True))
volume = sys.argv[1] + ":/workspace"
with hutch.Sandbox(image, user="openhands", volume=volume, workdir="/workspace") as box:
    executor = Executor(box, "/workspace")
    executor.execute({"action": "write", "args": {"path": "sub/written", "content": ""}})
    action = {"action": "run", "args": {"command": "touch made; sudo touch by-sudo; whoami"}}
    print(executor.execute(action)["content"])
"""


def settings(config):
    warnings = []
    return Settings(config, warnings.append).options, warnings


@pytest.fixture
def new_images():
    """Removes the layers that a test adds."""
    names = []
    yield names
    for name in set(names):
        hutch.images.remove(name)


def test_the_agents_files_are_the_callers(each_hutch):
    code, folder = each_hutch.folder(), each_hutch.folder({"own": ""})
    shutil.copytree(Path(hutch.__file__).parent, code / "hutch")
    env = {"PYTHONPATH": str(code), "HUTCH_PROGRAM": str(each_hutch.program)}
    before = (folder / "own").stat()
    said = each_hutch.host("/usr/bin/python3", "-c", MAKE_FILES, folder, env=env, timeout=600)
    assert said.stdout == "openhands\n"
    owners = {path.name: path.stat().st_uid for path in folder.rglob("*")}
    assert owners == dict.fromkeys(["own", "sub", "written", "made", "by-sudo"], each_hutch.uid)
    assert (folder / "own").stat().st_ctime_ns == before.st_ctime_ns


def test_with_no_volume_openhands_is_a_user_apart_who_can_sudo(config, connect):
    runtime = connect()
    assert out(runtime, "id -u; sudo id -u; echo ~; touch a") == "1000\n0\n/home/openhands"
    assert run(runtime, "ls /root").exit_code != 0
    config.run_as_openhands = False
    assert out(connect(), "whoami; ls /root") == "root"


def test_a_root_caller_gives_the_files_to_user_id(config, workspace, connect):
    os.chown(workspace, 1000, 1000)
    config.sandbox.user_id = 1000
    out(connect(), "touch made")
    assert (workspace / "made").stat().st_uid == 1000


def test_each_kind_of_volume(config, connect, tmp_path):
    for name in ("ro", "over"):
        (tmp_path / name).mkdir()
    config.sandbox.volumes = (
        f"{tmp_path}/new:/workspace, {tmp_path}/ro:/ro:ro,z,{tmp_path}/over:/over:ro,overlay,"
        "volume:cache:/cache"
    )
    runtime = connect()
    out(runtime, "touch a /over/a /cache/a; ! touch /ro/a")
    made = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("a")}
    assert made == {"new/a", "state/volumes/cache/a"}
    assert out(connect(), "ls /cache /over") == "/cache:\na\n\n/over:"


def test_extra_dependencies_are_installed_once(config, new_images, connect):
    config.sandbox.runtime_extra_deps = (
        f"$OH_INTERPRETER_PATH -c 'import uuid; print(uuid.uuid4())' >/built # {uuid.uuid4()}"
    )
    config.run_as_openhands = False
    first, second = connect(), connect()
    new_images.append(first.sandbox.inspect()["image"])
    assert out(first, "cat /built") == out(second, "cat /built") != ""


def test_the_layers_follow_an_image_that_is_replaced(config, new_images, connect):
    name = config.sandbox.base_container_image = f"test-{uuid.uuid4().hex}"
    config.run_as_openhands = False
    for version in ("1", "2"):
        with hutch.Sandbox(prepare_image("debian", openhands_uid=None)) as box:
            box.write("/version", version)
            box.snapshot(name)
        runtime = connect()
        new_images += [runtime.sandbox.inspect()["image"], name]
        assert out(runtime, "cat /version") == version
    assert len(set(new_images)) == 2


def test_a_build_waits_for_a_live_one_but_not_for_one_that_was_cut_off(local):
    key = uuid.uuid4().hex
    earlier = hutch.Sandbox("host", name=f"hutch-openhands-{key}", stay=True)
    local.names.append(earlier.name)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(_Builder({}, False, print)._take_turn, "host", key)
        try:
            assert not wait([turn], timeout=1).done
        finally:
            earlier.stop()
        turn.result(timeout=120).close()


def test_a_failed_install_shows_its_output(config, connect):
    config.sandbox.runtime_extra_deps = "echo no such package; exit 9"
    with pytest.raises(AgentRuntimeBuildError, match=r"\(status 9\):\nno such package"):
        connect()


def test_limits_reach_the_sandbox_and_the_prompt(config, connect):
    config.sandbox.docker_runtime_kwargs = {
        "mem_limit": "512m",
        "cpu_quota": 25000,
        "cpu_period": 50000,
        "ulimits": [{"Name": "nofile", "Soft": 300, "Hard": 400}],
        "extra_hosts": {"db": "192.0.2.7"},
    }
    config.sandbox.runtime_startup_env_vars = {"lower": "a"}
    extend(config, pids=200, env={"OWN": "b"}, memory="1g")
    runtime = connect()
    assert out(runtime, "ulimit -n; echo $lower $OWN; grep -c db /etc/hosts") == "300\na b\n1"
    assert runtime.additional_agent_instructions == (
        "There is no network, so nothing can be downloaded.\n"
        "The sandbox's limits: memory 1g, CPUs 0.5, processes 200."
    )


def test_the_network_is_nat_unless_something_chooses(config, monkeypatch, tmp_path):
    monkeypatch.delenv("HUTCH_OPENHANDS_OPTIONS")
    assert settings(config)[0]["net"] == "nat"
    (tmp_path / "closed.json").write_text('{"allow_host": ["pkg.example"]}')
    extend(config, policy=str(tmp_path / "closed.json"))
    assert "net" not in settings(config)[0]
    extend(config)
    config.sandbox.use_host_network = True
    assert settings(config)[0]["net"] == "host"


def test_a_policy_takes_away_only_what_it_names(config, monkeypatch, tmp_path):
    monkeypatch.delenv("HUTCH_OPENHANDS_OPTIONS")
    (tmp_path / "small.json").write_text('{"memory": "1g"}')
    extend(config, policy=str(tmp_path / "small.json"))
    config.sandbox.base_container_image = "ruby:3"
    described = Settings(config, print).describe()
    assert (described["image"], described["network"]) == ("ruby:3", "nat")


def test_gpus_are_passed_on_and_what_has_no_effect_is_named(config):
    config.sandbox.enable_gpu = True
    assert settings(config)[0]["gpus"] == "all"
    config.sandbox.cuda_visible_devices = "0, 2"
    config.sandbox.docker_runtime_kwargs = {"privileged": True}
    config.sandbox.additional_networks = ["backend"]
    options, warnings = settings(config)
    assert options["gpus"] == "device=0,2"
    assert "additional_networks" in warnings[0] and "privileged" in warnings[1]


@pytest.mark.parametrize(
    ("sandbox", "options", "cause"),
    [
        ({"base_container_image": "no-such-image:1"}, {}, "no-such-image"),
        ({"platform": "linux/s390x"}, {}, "sandbox.platform"),
        ({"volumes": "/only-one-path"}, {}, "HOST:SANDBOX"),
        ({"docker_runtime_kwargs": {"cpu_quota": "half"}}, {}, "cpu_quota"),
        ({"volumes": "/no/such/project:/workspace"}, {}, "runs in a container"),
        ({"runtime_startup_env_vars": {"NO_CHANGE_TIMEOUT_SECONDS": "x"}}, {}, "whole seconds"),
        ({}, {"memroy": "1g"}, "memroy"),
        ({}, {"port_range": "9-1"}, "port_range"),
        ({}, {"name": "mine"}, "cannot set name"),
        ({"base_container_image": "ruby:3"}, {"level": "confined"}, "confined"),
    ],
)
def test_a_bad_setting_is_named(config, connect, sandbox, options, cause):
    config.sandbox = config.sandbox.model_copy(update=sandbox)
    extend(config, **options)
    with pytest.raises(AgentRuntimeUnavailableError, match=cause):
        connect()


@pytest.mark.parametrize("options", [{"memroy": "1g"}, {"memory": "1gig"}])
def test_a_bad_option_is_found_before_anything_is_made(config, options):
    extend(config, **options)
    with pytest.raises(hutch.InvalidArgumentError, match=r"^\[extended.hutch]: .*memory"):
        settings(config)


@pytest.fixture
def confined(config):
    config.sandbox.base_container_image = type(config.sandbox)().base_container_image
    extend(config, level="confined")


def test_confined_needs_a_choice_of_network(confined, connect, monkeypatch):
    monkeypatch.delenv("HUTCH_OPENHANDS_OPTIONS")
    with pytest.raises(AgentRuntimeUnavailableError, match='net = "host"'):
        connect()


def test_confined_has_the_workspace_where_the_host_has_it(confined, workspace, connect):
    runtime = connect()
    assert runtime.workspace_root == workspace and runtime.web_hosts == {}
    assert f"Your workspace is {workspace};" in runtime.additional_agent_instructions
    runtime.write(FileWriteAction("a", "text"))
    assert out(runtime, f"cat a; ! touch {workspace.parent}/outside 2>/dev/null") == "text"
    assert (workspace / "a").exists()


def test_confined_with_no_volume_keeps_a_workspace_in_its_home(confined, config, connect):
    config.sandbox.runtime_extra_deps = "echo ran >>~/extra"
    first = connect()
    out(first, "git init -q && touch a")
    first.close()
    second = connect(first.sid)
    assert out(second, 'test "$PWD" = ~/workspace && cat ~/extra') == "ran"
    assert second.get_git_changes(str(second.workspace_root)) == [{"status": "A", "path": "a"}]
