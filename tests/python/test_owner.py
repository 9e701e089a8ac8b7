"""A sandbox ends with the process that owns it, and what else is particular to a local one."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_until

import hutch as package
from hutch import Sandbox

SOURCE = Path(package.__file__).parent


def names(caller):
    return [entry["name"] for entry in caller.json("ls")]


def python(caller, code, *arguments, **options):
    """Starts Python as that caller, with a copy of the package that it can read."""
    folder = caller.folder()
    shutil.copytree(SOURCE, folder / "hutch")
    env = {"PYTHONPATH": str(folder), "HUTCH_PROGRAM": str(caller.program)}
    argv = ["/usr/bin/python3", "-uc", f"import hutch, os, sys\n{code}", *arguments]
    return caller.spawn(argv, env, stdout=subprocess.PIPE, text=True, **options)


def test_a_killed_owner_takes_its_sandboxes_but_not_one_told_to_stay(each_hutch):
    code = """
running, stopped, resumed = hutch.Sandbox(), hutch.Sandbox(), hutch.Sandbox()
stays = hutch.Sandbox(name=sys.argv[1], stay=True)
resumed.write("/kept", "yes")
stopped.stop(), resumed.stop(), resumed.resume()
assert resumed.read("/kept") == "yes"
print(running.name, stopped.name, resumed.name, stays.fork().name)
input()
"""
    stays = each_hutch.new_name()
    with python(each_hutch, code, stays, stdin=subprocess.PIPE) as owner:
        owned = owner.stdout.readline().split()
        assert len(owned) == 4 and {*owned, stays} <= set(names(each_hutch))
        owner.kill()
    # With no other hutch command to sweep it away.
    wait_until(lambda: not (each_hutch.home / "sandboxes" / owned[0]).exists(), 60)
    wait_until(lambda: not set(owned) & set(names(each_hutch)), 60)
    assert each_hutch("sh", stays, "echo alive").stdout == "alive\n"


def test_a_forked_child_neither_holds_nor_removes_its_parents_sandbox(hutch):
    code = """
with hutch.Sandbox() as box:
    box.run("true")
    if os.fork() == 0:
        sys.exit(box.exec(["true"]).exit_code)
    assert os.wait()[1] == 0
    print(box.run(f"echo {box.name}").output, end="")
    if os.fork() == 0:
        sys.stdin.read()
    os._exit(0)
"""
    with python(hutch, code, stdin=subprocess.PIPE) as owner:
        name = owner.stdout.readline().strip()
        assert name.startswith("box-")
        wait_until(lambda: name not in names(hutch), 60)


def test_ctrl_c_kills_the_command_and_leaves_the_shell(hutch):
    code = """
with hutch.Sandbox(name=sys.argv[1]) as box:
    try:
        print("starting")
        box.run("x=1; sleep 782")
    except KeyboardInterrupt:
        print(box.run("pgrep -c sleep; echo $x").output.split())
"""
    name = hutch.new_name()
    with python(hutch, code, name) as process:
        process.stdout.readline()
        wait_until(lambda: hutch("exec", name, "pgrep", "sleep", status=None).stdout, 60)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == "['0', '1']\n"


def test_the_owner_must_be_a_live_process(hutch):
    with subprocess.Popen(["true"]) as ended:
        pass
    for owner, words in [(ended.pid, "no process"), ("me", "not a process id")]:
        assert words in hutch("start", "--owner", owner, status=125).stderr


def test_a_sandbox_of_an_earlier_boot_or_a_reused_pid_is_swept(hutch):
    for field in (None, 0, 3):
        box = hutch.start("--owner", os.getpid())
        hutch("stop", box.name)
        path = hutch.home / "sandboxes" / box.name / "owner"
        words = path.read_text().split()
        if field is not None:
            words[field] = "7"
        path.write_text(" ".join(words))
        assert (box.name in names(hutch)) == (field is None)


def test_a_sandbox_that_died_with_another_container_is_swept(hutch):
    for has_died in (False, True):
        box = hutch.start("--owner", os.getpid())
        path = hutch.home / "sandboxes" / box.name / "owner"
        boot, _, *rest = path.read_text().split()
        path.write_text(" ".join([boot, "7", *rest]))
        if has_died:
            os.kill(box.info["supervisor_pid"], signal.SIGKILL)
            wait_until(lambda name=box.name: name not in names(hutch), 60)
        else:
            hutch("stop", box.name)
            assert box.name in names(hutch)
            assert "hutch rm" in hutch("resume", box.name, status=125).stderr


def test_a_killed_supervisor_is_a_typed_error_and_loses_no_file(local):
    with Sandbox() as box:
        box.write("/kept", "yes")
        os.kill(box.inspect()["supervisor_pid"], signal.SIGKILL)
        with pytest.raises(package.StoppedError, match=box.name):
            box.run("sleep 783")
        box.resume()
        assert box.read("/kept") == "yes"


def test_a_variable_is_on_no_command_line(local):
    with Sandbox(env={"TOKEN": "s3cret"}) as box:
        assert box.run("echo $TOKEN").output == "s3cret\n"
        assert (
            b"s3cret" not in Path(f"/proc/{box.inspect()['supervisor_pid']}/cmdline").read_bytes()
        )


def test_options_come_from_a_file_and_errors_as_json(hutch):
    name = hutch.new_name()
    path = hutch.folder({"o.json": f'\ufeff{{"name": "{name}",\r\n"Workdir": "/tmp"}}'}) / "o.json"
    assert hutch("start", "--options", path).stdout == f"{name}\n"
    assert hutch("sh", name, "pwd").stdout == "/tmp\n"
    for extra, kind in [([], "exists"), (["--memory=1g"], "invalid_params")]:
        failed = hutch("--json-errors", "start", "--options", path, *extra, status=125)
        assert json.loads(failed.stderr)["kind"] == kind


def test_a_confined_sandbox_and_a_downgrade_are_told(hutch):
    code = """
with hutch.Sandbox(level="confined", memory="100m") as box:
    box.write("a", "b")
    print(box.level, box.run("cat a").output, len(box.notices))
"""
    with python(hutch, code, stderr=subprocess.PIPE) as process:
        output, said = process.communicate()
    assert output.split()[:2] == ["confined", "b"]
    assert int(output.split()[2]) == said.count("hutch: ") > 0


def test_the_import_loads_nothing_heavy_or_foreign():
    code = "import sys; old = set(sys.modules); import hutch; print(*set(sys.modules) - old)"
    env = {"PYTHONPATH": str(SOURCE.parent)}
    loaded = subprocess.check_output([sys.executable, "-Sc", code], env=env, text=True).split()
    tops = {name.partition(".")[0] for name in loaded}
    assert tops - sys.stdlib_module_names == {"hutch"}
    assert not tops & {"asyncio", "logging", "ssl", "http"}


def test_a_missing_program_names_the_fix(monkeypatch):
    monkeypatch.setenv("HUTCH_PROGRAM", "/no/hutch")
    with pytest.raises(package.HutchError, match="HUTCH_PROGRAM"):
        Sandbox()
