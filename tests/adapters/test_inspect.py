"""The Inspect provider: the conformance checks that Inspect ships, and a real `inspect eval`."""

import asyncio
import contextlib
import os
import subprocess
import sys

import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from ray_cluster import copy_of_store

import hutch
from hutch.adapters.inspect import HutchConfig, HutchSandboxEnvironment

pytestmark = pytest.mark.anyio
# Root may read and write any file, as under Inspect's own Docker provider.
EXPECT_A_REFUSAL = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}
# These sleep for seconds, so they run at once.
SLEEPERS = [name for name in self_check.__all__ if "timeout" in name]
USERS = ("agent", "root")

EVAL = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from hutch.adapters.inspect import HutchConfig


def reply(messages, tools, tool_choice, config):
    steps = [
        ("bash", {"command": "echo $(cat given set-up) $SOURCE >/tmp/answer"}),
        ("text_editor", {"command": "str_replace", "path": "/tmp/answer", "old_str": "file",
                         "new_str": "edited"}),
    ][sum(message.role == "tool" for message in messages):]
    output = ModelOutput.from_content("mockllm/model", "Done.")
    output = ModelOutput.for_tool_call("mockllm/model", *steps[0]) if steps else output
    output.usage = ModelUsage()  # or a tokenizer is downloaded to count it
    return output


@scorer(metrics=[accuracy()])
def answer_file():
    async def score(state, target):
        answer = (await sandbox().read_file("/tmp/answer")).strip()
        return Score(value=answer == target.text, answer=answer)

    return score


@task
def demo():
    config = HutchConfig(env=["SOURCE=object"], api_key="top-secret")
    places = {"yaml": None, "built": ("hutch", "image/Dockerfile")}
    places["object"] = SandboxEnvironmentSpec("hutch", config)
    samples = [
        Sample("Go.", target=f"edited script {source}", files={"given": "file "},
               setup="echo script >set-up", sandbox=place)
        for source, place in places.items()
    ]
    model = get_model("mockllm/model", custom_outputs=reply)
    solver = [use_tools(bash(), text_editor()), generate()]
    return Task(samples, solver=solver, scorer=answer_file(), sandbox="hutch", model=model)
"""


@contextlib.asynccontextmanager
async def sample(config):
    made = await HutchSandboxEnvironment.sample_init("task", config, {})
    try:
        yield made["default"]
    finally:
        await HutchSandboxEnvironment.sample_cleanup("task", config, made, False)


def play(patch, caller, folder):
    """Has the client run hutch as that ordinary user."""
    program = folder / f"hutch-{caller.kind}"
    ids = f"--reuid={caller.uid} --regid={caller.uid} --clear-groups"
    program.write_text(f'#!/bin/sh\ncd / && exec setpriv {ids} {caller.program} "$@"\n')
    program.chmod(0o755)
    patch.setenv("HUTCH_PROGRAM", str(program))
    patch.setenv("HUTCH_HOME", str(caller.home))


@pytest.fixture(scope="module")
def ranged_place(as_root, stores, tmp_path_factory):
    """The variables of a caller with a range of ids, whose Debian has adduser and a user."""
    stores.add_debian("range")
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            caller = stores.cached("range")
            play(patch, caller, tmp_path_factory.mktemp("range"))
            patch.setenv(
                "HUTCH_HOME", str(stack.enter_context(copy_of_store(caller.home, "debian")))
            )
            with hutch.Sandbox(net="host") as box:
                install = "apt-get install -qq adduser"
                box.run(f"{install} || {{ apt-get update -qq && {install}; }}").check()
                box.run("useradd --create-home agent && chmod 755 ~agent").check()
                box.snapshot("with-adduser")
            place = {name: os.environ[name] for name in ("HUTCH_PROGRAM", "HUTCH_HOME")}
        yield place


@pytest.fixture
def as_user(ranged_place, monkeypatch):
    for name, value in ranged_place.items():
        monkeypatch.setenv(name, value)
    return lambda user: sample(HutchConfig(image="with-adduser", user=user, workdir="/home/agent"))


@pytest.mark.parametrize("user", USERS)
@pytest.mark.parametrize("name", sorted(set(self_check.__all__) - set(SLEEPERS)))
async def test_inspects_self_check(as_user, name, user):
    is_refusal = user == "root" and name in EXPECT_A_REFUSAL
    unrefused = pytest.raises(AssertionError, match="PermissionError but no exception")
    async with as_user(user) as environment:
        with unrefused if is_refusal else contextlib.nullcontext():
            await getattr(self_check, name)(environment)


async def test_inspects_self_checks_of_timeouts(as_user):
    async def check(name, user):
        async with as_user(user) as environment:
            await getattr(self_check, name)(environment)

    assert (len(self_check.__all__), len(SLEEPERS)) == (50, 5)
    await asyncio.gather(*(check(name, user) for name in SLEEPERS for user in USERS))


async def test_with_one_id_a_user_is_refused_and_not_pretended(
    as_root, caller, monkeypatch, tmp_path
):
    async with sample(None) as environment:
        assert (await environment.exec(["whoami"], user="nobody")).stdout == "nobody\n"
    with monkeypatch.context() as patch:
        play(patch, caller("single"), tmp_path)
        async with sample(None) as environment:
            assert (await environment.exec(["whoami"], user="root")).stdout == "root\n"
            with pytest.raises(SandboxUserUnsupportedError, match="one id"):
                await environment.read_file("/etc/shadow", user="nobody")


async def test_failures_come_as_inspects_errors():
    async with sample(None) as environment:
        assert (await environment.exec(["sh", "-c", "/etc/passwd"])).returncode == 126
        with override_max_exec_output_size(100), pytest.raises(OutputLimitExceededError) as caught:
            await environment.exec(["seq", "1000"])
        assert caught.value.truncated_output.endswith("999\n1000\n")
        assert environment.sandbox.name in (await environment.connection()).command
        await environment.sandbox.stop()
        with pytest.raises(SandboxUnavailableError):
            await environment.exec(["true"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("services: {default: {image: x}}", "no Compose files"),
        ("- image", "must hold hutch's options"),
        ("image: [", "is not YAML"),
        ("memroy: 1g", "memroy"),
    ],
)
async def test_a_bad_configuration_is_named(tmp_path, text, said):
    (tmp_path / "hutch.yaml").write_text(text)
    with pytest.raises(hutch.InvalidArgumentError, match=said):
        await HutchSandboxEnvironment.sample_init("task", f"{tmp_path}/hutch.yaml", {})


def test_inspect_eval_finds_the_provider_and_each_kind_of_configuration(offline, tmp_path):
    (tmp_path / "demo.py").write_text(EVAL)
    (tmp_path / "hutch.yaml").write_bytes("\ufeffenv:\r\n  SOURCE: yaml\r\n".encode())
    (tmp_path / "image").mkdir()
    (tmp_path / "image/Dockerfile").write_text("FROM debian\nENV SOURCE=built\nWORKDIR /built\n")
    command = [sys.executable, "-m", "inspect_ai._cli.main", "eval", "demo.py", "--display=plain"]
    command += ["--log-format=json", "--model=mockllm/model"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}, check=True)
    [path] = (tmp_path / "logs").glob("*.json")
    log = read_eval_log(path)
    assert log.status == "success", log.error
    answers = [sample.scores["answer_file"].answer for sample in log.samples]
    assert answers == [f"edited script {source}" for source in ("yaml", "built", "object")]
    config = HutchConfig(env=["SOURCE=object"])
    assert log.samples[2].sandbox == SandboxEnvironmentSpec("hutch", config)
    assert "top-secret" not in path.read_text()


async def test_a_url_puts_the_sandbox_on_a_gateway(gateway):
    async with sample(HutchConfig(url=gateway)) as environment:
        await self_check.test_exec_input_binary(environment)
        await self_check.test_read_file_limit(environment)
        assert (await environment.sandbox.stats()).limits["pids"] == 321
