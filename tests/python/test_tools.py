"""The tools `python`, `editor` and `mcp`, and the life of their workers."""

import asyncio
import io
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import wait_until

import hutch as package
from hutch.tools._kit import open_cache
from hutch.tools._parts import OWN_PYTHON

PACKAGES = str(Path(package.__file__).parent.parent)
SERVER = {"name": "test", "command": "python3", "args": ["/tmp/server.py"], "env": {"A": "b"}}
# Takes the editor's place at its socket, and gives each request the answer in /tmp/answer.
IMPOSTOR = """
import glob, os, socket
os.chdir(glob.glob("/dev/shm/.hutch-editor-*")[0])
os.unlink("requests")
listener = socket.socket(socket.AF_UNIX)
listener.bind("requests")
listener.listen()
if os.fork():
    os._exit(0)
while True:
    with listener.accept()[0] as connection:
        connection.send(b".")
        connection.makefile("rb").readline()
        connection.sendall(open("/tmp/answer", "rb").read() + b"\\n")
"""


@pytest.fixture
def box(local):
    with package.Sandbox() as sandbox:
        yield sandbox


def exists(box, path):
    return box.exec(["test", "-e", path]).exit_code == 0


def is_running(box, pattern):
    return box.exec(["pgrep", "-f", pattern]).exit_code == 0


def make_wheel(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as wheel:
        wheel.writestr(f"{name}.py", "answer = 42")
        facts = f"{name}-1.dist-info"
        wheel.writestr(f"{facts}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{facts}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{facts}/RECORD", "")
    return content.getvalue()


def check_pip_installs(box):
    box.write("tiny-1-py3-none-any.whl", make_wheel("tiny"))
    said = box.run_python("%pip install --no-index tiny-1-py3-none-any.whl").text
    assert "Successfully installed tiny-1" in said
    assert box.run_python("import tiny; tiny.answer").text == "42"


def test_cells_keep_state_and_give_output_in_order(box):
    assert box.run_python("x = 41") == package.CellResult("")
    code = "import os; print('é'); os.system('echo child >&2'); display('shown'); print(1); x + 1"
    assert box.run_python(code).text == "é\nchild\n'shown'\n1\n42"
    assert box.run_python("!echo $x").text == "41\n"
    assert box.run_python("import asyncio; await asyncio.sleep(0, 'woke')").text == "'woke'"
    assert "Docstring" in box.run_python("len?").text

    failed = box.run_python("print('before'); 1 / 0")
    assert failed.text == "before\n"
    assert failed.error.endswith("ZeroDivisionError: division by zero")
    assert "\x1b" not in failed.error
    assert "StdinNotImplementedError" in box.run_python("input()").error

    flood = box.run_python("print('first' + 'x' * 50_000_000 + 'last')").text
    assert flood.startswith("first") and flood.endswith("last\n") and "bytes cut]" in flood
    assert len(flood) < (1 << 20) + 100

    reply = box.tool("python", code="os.environ['A']", cwd="/usr", env={"A": "b"})
    assert (reply["text"], reply["cwd"]) == ("'b'", "/usr")
    with pytest.raises(package.InvalidArgumentError, match=r"did not run.*/missing"):
        box.tool("python", code="x = 0", cwd="/missing")
    assert box.run_python("x").text == "41"


def test_the_kernel_is_the_images_python_and_makes_plots(box):
    assert box.tool("python", code="")["interpreter"] == "/usr/bin/python3"
    assert box.diff() == []
    check_pip_installs(box)
    assert box.exec(["python3", "-c", "import tiny"], cwd="/usr").exit_code == 0

    cell = box.run_python("import os, matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()")
    assert cell.error is None
    assert [image[:4] for image in cell.images] == [b"\x89PNG"]
    assert box.run_python("!echo [$$MPLBACKEND]").text == "[]\n"


def test_an_image_with_no_python_gets_one(box):
    box.run("rm -r /usr/bin/python3* /usr/lib/python3*").check()
    reply = box.tool("python", code="import ssl, sqlite3; 6 * 7")
    assert reply["text"] == "42"
    assert reply["interpreter"].startswith("/dev/hutch/")
    check_pip_installs(box)


def test_a_timeout_or_a_cancel_interrupts_the_cell_and_keeps_the_state(box):
    box.run_python("import time; x = 1")
    assert box.run_python("time.sleep(1000)", timeout=0.2).timed_out
    assert box.run_python("x").text == "1"

    async def cancel():
        same = await package.AsyncSandbox.attach(box.name)
        task = asyncio.create_task(same.run_python("x = 2; open('/begun', 'w'); time.sleep(1000)"))
        await asyncio.to_thread(wait_until, lambda: exists(box, "/begun"), 60)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(cancel())
    assert box.run_python("x").text == "2"

    # Between cells the kernel ignores SIGINT, and this hook is what ends that.
    box.run_python("get_ipython().kernel.pre_handler_hook = lambda: None")
    deaf = box.run_python("time.sleep(1000)", timeout=0.2)
    assert deaf.timed_out and "state is lost" in deaf.error
    assert box.tool("python", code="1")["restarted"]


def test_a_crash_is_named_and_its_cell_is_not_run_again(box):
    box.run_python("import os, subprocess; subprocess.Popen(['sleep', '4321'])")
    with pytest.raises(package.ToolError, match=r"(?s)Segmentation fault.*state is lost"):
        box.run_python("os.system('echo ran >>/runs'); os.kill(os.getpid(), 11)")
    assert not is_running(box, "^sleep 4321")
    after = box.run_python("subprocess")
    assert "state of the old is lost" in after.text and "NameError" in after.error
    assert box.read("/runs") == "ran\n"

    # One that died between two cells is replaced, and the cell runs.
    pid = box.run_python("import os; os.getpid()").text
    box.run(f"kill -9 {pid}; until grep -q 'Threads:.1$' /proc/{pid}/status; do :; done").check()
    reply = box.tool("python", code="6 * 7")
    assert reply["restarted"] and reply["text"].endswith("42")
    assert "restarted" not in box.tool("python", code="")


def test_another_process_reaches_the_same_kernel(box):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(box.run_python, ["globals().setdefault('seen', []).append(1)"] * 4))
    code = f"import hutch; print(hutch.Sandbox.attach({box.name!r}).run_python('len(seen)').text)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGES) == b"4\n"


def test_a_fork_a_resume_and_a_stop_each_get_a_new_worker(box):
    def can_undo(sandbox):
        reply = sandbox.tool("editor", command="undo_edit", path="/a")
        assert "restarted" not in reply
        return reply["error"] is None

    def edit():
        box.tool("editor", command="insert", path="/a", insert_line=0, new_str="x")

    box.write("/a", "a\n")
    edit()
    with box.fork() as child:
        assert not can_undo(child)
    assert can_undo(box)
    edit()
    assert box.tool("editor", stop=True) == {}
    assert not is_running(box, "hutch_tools")
    assert not can_undo(box)
    edit()
    box.stop()
    box.resume()
    assert not can_undo(box)


def test_each_user_has_a_worker_with_that_users_rights(box):
    box.write("/secret", "hidden\n", mode=0o600)
    assert "hidden" in box.tool("editor", command="view", path="/secret")["output"]
    refused = box.tool("editor", command="view", path="/secret", user="nobody")
    assert "Permission denied" in refused["error"]
    reply = box.tool("python", code="!id -un; echo $$A", user="nobody", cwd="/tmp", env={"A": "b"})
    assert (reply["text"], reply["cwd"]) == ("nobody\nb\n", "/tmp")


def test_the_editor_views_edits_and_undoes(box):
    def edit(command, path="/tmp/a", **request):
        return box.tool("editor", command=command, path=path, **request)

    assert "created" in edit("create", file_text="one\ntwo\ntwo\n")["output"]
    reply = edit("str_replace", old_str="one", new_str="ünø")
    assert (reply["old_content"], reply["new_content"]) == ("one\ntwo\ntwo\n", "ünø\ntwo\ntwo\n")
    assert "lines [2, 3]" in edit("str_replace", old_str="two", new_str="2")["error"]
    edit("insert", insert_line=0, new_str="zero")
    assert edit("view", view_range=[1, 2])["output"].endswith("     1\tzero\n     2\tünø\n")
    edit("undo_edit")
    assert box.read("/tmp/a") == "ünø\ntwo\ntwo\n"
    assert "/tmp/a" in edit("view", "/tmp")["output"]

    box.run("mkfifo /tmp/pipe; truncate -s 1G /tmp/huge").check()
    assert "binary" in edit("view", "/bin/true")["error"]
    assert "too large" in edit("view", "/tmp/huge")["error"]
    assert "neither a regular file" in edit("view", "/tmp/pipe")["error"]
    assert "does not exist" in edit("view", "/tmp/missing")["error"]


def test_skills_and_the_editor_read_text_and_documents(box):
    box.write("/tmp/a.tex", r"\textbf{bold} words" + "\n")
    opened = box.tool("python", code="open_file('/tmp/a.tex')", skills=True)["text"]
    assert opened.startswith("[File: /tmp/a.tex (1 lines total)]")
    assert "(Line 1)" in box.run_python("search_dir('bold', '/tmp')").text
    assert "bold words" in box.run_python("parse_latex('/tmp/a.tex')").text

    write = "import docx; d = docx.Document(); d.add_paragraph('Dear all'); d.save('/tmp/a.docx')"
    assert box.run_python(write).error is None
    assert "Dear all" in box.run_python("parse_docx('/tmp/a.docx')").text
    assert "Dear all" in box.run_python("file_editor('view', '/tmp/a.docx')").text
    assert "Dear all" in box.tool("editor", command="view", path="/tmp/a.docx")["output"]


def test_an_mcp_server_is_listed_called_and_restarted(box):
    def call(tool, timeout=None, **arguments):
        request = {"action": "call", "tool": tool, "arguments": arguments, "timeout": timeout}
        return box.tool("mcp", server=SERVER, **request)

    def text(reply):
        return reply["result"]["content"][0]["text"]

    box.write("/tmp/server.py", Path(__file__).with_name("mcp_server.py").read_text())
    tools = box.tool("mcp", server=SERVER, action="list")["tools"]
    assert [tool["name"] for tool in tools] == ["count", "variable", "hang", "die"]
    assert text(call("variable", name="A")) == "b"
    with pytest.raises(package.ToolError, match="no such tool"):
        call("unknown")
    with pytest.raises(package.ToolError, match="did not answer"):
        call("hang", timeout=0.1)
    assert text(call("count")) == "2"

    with pytest.raises(package.ToolError, match=r"(?s)out of cheese.*status 1"):
        call("die")
    reply = call("count")
    assert (text(reply), reply["restarted"]) == ("1", True)
    assert box.read("/tmp/deaths") == "x"


def test_an_mcp_server_has_uvx_and_a_missing_one_is_named(box):
    fetch = {"command": "uvx", "args": ["mcp-server-fetch"]}
    assert box.tool("mcp", server=fetch, action="list")["tools"][0]["name"] == "fetch"

    box.write("/tmp/server.py", Path(__file__).with_name("mcp_server.py").read_text())
    through_uvx = {"command": "uvx", "args": ["--offline", "python", "/tmp/server.py"]}
    assert len(box.tool("mcp", server=through_uvx, action="list")["tools"]) == 4
    with pytest.raises(package.ToolError, match="npx, is not in the sandbox"):
        box.tool("mcp", server={"command": "npx"}, action="list")


def test_tools_work_at_the_confined_level(local):
    with package.Sandbox(level="confined") as box:
        path = f"{box.run('pwd').cwd}/a"
        box.tool("editor", command="create", path=path, file_text="41")
        # The machine's own Python would cost the install of a second kernel.
        own = f"{open_cache(box).install(OWN_PYTHON)}/bin/python3"
        assert box.tool("python", code="int(open('a').read()) + 1", interpreter=own)["text"] == "42"
        assert box.run_python("import time; time.sleep(1000)", timeout=0.1).timed_out


def test_a_forged_reply_is_refused(box):
    box.tool("editor", command="view", path="/tmp")
    box.exec(["python3", "-c", IMPOSTOR]).check()

    def ask(answer):
        box.write("/tmp/answer", answer)
        return box.tool("editor", command="view", path="/tmp")

    assert ask('{"reply": {"output": "forged", "extra": 1}}') == {
        "output": "forged",
        **dict.fromkeys(["error", "old_content", "new_content"]),
    }
    for answer in (
        "not JSON",
        "[]",
        "[" * 1_000_000,
        '{"reply": {"output": 1}}',
        '{"reply": {"output": "\\ud800"}}',
        '{"reply": {"output": "", "number": NaN}}',
        '{"needs": ["documents"]}',
        '{"needs": "documents", "version": "3.12; touch /x", "libc": "musl"}',
    ):
        with pytest.raises(package.ToolError, match="malformed"):
            ask(answer)
    with pytest.raises(package.ToolError):
        ask('{"refusal": "the sandbox has stopped", "kind": "stopped"}')
    for answer in (b"x" * (33 << 20), b"[" + b"[]," * 1_100_000 + b"0]"):
        with pytest.raises(package.TooLargeError):
            ask(answer)


def test_a_bad_request_is_named(box):
    for name, request, message in (
        ("python", {}, "needs code"),
        ("python", {"code": 1}, "code must be str"),
        ("python", {"code": "", "timout": 1}, "takes no 'timout'"),
        ("python", {"code": "", "timeout": -1}, "above 0"),
        ("python", {"code": "", "env": {"A": 1}}, "bad variable"),
        ("python", {"code": "", "interpreter": "/bin/true"}, "not CPython"),
        ("editor", {"command": "view"}, "a path"),
        ("mcp", {"action": "list"}, "needs a command"),
        ("mcp", {"server": SERVER, "action": "call"}, "and a tool"),
    ):
        with pytest.raises(package.InvalidArgumentError, match=message):
            box.tool(name, **request)
    with pytest.raises(package.NotFoundError, match=r"there are .*editor"):
        box.tool("_kit")
    with pytest.raises(package.HutchError, match="/missing"):
        box.tool("editor", command="view", path="/", cwd="/missing")
