"""A whole conversation, with scripted replies, on the default image: headless and in the server.

It installs Chromium and VS Code, so it is run by name:
scripts/test-python openhands tests/openhands/whole_conversation.py
"""

import contextlib
import json
import re
import socket
import subprocess
import sys

import httpx
import pytest
from harness import wait_until
from scripted_model import ScriptedModel, call, text_of

import hutch

PLOT = """\
import matplotlib.pyplot as plt
from shapes import area
plt.plot([area(side) for side in range(9)])
plt.savefig("plot.png")
plt.show()
"""
TEST = """\
import unittest, shapes
class Shapes(unittest.TestCase):
    def test_area(self): self.assertEqual(shapes.area(3), 9)
"""


def act(tool, **arguments):
    return call(tool, security_risk="LOW", **arguments)


def announced_port(request):
    return re.search(r"http://localhost:\d+ \(port (\d+)\)", json.dumps(request["messages"]))[1]


def serve(request):
    port = announced_port(request)
    server = f"python -m http.server {port} &>/dev/null &"
    until_up = f"until curl -so /dev/null localhost:{port}; do sleep 0.1; done"
    page = "echo '<h1>Areas</h1><img src=plot.png alt=squares>' >index.html"
    return act("execute_bash", command=f"{page}; {server} {until_up}; node -v", timeout=120)


def script():
    edit = {"path": "/workspace/shapes.py", "old_str": "side * 2", "new_str": "side**2"}
    return [
        act("execute_bash", command="python -m unittest", timeout=120),
        act("str_replace_editor", command="str_replace", **edit),
        act("execute_bash", command="python -B -m unittest", timeout=120),
        act("execute_ipython_cell", code=PLOT),
        serve,
        lambda request: act("browser", code=f"goto('http://localhost:{announced_port(request)}')"),
        call("finish", message="Done."),
    ]


def assert_all_was_done(model, workspace):
    failed, edited, passed, _, served, browsed = model.tool_results()
    assert "FAILED" in failed and "side**2" in edited and "\nOK" in passed
    assert re.search(r"^v\d+", served, re.MULTILINE)
    assert "heading 'Areas'" in browsed and "image 'squares'" in browsed
    assert (workspace / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert {path.stat().st_uid for path in workspace.rglob("*")} == {workspace.stat().st_uid}


@pytest.fixture
def env(program_env, workspace):
    (workspace / "shapes.py").write_text("def area(side):\n    return side * 2\n")
    (workspace / "test_shapes.py").write_text(TEST)
    del program_env["SANDBOX_BASE_CONTAINER_IMAGE"]
    del program_env["HUTCH_OPENHANDS_OPTIONS"]
    return program_env | {"SANDBOX_VOLUMES": f"{workspace}:/workspace", "SANDBOX_TIMEOUT": "600"}


def test_headless(env, workspace, tmp_path):
    trajectory = tmp_path / "trajectory.json"
    env["HUTCH_OPENHANDS_OPTIONS"] = '{"allow_host": ["pkg.example"]}'
    with ScriptedModel(script()) as model:
        env |= {"LLM_BASE_URL": model.url, "SAVE_TRAJECTORY_PATH": str(trajectory)}
        command = [sys.executable, "-m", "openhands.core.main", "-t", "Fix it.", "-n", "whole"]
        subprocess.run(command, env=env, cwd=tmp_path, check=True, timeout=1800)
    for box in hutch.list_sandboxes():
        if box["name"].startswith("openhands-whole"):
            hutch.Sandbox.attach(box["name"]).remove()
    assert_all_was_done(model, workspace)
    assert "data:image/png;base64," in trajectory.read_text()
    assert any("reaches only these" in text_of(m) for m in model.requests[0]["messages"])


def answer(client, url):
    with contextlib.suppress(httpx.TransportError):
        response = client.get(url)
        return response.is_success and response


@pytest.fixture
def server(env, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "openhands.server.listen:app", "--port", str(port)]
    env |= {"SERVE_FRONTEND": "false", "MCP_HOST": f"127.0.0.1:{port}"}
    with (
        subprocess.Popen([*command, "--no-access-log"], env=env, cwd=tmp_path) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", timeout=120, follow_redirects=True
        ) as client,
    ):
        try:
            wait_until(lambda: answer(client, "/alive"), 600)
            yield client
        finally:
            process.terminate()


def test_the_web_server(server, workspace):
    with ScriptedModel(script()) as model:
        settings = {"llm_model": "openai/scripted", "llm_api_key": "x", "llm_base_url": model.url}
        server.post("/api/settings", json=settings | {"agent": "CodeActAgent"}).raise_for_status()
        started = server.post("/api/conversations", json={"initial_user_msg": "Fix it."})
        sid = started.raise_for_status().json()["conversation_id"]
        wait_until(lambda: not model.steps, 1800)
    assert_all_was_done(model, workspace)
    assert hutch.Sandbox.attach(f"openhands-{sid}").inspect()["options"]["net"] == "nat"
    api = f"/api/conversations/{sid}"
    assert server.get(api).json()["status"] == "RUNNING"
    assert "shapes.py" in server.get(f"{api}/list-files").json()
    hosts = server.get(f"{api}/web-hosts").json()["hosts"]
    assert "<h1>Areas" in server.get(next(iter(hosts))).text
    editor = server.get(f"{api}/vscode-url").json()["vscode_url"]
    assert not answer(server, editor.split("?")[0])
    assert "workbench" in wait_until(lambda: answer(server, editor), 900).text
    server.delete(api).raise_for_status()
    assert f"openhands-{sid}" not in [box["name"] for box in hutch.list_sandboxes()]
