"""Made-up tasks in the shape of SWE-bench, for the adapters' tests and benchmark. Each has an image
of its own, with a repository in /testbed and a Python environment that only .bashrc activates."""

import difflib
import importlib.util
import shlex
from pathlib import Path

import hutch

Task = dict[str, str]
BASE = "swe-base"
TEST = "python -m pytest -q --assert=plain -p no:cacheprovider test_rules.py"
PYTEST_MODULES = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")
# A body with a fault, the right one, and what must hold. N is the task's own number.
FAULTS = (
    ("sum(range(x))", "sum(range(x + 1))", "rule(N) == N * (N + 1) // 2"),
    ("x > N", "x >= N", "rule(N) and not rule(N - 1)"),
    ("max(x, N)", "min(x, N)", "(rule(0), rule(2 * N)) == (0, N)"),
    ("x / N", "x // N", "rule(N + 1) == 1"),
    ("x.ljust(N)", "x.rjust(N)", "rule('é') == ' ' * (N - 1) + 'é'"),
)


def in_testbed(box: hutch.Sandbox, command: str) -> hutch.ExecResult[str]:
    """As mini-swe-agent's configuration for SWE-bench runs a command."""
    return box.exec(["bash", "-c", command], cwd="/testbed", env={"BASH_ENV": "/root/.bashrc"})


def apply_command(patch: str) -> str:
    return f"printf %s {shlex.quote(patch)} | git apply --allow-empty"


def make_base() -> None:
    """pytest is pure Python, so this machine's copy serves, and nothing is downloaded."""
    with hutch.Sandbox() as box:
        box.run("python3 -m venv --without-pip /opt/testbed && mkdir /testbed").check()
        packages = box.run("echo -n /opt/testbed/lib/*/site-packages").output
        for name in PYTEST_MODULES:
            spec = importlib.util.find_spec(name)
            assert spec and spec.origin
            origin = Path(spec.origin)
            box.upload(origin.parent if origin.stem == "__init__" else origin, packages)
        box.run("echo 'source /opt/testbed/bin/activate' >>~/.bashrc").check()
        box.run("git config --global user.name t && git config --global user.email t@test").check()
        # One run leaves the compiled modules in the image.
        warm = f"cd /tmp && echo 'def test(): assert 0' >test_rules.py; {TEST}; rm -r /tmp/*"
        in_testbed(box, warm).check()
        box.snapshot(BASE)


def make_task(number: int) -> Task:
    faulty, right, holds = (text.replace("N", str(number + 2)) for text in FAULTS[number % 5])
    before, after = (f"# Task {number}\ndef rule(x):\n    return {b}\n" for b in (faulty, right))
    lines = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), "a/rules.py", "b/rules.py"
    )
    name = f"rules-{number}"
    with hutch.Sandbox(BASE, workdir="/testbed") as box:
        box.write("rules.py", before)
        box.write(
            "test_rules.py", f"from rules import rule\ndef test_rule():\n    assert {holds}\n"
        )
        in_testbed(box, "git init -q && git add . && git commit -qm start").check()
        box.snapshot(f"swe/{name}")
    return {
        "instance_id": name,
        "image_name": f"docker.io/swe/{name}:latest",
        "problem_statement": f"In {name}, this does not hold: {holds}",
        "patch": "".join(lines),
    }


def make_tasks(count: int) -> list[Task]:
    make_base()
    return [make_task(number) for number in range(count)]


def attempt(box: hutch.Sandbox, patch: str) -> tuple[bool, str]:
    """Applies the patch. Returns whether the tests then pass, and the diff."""
    in_testbed(box, apply_command(patch)).check()
    tests = in_testbed(box, TEST)
    if not any(verdict in tests.stdout for verdict in ("1 passed", "1 failed")):
        raise RuntimeError(f"pytest did not run the test: {tests.stdout}{tests.stderr}")
    return tests.exit_code == 0, in_testbed(box, "git diff").check().stdout


def rollout(box: hutch.Sandbox, task: Task) -> tuple[bool, str]:
    return attempt(box, task["patch"])
