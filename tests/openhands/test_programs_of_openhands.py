"""OpenHands as a program: how it finds `native`, and a headless conversation.

Each start of it takes many seconds, so there are few.
"""

import subprocess
import sys
from pathlib import Path

import openhands
import pytest
from scripted_model import ScriptedModel, call

import hutch


def python(env, cwd, *arguments, status=0):
    done = subprocess.run(
        [sys.executable, *arguments], env=env, cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def checkout(tmp_path):
    """Its own third_party hides the one in which the wheel registered the name."""
    folder = tmp_path / "checkout"
    (folder / "third_party/runtime/impl").mkdir(parents=True)
    for package in ("third_party", "third_party/runtime", "third_party/runtime/impl"):
        (folder / package / "__init__.py").touch()
    (folder / "openhands").symlink_to(Path(openhands.__path__[0]))
    return folder


def test_install_registers_the_name_in_a_checkout(program_env, checkout):
    command = (program_env, checkout, "-m", "hutch.cli", "openhands")
    assert "run: hutch openhands install" in python(*command, "check", status=1)
    assert str(checkout) in python(*command, "install")
    said = python(*command, "check")
    assert "from the variable RUNTIME\nloads: hutch.openhands.runtime.NativeRuntime" in said
    assert "level: full" in said


def test_the_name_is_known_when_hutch_is_imported_first():
    import openhands.runtime

    from hutch.openhands import NativeRuntime

    assert openhands.runtime.get_runtime_cls("hutch.openhands.NativeRuntime") is NativeRuntime
    assert openhands.runtime.get_runtime_cls("native") is NativeRuntime


def test_the_package_loads_without_openhands(program_env, tmp_path):
    code = "import sys, hutch.actions, hutch.openhands; assert 'openhands' not in sys.modules"
    python(program_env, tmp_path, "-c", code)


def test_a_headless_conversation(program_env, workspace, tmp_path):
    steps = [
        call("execute_bash", command="hostname | tee made", security_risk="LOW"),
        call("finish", message="Done."),
    ]
    (tmp_path / "config.toml").write_text(
        f'[core]\nruntime = "native"\n[sandbox]\nvolumes = "{workspace}:/workspace"\n'
        '[extended.hutch]\nhostname = "burrow"\n'
    )
    del program_env["RUNTIME"]
    before = {box["name"] for box in hutch.list_sandboxes()}
    with ScriptedModel(steps) as model:
        env = program_env | {"LLM_BASE_URL": model.url}
        python(env, tmp_path, "-m", "openhands.core.main", "-t", "Go.", "-n", "headless")
    [made] = [
        box
        for box in hutch.list_sandboxes()
        if box["name"].startswith("openhands-headless") and box["name"] not in before
    ]
    hutch.Sandbox.attach(made["name"]).remove()
    assert model.tool_results()[0].startswith("burrow\n[The command completed with exit code 0.]")
    assert ((workspace / "made").read_text(), made["state"]) == ("burrow\n", "stopped")
