"""Sandbox and AsyncSandbox. Nothing here knows whether the sandbox is local."""

import asyncio
import pickle
import random
import subprocess
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_until

import hutch
from hutch import AsyncSandbox, Sandbox


@pytest.fixture
def sandbox(place):
    with Sandbox(**place) as box:
        yield box


def new_name():
    return f"test-{uuid.uuid4().hex[:10]}"


def names(place):
    return [entry["name"] for entry in hutch.list_sandboxes(**place)]


def runs(box, pattern):
    return box.exec(["pgrep", "-f", pattern]).exit_code == 0


def test_a_shell_keeps_its_state(sandbox):
    sandbox.run("cd /tmp && x=41")
    result = sandbox.run("echo $((x + 1)); (exit 3)")
    assert result == hutch.ShellResult("done", 3, "42\n", "/tmp")
    assert sandbox.run("echo ${x-unset}", shell="other").output == "unset\n"
    assert [shell["name"] for shell in sandbox.shells()] == ["main", "other"]
    sandbox.close_shell("other")
    sandbox.resize(7, 33)
    assert sandbox.run("stty size </dev/tty").output == "7 33\n"


def test_check_names_the_status_and_the_output(sandbox):
    assert sandbox.run("echo fine").check().output == "fine\n"
    with pytest.raises(hutch.CommandError, match="exited with 4: broken"):
        sandbox.exec(["sh", "-c", "echo broken >&2; exit 4"]).check()


def test_a_timeout_kills_unless_told_to_keep(sandbox):
    sandbox.run("true")
    result = sandbox.run("sleep 777", timeout=0.2)
    assert (result.state, result.exit_code) == ("timed_out", 124)
    assert not runs(sandbox, "sleep 777")
    assert sandbox.run("echo on; sleep 778", timeout=0.1, on_timeout="keep").state == "running"
    with pytest.raises(hutch.BusyError):
        sandbox.run("true")
    wait_until(lambda: runs(sandbox, "sleep 778"))
    assert sandbox.wait(timeout=0.05).expired == "timeout"
    assert sandbox.interrupt().exit_code == 130


def test_a_command_reads_input_only_when_asked(sandbox):
    assert sandbox.run("read -r name").exit_code == 1
    result = sandbox.run("read -rp 'Name? ' name", interactive=True)
    assert (result.state, result.output) == ("waiting_input", "Name? ")
    assert sandbox.send_input("Ada\n").exit_code == 0
    assert sandbox.run("echo $name").output == "Ada\n"


def test_a_stream_yields_output_while_the_command_runs(sandbox):
    stream = sandbox.stream("echo one; until [ -e /go ]; do sleep 0.01; done; echo two; false")
    assert next(stream).startswith("one")
    with pytest.raises(hutch.HutchError, match="no result yet"):
        _ = stream.result
    sandbox.write("/go", "")
    assert "".join(stream).endswith("two\n")
    assert stream.result.exit_code == 1


@pytest.mark.parametrize("kind", ["shell", "exec"])
def test_leaving_a_stream_kills_its_command(sandbox, kind):
    text = "sleep 779 & echo on; wait"
    with sandbox.stream(text) if kind == "shell" else sandbox.exec_stream(["sh", "-c", text]) as s:
        next(s)
        wait_until(lambda: runs(sandbox, "^sleep 779"))
    wait_until(lambda: not runs(sandbox, "^sleep 779"))
    wait_until(lambda: all(shell["state"] == "idle" for shell in sandbox.shells()))


def test_closing_a_stream_whose_command_has_ended_spares_the_next(sandbox):
    stream = sandbox.stream("echo a")
    next(stream)
    wait_until(lambda: sandbox.shells()[0]["state"] == "idle")
    sandbox.run("until [ -e /go ]; do sleep 0.01; done", timeout=0, on_timeout="keep")
    stream.close()
    sandbox.write("/go", "")
    assert sandbox.wait().exit_code == 0


def test_exec_keeps_words_and_streams_apart(sandbox):
    script = 'cat; echo "$1 $A $PWD $(id -un)" >&2'
    result = sandbox.exec(
        ["sh", "-c", script, "-", "$(id) *"], stdin="é\n", env={"A": "b"}, cwd="/tmp", user="nobody"
    )
    assert (result.stdout, result.stderr) == ("é\n", "$(id) * b /tmp nobody\n")
    stream = sandbox.exec_stream(["sh", "-c", "printf a >&2; exit 5"])
    assert list(stream) == [hutch.Chunk("stderr", "a")]
    assert stream.result.exit_code == 5
    with pytest.raises(hutch.InvalidArgumentError, match="argv is a list"):
        sandbox.exec("ls -l")


def test_bytes_pass_exactly_and_past_one_message(sandbox):
    data = random.Random(1).randbytes(17 << 20)
    sandbox.write("/a/b/big", data, mode=0o600)
    assert sandbox.read_bytes("/a/b/big") == data
    assert sandbox.stat("/a/b/big").mode == "0600"
    assert sandbox.exec(["cmp", "-", "/a/b/big"], stdin=data).exit_code == 0
    assert sandbox.exec_bytes(["head", "-c", "999"], stdin=data).stdout == data[:999]
    with pytest.raises(hutch.TooLargeError, match="download"):
        sandbox.read_bytes("/a/b/big", max_size=1000)


def test_files_are_written_edited_found_and_removed(sandbox):
    sandbox.write("/w/a.py", "x = 1\r\ny = 1\r\n")
    sandbox.write("/w/empty", "")
    assert sandbox.edit("/w/a.py", "x = 1", "x = 2") == 1
    assert sandbox.read("/w/a.py") == "x = 2\r\ny = 1\r\n"
    assert sandbox.read("/w/empty") == ""
    assert sandbox.search(r"y = \d", "/w").matches[0].line == 2
    assert [entry.path for entry in sandbox.list_files("/w").entries] == ["a.py", "empty"]
    assert hutch.Change("/w/a.py", "added", "file") in sandbox.diff()
    assert "+x = 2" in sandbox.patch("/w")
    sandbox.remove_file("/w", recursive=True)
    assert sandbox.exec(["test", "-e", "/w"]).exit_code == 1


def test_errors_are_typed_and_survive_pickling(sandbox):
    sandbox.write("/twice", b"a a \xff")
    for act, error, kind in [
        (lambda: sandbox.read("/missing"), FileNotFoundError, "not_found"),
        (lambda: sandbox.read("/etc"), IsADirectoryError, "is_directory"),
        (lambda: sandbox.read("/etc/shadow", user="nobody"), PermissionError, "permission_denied"),
        (lambda: sandbox.read("/twice"), hutch.HutchError, "not_text"),
        (lambda: sandbox.edit("/twice", "a", "b"), hutch.EditError, "ambiguous"),
        (lambda: sandbox.run("true", timeuot=1), ValueError, "invalid_params"),
        (lambda: sandbox.run("\ud800"), hutch.InvalidArgumentError, "invalid_params"),
        (lambda: sandbox.run("a\0b"), hutch.InvalidArgumentError, "invalid_params"),
    ]:
        with pytest.raises(error) as raised:
            act()
        copy = pickle.loads(pickle.dumps(raised.value))
        assert (type(copy), copy.kind, str(copy)) == (raised.type, kind, str(raised.value))
    assert sandbox.run("echo ok").output == "ok\n"


def test_a_start_that_fails_names_the_cause(place):
    with pytest.raises(hutch.NotFoundError, match="no-such-image"):
        Sandbox("no-such-image", **place)
    with pytest.raises(hutch.InvalidArgumentError, match="memory"):
        Sandbox(memory="lots", **place)
    with pytest.raises(hutch.InvalidArgumentError, match="memory"):
        Sandbox(memroy="1g", **place)
    with pytest.raises(hutch.NotFoundError, match="no-such-box"):
        Sandbox.attach("no-such-box", **place)


def test_folders_are_copied_in_and_out(sandbox, tmp_path):
    (tmp_path / "a:b/sub").mkdir(parents=True)
    (tmp_path / "a:b/sub/run").write_text("#!/bin/sh\necho ran\n")
    (tmp_path / "a:b/sub/run").chmod(0o755)
    sandbox.upload(tmp_path / "a:b", "/in")
    assert sandbox.run("/in/sub/run | tee /in/log").output == "ran\n"
    sandbox.download("/in", tmp_path / "out")
    assert (tmp_path / "out/log").read_text() == "ran\n"
    assert subprocess.check_output([tmp_path / "out/sub/run"]) == b"ran\n"


def test_a_published_port_reaches_a_server(sandbox):
    sandbox.write("/site/index.html", "hello")
    assert sandbox.spawn(["python3", "-u", "-m", "http.server", "8000"], cwd="/site") > 1
    wait_until(lambda: any("Serving" in event.get("stdout", "") for event in sandbox.events()), 60)
    port = sandbox.publish(8000)
    assert sandbox.ports() == [port]
    with urllib.request.urlopen(port.url) as reply:
        assert reply.read() == b"hello"
    sandbox.unpublish(port.host_port)
    assert sandbox.ports() == []


def test_options_stats_and_events(place):
    with Sandbox(memory="200m", env={"A": "b c"}, workdir="/tmp", user=None, **place) as box:
        assert box.level == "full"
        with box.follow_events(tail=0) as events, ThreadPoolExecutor() as pool:
            followed = pool.submit(next, events)
            wait_until(lambda: box.run("true") and followed.done())
            assert followed.result()["event"] in ("command", "exit")
        assert box.run("echo $A $PWD").output == "b c /tmp\n"
        assert box.stats().limits["memory"] == 200 << 20
        assert box.events(tail=2)[0]["command"] == "echo $A $PWD"


def test_pause_stop_and_resume_keep_the_files(sandbox):
    sandbox.write("/kept", "yes")
    sandbox.pause()
    with pytest.raises(hutch.PausedError):
        sandbox.run("true")
    sandbox.resume()
    for _ in range(2):
        sandbox.stop()
        sandbox.stop()
        assert sandbox.inspect()["state"] == "stopped"
        with pytest.raises(hutch.StoppedError):
            sandbox.run("true")
        sandbox.resume()
        assert sandbox.read("/kept") == "yes"


def test_a_command_that_is_cut_off_is_not_repeated(sandbox, place):
    with ThreadPoolExecutor() as pool:
        cut_off = pool.submit(sandbox.run, "echo ran >>/log; sleep 780")
        wait_until(lambda: runs(sandbox, "sleep 780"))
        other = Sandbox.attach(sandbox.name, **place)
        other.stop(timeout=0)
        other.resume()
        assert isinstance(cut_off.exception(), hutch.StoppedError)
    assert sandbox.read("/log") == "ran\n"


def test_forks_and_snapshots(sandbox, local, place):
    sandbox.run("cd /tmp; x=1; echo old >f")
    image = sandbox.snapshot(new_name())
    with sandbox.fork() as child:
        assert child.run("echo new >f; echo $x").output == "1\n"
        assert sandbox.read("/tmp/f") == "old\n"
    assert child.name not in names(place)
    children = sandbox.fork_many(2, prefix := new_name())
    assert [child.name for child in children] == [f"{prefix}-1", f"{prefix}-2"]
    for child in children:
        child.close()
    sandbox.run("rm f")
    sandbox.restore(image)
    assert sandbox.run("cat f").output == "old\n"
    sandbox.close()
    local("image", "rm", image)


def test_close_removes_only_what_was_started_here_and_not_told_to_stay(place):
    with Sandbox(name=new_name(), stay=True, **place) as stays:
        stays.run("x=1")
    with Sandbox.attach(stays.name, **place) as attached:
        assert attached.run("echo $x").output == "1\n"
    with pytest.raises(hutch.ExistsError):
        Sandbox(name=stays.name, **place)
    attached.remove()
    with Sandbox(name=stays.name, **place) as own:
        assert own.name in names(place)
    assert own.name not in names(place)
    with Sandbox(name=own.name, **place) as successor:
        own.close()
        assert successor.run("true").exit_code == 0


def test_threads_share_a_sandbox_that_outlives_its_maker(place):
    with ThreadPoolExecutor(1) as maker:
        box = maker.submit(Sandbox, **place).result()
    with box, ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda n: box.exec(["echo", str(n)]).stdout, range(64))
        assert list(outputs) == [f"{n}\n" for n in range(64)]


def test_the_async_class_has_every_method():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Sandbox) <= public(AsyncSandbox)


def test_more_commands_wait_at_once_than_asyncio_has_threads(place):
    async def main():
        async with AsyncSandbox(**place) as box:
            meet = "touch /m/$1; until [ $(ls /m | wc -l) = 40 ]; do sleep 0.3; done; echo $1"
            await box.run("mkdir /m")
            calls = [box.exec(["sh", "-c", meet, "-", str(n)], timeout=100) for n in range(40)]
            assert [int(r.stdout) for r in await asyncio.gather(*calls)] == list(range(40))
            async with box.stream("seq 3") as stream:
                assert "".join([text async for text in stream]) == "1\n2\n3\n"
            assert stream.result.exit_code == 0
            async with await box.fork() as child:
                assert (await child.stat("/m/39")).type == "file"

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["shell", "exec", "stream"])
def test_cancelling_kills_the_command(place, kind):
    async def main():
        box = await AsyncSandbox(**place)
        start = {
            "shell": lambda: box.run("sleep 781"),
            "exec": lambda: box.exec(["sleep", "781"]),
            "stream": lambda: anext(box.stream("sleep 781")),
        }
        async with box:
            task = asyncio.ensure_future(start[kind]())
            await asyncio.to_thread(wait_until, lambda: runs(box.blocking, "sleep 781"))
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await box.run("echo free")).output == "free\n"
            wait_until(lambda: not runs(box.blocking, "sleep 781"))

    asyncio.run(main())
