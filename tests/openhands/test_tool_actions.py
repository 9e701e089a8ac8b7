"""The actions that tools inside serve: cells, the editor and MCP."""

import asyncio
import json
import urllib.error
import urllib.request

import pytest
from openhands.core.config.mcp_config import MCPStdioServerConfig
from openhands.events.action import (
    BrowseURLAction,
    FileEditAction,
    FileReadAction,
    IPythonRunCellAction,
    MCPAction,
)
from openhands.events.event import FileReadSource
from openhands.events.observation import ErrorObservation
from openhands.mcp.utils import fetch_mcp_tools_from_config
from runtime_kit import out

SERVER = """
import json, socket, sys
for line in sys.stdin:
    message = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "where", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": socket.gethostname()}]},
    }
    if "id" in message:
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]}
        print(json.dumps(reply), flush=True)
"""


def cell(runtime, code, timeout=None, include_extra=False):
    action = IPythonRunCellAction(code, include_extra=include_extra)
    if timeout:
        action.set_hard_timeout(timeout)
    return runtime.run_action(action)


def test_cells_follow_the_shell_and_outlive_a_timeout_and_a_crash(runtime):
    runtime.add_env_vars({"GIVEN": "early"})
    assert (
        cell(runtime, "import os; x = 1").content == "[Code executed successfully with no output]"
    )
    assert cell(runtime, "os.chdir('/usr'); print(os.environ['GIVEN'])").content == "early"
    assert cell(runtime, "print(os.getcwd(), callable(open_file))").content == "/usr True"
    out(runtime, "cd /tmp")
    _, directory, interpreter = cell(runtime, "x", include_extra=True).content.split("\n")
    assert directory == "[Jupyter current working directory: /tmp]"
    out(runtime, interpreter.removeprefix("[Jupyter Python interpreter: ")[:-1] + " -V")
    picture = cell(runtime, "display({'image/png': 'iVBORw0KGgo='}, raw=True)")
    assert picture.image_urls == ["data:image/png;base64,iVBORw0KGgo="]
    assert "ZeroDivisionError" in cell(runtime, "1 / 0").content
    assert cell(runtime, "while True: pass", 0.5).content == "[Execution timed out (0.5 seconds).]"
    assert isinstance(cell(runtime, "import os; os._exit(1)"), ErrorObservation)
    after = cell(runtime, "import os; print(os.getcwd(), os.environ['GIVEN'])").content
    assert after.endswith("is lost.]\n/tmp early")


def test_the_editor_edits_views_and_undoes(runtime):
    def edit(command, **arguments):
        return runtime.run_action(FileEditAction("/workspace/a", command=command, **arguments))

    edit("create", file_text="one\n")
    changed = edit("str_replace", old_str="one", new_str="two")
    assert changed.diff == "--- /workspace/a\n+++ /workspace/a\n@@ -1 +1 @@\n-one\n+two"
    assert edit("str_replace", old_str="none", new_str="x").content.startswith("ERROR:\nNo repl")
    assert edit("insert", insert_line="end", new_str="x").content.startswith("ERROR:\nInvalid")
    edit("undo_edit")
    view = FileReadAction("/workspace/a", impl_source=FileReadSource.OH_ACI)
    assert "     1\tone" in runtime.run_action(view).content


def test_a_stdio_server_runs_inside_and_needs_the_key(runtime):
    runtime.sandbox.write("/tmp/server.py", SERVER)
    servers = [
        MCPStdioServerConfig(name="own", command="python3", args=["/tmp/server.py"]),
        MCPStdioServerConfig(name="broken", command="no-such-server"),
    ]
    config = runtime.get_mcp_config(servers)
    [tool] = asyncio.run(fetch_mcp_tools_from_config(config))
    assert tool["function"]["name"] == "own_where"
    called = asyncio.run(runtime.call_tool_mcp(MCPAction("own_where", {})))
    assert json.loads(called.content)["content"][0]["text"] == runtime.sandbox.name
    assert isinstance(asyncio.run(runtime.call_tool_mcp(MCPAction("other", {}))), ErrorObservation)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(config.shttp_servers[0].url, b"")


def test_a_browser_that_is_off_says_so(runtime):
    said = runtime.run_action(BrowseURLAction("http://localhost:8000")).content
    assert said == "Browser functionality is not supported or disabled."
