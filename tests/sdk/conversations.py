"""Whole conversations through the SDK, which take too long to run with the rest:

    scripts/test-python sdk tests/sdk/conversations.py

The SDK, its server, its tools and Chromium are real. The model's replies are scripted.
"""

import json

import httpx
from openhands.tools.browser_use import BrowserToolSet
from openhands.tools.file_editor import FileEditorTool
from openhands.tools.terminal import TerminalTool
from scripted_model import ScriptedModel, call
from sdk_kit import PATIENCE, converse, refusals, workspace_for

import hutch
from hutch.openhands import HutchWorkspace

PROJECT = {
    "squares.py": "def square(n):\n    return n + n\n",
    "test_squares.py": "from squares import square\n\ndef test_it():\n    assert square(3) == 9\n",
    "index.html": '<title>Squares</title><img src="plot.png"><p id="p"></p>'
    '<script>p.textContent = "The script says " + 6 * 7</script>',
}
PLOT = (
    "python3 -c 'import matplotlib.pyplot as p, squares; "
    'p.plot([squares.square(n) for n in range(9)]); p.savefig("plot.png")\''
)
SERVE = (
    "python3 -m http.server 8000 &>/dev/null & "
    "until curl -so /dev/null localhost:8000; do sleep 0.1; done"
)


def run(command):
    return call("terminal", command=command, timeout=PATIENCE)


def test_the_agent_edits_tests_plots_and_browses(local):
    recipe = local.folder({"Dockerfile": "FROM debian\nRUN pip install matplotlib pytest\n"})
    hutch.images.build(recipe, "plotter")
    project = local.folder(PROJECT)
    edit = {"path": "/workspace/squares.py", "old_str": "n + n", "new_str": "n**2"}
    steps = [
        run("pytest -q"),
        call("file_editor", command="str_replace", **edit),
        run("pytest -q"),
        run(PLOT),
        call("file_editor", command="view", path="/workspace/plot.png"),
        run(SERVE),
        call("browser_navigate", url="http://localhost:8000/"),
        call("browser_get_content"),
        call("browser_get_state", include_screenshot=True),
        "Done.",
    ]
    fields = {"base_image": "plotter", "cleanup_image": True, "volumes": [f"{project}:/workspace"]}
    with (
        ScriptedModel(steps) as model,
        workspace_for(model, enable_browser=True, **fields) as workspace,
    ):
        tools = (TerminalTool, FileEditorTool, BrowserToolSet)
        converse(workspace, f"http://model:{model.port}/v1", *tools)
        results = model.tool_results()
        print(*results, sep="\n-----\n")
        assert "1 failed" in results[0] and "1 passed" in results[2]
        assert "The script says 42" in results[7]
        # The model was shown the plot, and then a screenshot too.
        shown = [json.dumps(request).count("data:image/") for request in model.requests]
        assert (shown[4], shown[5], shown[9]) == (0, 1, 2)
        served = httpx.get(f"{workspace.sandbox.publish(8000).url}/plot.png").content
        assert served.startswith(b"\x89PNG") and served == (project / "plot.png").read_bytes()
        assert refusals(workspace) == []
    assert "plotter" not in [image["name"] for image in hutch.images.list_images()]


def test_the_agent_works_when_confined(local):
    outside = local.folder({"key": "secret"})
    steps = [run(f"echo $((6 * 7)) >answer; cat answer {outside}/key"), "Done."]
    fields = {"options": {"level": "confined"}, "network": "host", "enable_browser": False}
    with (
        ScriptedModel(steps) as model,
        HutchWorkspace(**fields, health_check_timeout=PATIENCE) as workspace,
    ):
        converse(workspace, model.url, TerminalTool)
        [result] = model.tool_results()
        assert "42" in result and "Permission denied" in result
        assert workspace.sandbox.read(f"{workspace.working_dir}/answer") == "42\n"
