"""The SWE-ReX deployment, through SWE-ReX's own models and errors."""

import asyncio
import gc

import pytest
from swerex import exceptions
from swerex.runtime.abstract import (
    BashAction,
    BashInterruptAction,
    CloseBashSessionRequest,
    Command,
    CreateBashSessionRequest,
    ReadFileRequest,
    UploadRequest,
    WriteFileRequest,
)

import hutch
from hutch.adapters.swerex import HutchDeployment

pytestmark = pytest.mark.anyio


@pytest.fixture
async def runtime():
    deployment = HutchDeployment(workdir="/work", env={"WHO": "me"})
    await deployment.start()
    await deployment.runtime.create_session(CreateBashSessionRequest())
    yield deployment.runtime
    await deployment.stop()


@pytest.fixture
def run(runtime):
    def act(command, **how):
        return runtime.run_in_session(BashAction(command=command, **{"timeout": 60} | how))

    return act


async def test_a_deployment_is_alive_only_while_its_sandbox_runs():
    deployment = HutchDeployment()
    with pytest.raises(exceptions.DeploymentNotStartedError):
        await deployment.is_alive()
    await deployment.start()
    assert await deployment.is_alive(timeout=60)
    await deployment.runtime.sandbox.pause()
    assert "paused" in (await deployment.is_alive()).message
    await deployment.runtime.sandbox.remove()
    assert not await deployment.is_alive()
    await deployment.stop()
    await deployment.stop()
    with pytest.raises(exceptions.DeploymentStartupError, match="memroy"):
        await HutchDeployment(memroy="1g").start()


def test_each_call_may_have_its_own_loop_and_a_dropped_deployment_ends():
    """SWE-agent calls asyncio.run() each time."""
    deployment = HutchDeployment()
    asyncio.run(deployment.start())
    assert asyncio.run(deployment.runtime.execute(Command(command="pwd"))).stdout == "/\n"
    del deployment
    gc.collect()
    assert hutch.list_sandboxes() == []


async def test_sessions_of_any_name_keep_their_own_state(runtime, run):
    odd = "a b/é" * 40
    await runtime.write_file(WriteFileRequest(path="/root/it's $(here)", content="x=odd"))
    request = CreateBashSessionRequest(
        session=odd, startup_source=["~/it's $(here)"], startup_timeout=60
    )
    await runtime.create_session(request)
    await run("x=plain; cd /tmp")
    assert (await run("echo $x $PWD $WHO")).output == "plain /tmp me\n"
    assert (await run("echo $x $PWD", session=odd)).output == "odd /work\n"
    with pytest.raises(exceptions.SessionExistsError):
        await runtime.create_session(request)
    await runtime.close_session(CloseBashSessionRequest(session=odd))
    with pytest.raises(exceptions.SessionDoesNotExistError):
        await run("true", session=odd)


async def test_check_decides_what_a_failure_gives(run):
    with pytest.raises(exceptions.NonZeroExitCodeError, match=r"^setup: .*code 2.*oops"):
        await run("echo oops; (exit 2)", error_msg="setup")
    assert (await run("(exit 3)", check="silent")).exit_code == 3
    assert (await run("(exit 3)", check="ignore")).exit_code is None
    assert (await run(r"printf '\e[31mred\e[0m\r\n'")).output == "red\n"


@pytest.mark.parametrize("rest", ["; (a", "\n(a", "\n}\ntrue", "; a=(;)", "; echo 'open"])
async def test_no_part_of_a_command_with_a_syntax_error_runs(run, rest):
    with pytest.raises(exceptions.BashIncorrectSyntaxError) as caught:
        await run(f"touch ran{rest}", check="silent")
    assert "line" in caught.value.extra_info["bash_stderr"]
    assert (await run("ls")).output == ""


async def test_a_programs_syntax_error_is_only_a_failure(run):
    assert (await run("bash -c '(a'", check="silent")).exit_code == 2


async def test_a_repl_is_driven_by_expected_strings(run):
    repl = {"is_interactive_command": True, "expect": ["never", r">{3} "]}
    assert (await run("python3 -q", **repl)).expect_string == r">{3} "
    assert (await run("6 * 7", **repl)).output == "42"
    await run("quit()", is_interactive_quit=True)
    assert (await run("echo back")).output == "back\n"


async def test_an_expected_string_is_seen_while_the_program_works(run):
    command = "echo up; echo READY; sleep 600"
    seen = await run(command, is_interactive_command=True, expect=["READY"])
    assert (seen.output, seen.expect_string) == ("up", "READY")


@pytest.mark.parametrize("trap", ["-", "''"])
async def test_a_timeout_leaves_the_command_and_an_interrupt_ends_it(runtime, run, trap):
    await run("export x=kept")
    command = f"(trap {trap} INT; echo up; exec sleep 600)"
    await run(command, is_interactive_command=True, expect=["up"])
    with pytest.raises(exceptions.CommandTimeoutError):
        await run("touch queued", timeout=0.1)
    await runtime.run_in_session(BashInterruptAction())
    assert (await run("echo left:$(ls; pgrep sleep):$x")).output.endswith("left::kept\n")


async def test_output_from_before_a_timeout_comes_with_the_next_result(runtime, run):
    with pytest.raises(exceptions.CommandTimeoutError):
        await run("echo early; until [ -e go ]; do sleep 0.02; done", timeout=0.1)
    await runtime.write_file(WriteFileRequest(path="go", content=""))
    assert (await run("echo next")).output == "early\nnext\n"


async def test_execute_runs_one_process(runtime):
    text = "echo $A; echo err >&2; pwd; exit 3"
    command = Command(command=text, shell=True, env={"A": "a"}, cwd="/tmp")
    apart = await runtime.execute(command)
    assert (apart.stdout, apart.stderr, apart.exit_code) == ("a\n/tmp\n", "err\n", 3)
    merged = await runtime.execute(command.model_copy(update={"merge_output_streams": True}))
    assert (merged.stdout, merged.stderr) == ("a\nerr\n/tmp\n", "")
    with pytest.raises(exceptions.NonZeroExitCodeError):
        await runtime.execute(Command(command=["false"], check=True))
    with pytest.raises(exceptions.CommandTimeoutError):
        await runtime.execute(Command(command=["sleep", "600"], timeout=0.1))


async def test_files_are_read_as_read_text_does(runtime):
    await runtime.sandbox.write("old", b"caf\xe9\r\n")
    request = ReadFileRequest(path="old", encoding="latin-1")
    assert (await runtime.read_file(request)).content == "café\n"
    with pytest.raises(UnicodeDecodeError):
        await runtime.read_file(ReadFileRequest(path="old"))
    with pytest.raises(FileNotFoundError):
        await runtime.read_file(ReadFileRequest(path="absent"))


async def test_an_upload_lands_at_its_target_whether_or_not_that_exists(runtime, run, tmp_path):
    (tmp_path / "tool").write_text("echo ran")
    (tmp_path / "tool").chmod(0o755)
    for _ in range(2):
        await runtime.upload(UploadRequest(source_path=str(tmp_path), target_path="new/kit"))
    await runtime.upload(UploadRequest(source_path=f"{tmp_path}/tool", target_path="/a/b/c"))
    assert (await run("find new -type f; /a/b/c")).output == "new/kit/tool\nran\n"


async def test_a_url_puts_the_sandbox_on_a_gateway(gateway, tmp_path):
    deployment = HutchDeployment(url=gateway)
    await deployment.start()
    runtime = deployment.runtime
    assert await deployment.is_alive()
    (tmp_path / "a").write_text("x=sent")
    await runtime.upload(UploadRequest(source_path=str(tmp_path), target_path="/kit"))
    request = CreateBashSessionRequest(startup_source=["/kit/a"], startup_timeout=60)
    await runtime.create_session(request)
    action = BashAction(command="echo $x; read", is_interactive_command=True)
    assert (await runtime.run_in_session(action)).output == "sent"
    assert (await runtime.sandbox.stats()).limits["pids"] == 321
    await deployment.stop()
