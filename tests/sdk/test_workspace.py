"""HutchWorkspace, with the real SDK and its real agent server. The model's replies are scripted."""

import importlib.metadata

import httpx
import pytest
from openhands.tools.file_editor import FileEditorTool
from openhands.tools.terminal import TerminalTool
from scripted_model import ScriptedModel, call
from sdk_kit import converse, refusals, workspace_for

import hutch
from hutch.openhands import HutchWorkspace

FAKE_SERVER = """#!/usr/bin/python3
import http.server, os, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ.get(self.path[1:], "").encode())
if "FAIL" in os.environ:
    sys.exit("no \\x1b[2Jluck")
port = 0 if "ELSEWHERE" in os.environ else int(sys.argv[4])
http.server.HTTPServer((sys.argv[2], port), Handler).serve_forever()
"""


def names():
    return [each["name"] for each in hutch.list_sandboxes()]


def test_the_agent_works_inside_and_reaches_only_its_model(local, monkeypatch):
    monkeypatch.setenv("ON_THE_HOST", "secret")
    project, outside = local.folder({"sum.py": "print(6 + 7)\n"}), local.folder({"key": "secret"})
    edit = {"command": "str_replace", "path": "/workspace/sum.py", "old_str": "+", "new_str": "*"}
    steps = [
        call("file_editor", **edit),
        call("terminal", command="python3 sum.py"),
        call("terminal", command=f'cat {outside}/key; echo "[$ON_THE_HOST$PYTHONPATH]"'),
        "Done.",
    ]
    with (
        ScriptedModel(steps) as model,
        workspace_for(model, volumes=[f"{project}:/workspace"]) as workspace,
    ):
        converse(workspace, f"http://model:{model.port}/v1", TerminalTool, FileEditorTool)
        _, ran, pried = model.tool_results()
        assert "42" in ran
        assert "No such file" in pried and "[]" in pried and "secret" not in pried
        assert {path.name for path in project.iterdir()} <= {".git", "sum.py"}
        assert (project / "sum.py").read_text() == "print(6 * 7)\n"
        assert refusals(workspace) == []

        assert workspace.get_server_info()["version"] == importlib.metadata.version("openhands-sdk")
        route = f"{workspace.host}/api/conversations/count"
        assert httpx.get(route).status_code == 401
        assert httpx.get(route, headers={"X-Session-API-Key": workspace.api_key}).is_success

        workspace.pause()
        assert workspace.sandbox.inspect()["state"] == "paused"
        workspace.resume()
        assert workspace.execute_command("pwd").stdout == "/workspace\n"
    assert workspace.sandbox.name not in names()


@pytest.fixture
def fake(local):
    """The fields for a server_image, whose entrypoint answers with the variable that is asked."""
    server = local.folder({"server": FAKE_SERVER}) / "server"
    server.chmod(0o755)
    options = {"entrypoint": "/server", "net": "none", "name": local.new_name()}
    return {"server_image": "debian", "volumes": [f"{server}:/server"], "options": options}


def test_an_images_own_server_gets_a_key_and_the_named_variables(fake, monkeypatch):
    monkeypatch.setenv("NAMED", "one")
    monkeypatch.setenv("UNNAMED", "two")
    with HutchWorkspace(**fake, forward_env=["NAMED", "UNSET"]) as workspace:
        asked = ("OH_SESSION_API_KEYS_0", "NAMED", "UNNAMED")
        assert [workspace.client.get(name).text for name in asked] == [workspace.api_key, "one", ""]


def test_dropping_the_workspace_removes_the_sandbox(fake):
    workspace = HutchWorkspace(**fake)
    assert fake["options"]["name"] in names()
    del workspace
    assert fake["options"]["name"] not in names()


@pytest.mark.parametrize(
    ("variable", "seconds", "said"),
    [("FAIL", 600, r"ended with status 1\nno \[2Jluck"), ("ELSEWHERE", 0.2, "no answer in 0.2 s")],
)
def test_a_server_that_does_not_start_is_an_error_and_leaves_nothing(fake, variable, seconds, said):
    fake["options"]["env"] = {variable: "1"}
    with pytest.raises(hutch.ToolError, match=said):
        HutchWorkspace(**fake, health_check_timeout=seconds)
    assert fake["options"]["name"] not in names()


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"base_image": "a", "server_image": "b"}, "not both"),
        ({"base_image": "no-such-image"}, "no-such-image"),
        ({"platform": "linux/s390x"}, "emulates nothing"),
        ({"options": {"stay": True}}, "cannot have stay"),
        ({"options": {"level": "confined"}}, 'network="host"'),
        ({"volumes": ["/no/such/folder:/workspace"]}, "/no/such/folder"),
        ({"mount_dir": "/src"}, "mount_dir"),
    ],
)
def test_a_wrong_field_is_named(local, fields, said):
    with pytest.raises((hutch.HutchError, ValueError), match=said):
        HutchWorkspace(**fields)
