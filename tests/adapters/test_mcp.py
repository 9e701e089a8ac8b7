"""`hutch mcp`, as the official client starts it."""

import base64
import contextlib
import os
import subprocess

import pytest
from mcp import Client, StdioServerParameters

import hutch

pytestmark = pytest.mark.anyio
PNG = b"\x89PNG\r\n\x1a\n"


@contextlib.asynccontextmanager
async def served(*flags):
    """Yields a function that calls a tool, and returns its text, or else its blocks."""
    program = os.environ["HUTCH_PROGRAM"]
    server = StdioServerParameters(command=program, args=["mcp", *flags], env=dict(os.environ))

    async def call(tool, is_error=False, **arguments):
        result = await client.call_tool(tool, arguments)
        assert result.is_error == is_error, result
        [first, *rest] = result.content
        return first.text if first.type == "text" and not rest else result.content

    async with Client(server) as client:
        call.tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        yield call


async def test_the_shell_remembers_asks_waits_and_is_interrupted(monkeypatch):
    monkeypatch.setenv("OUTSIDE", "leaked")
    async with served("-w", "/work", "-e", "A=a", "--env=B=b", "--memory", "512m") as call:
        assert call.tools["read_file"].annotations.read_only_hint
        assert not call.tools["shell"].annotations.read_only_hint
        assert await call("shell", command="x=$A$B$OUTSIDE; cd ..") == "[exit code 0, in /]"
        assert await call("shell", command="echo $x; false") == "ab\n[exit code 1, in /]"
        assert "waiting for input" in await call("shell", command="read n; echo got $n")
        assert "got 7\n[exit code 0" in await call("shell_input", text="7\n")
        assert "still running" in await call("shell", command="sleep 600", timeout=0)
        assert "still running" in await call("shell_input", timeout=0.1)
        assert "shell_interrupt" in await call("shell", is_error=True, command="true")
        await call("shell_interrupt")
        flood = await call("shell", command="seq 1000000")
        assert len(flood) < 31_000 and "left out" in flood and "1000000\n[exit code 0" in flood
        assert "timeout" in await call("shell", is_error=True, command="true", timeout=-1)


async def test_files_follow_the_shells_directory_and_an_attached_sandbox_stays(tmp_path):
    (tmp_path / "outside").write_text("the host's")
    with hutch.Sandbox() as box:
        async with served("--attach", box.name) as call:
            await call("shell", command="mkdir /w; cd /w; seq 100000 >long")
            await call("write_file", path="src/a.txt", content="one\r\ntwo two\r\n")
            edit = {"path": "src/a.txt", "old": "two", "new": "2"}
            assert "2" in await call("edit_file", is_error=True, **edit)
            assert await call("edit_file", replace_all=True, **edit) == "replaced 2 in src/a.txt"
            assert await call("read_file", path="src/a.txt") == "one\r\n2 2\r\n"
            assert await call("list_files", depth=2) == "long\nsrc/\nsrc/a.txt"
            assert await call("search_files", pattern="^o", glob="*.txt") == "src/a.txt:1:one"
            part = await call("read_file", path="long", first_line=9, lines=2)
            assert part == "9\n10\n[lines 9 to 10 of 100000]"
            assert len(await call("read_file", path="long", lines=10**9)) < 31_000
            outside = await call("read_file", is_error=True, path=f"{tmp_path}/outside")
            assert "No such file" in outside
            box.write("/w/dot.PNG", PNG)
            [image] = await call("read_file", path="dot.PNG")
            assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
        assert box.read("/w/src/a.txt") == "one\r\n2 2\r\n"


async def test_python_keeps_its_state_and_shows_images_here_through_a_gateway(gateway):
    png = f"from IPython.display import Image; Image({PNG})"
    async with served("--url", gateway) as call:
        assert (await call("run_python", code="x = 6; x * 7", timeout=600)).strip() == "42"
        assert "ZeroDivisionError" in await call("run_python", is_error=True, code="x / 0")
        [_, image] = await call("run_python", code=png)
        assert base64.b64decode(image.data) == PNG
        late = await call("run_python", is_error=True, code="while x: pass", timeout=1)
        assert "interrupted after 1 s" in late
        [facts] = hutch.list_sandboxes()
        assert hutch.Sandbox.attach(facts["name"]).stats().limits["pids"] == 321


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--memory", "lots"], "is not a size"), (["--attach", "a", "-m", "1g"], "--memory is for")],
)
def test_a_bad_option_ends_it_with_a_message(flags, said):
    command = [os.environ["HUTCH_PROGRAM"], "mcp", *flags]
    ended = subprocess.run(command, input="", capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (125, "") and said in ended.stderr
