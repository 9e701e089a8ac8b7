"""Installs real projects through an allow-list, and runs their own tests offline: with the two
commands of docs/ci.md, and with the GitHub action.

It downloads from the package sources that this machine's pip and npm are set up for, so it runs
only when asked for: scripts/test tests/real_projects.py
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from action_kit import Runner

PIP_PROJECT = "itsdangerous==2.2.0"
NPM_PROJECT = "minimist@1.2.8"
# The system's certificates, among which a mirror's may be. The image `host` shows them.
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@dataclass
class Project:
    sources: list[str]  # URLs
    env: list[str]
    fetch: str  # leaves its archive in the working directory
    install: str
    test: str
    passed: str  # matches the tests' summary

    def rules(self):
        return sorted({urlsplit(url).netloc.rpartition("@")[2] for url in self.sources})


def ask(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def pip_project(folder):
    ask(sys.executable, "-m", "venv", folder)
    pip = [folder / "bin/pip", "install"]
    index = re.search(r"--index-url.*?\(default\s+(.*?)\)", ask(*pip, "--help"), re.DOTALL)[1]
    index = "".join(index.split())
    plan = ask(*pip, "--dry-run", "--quiet", "--report=-", "--only-binary=:all:", PIP_PROJECT)
    return Project(
        sources=[index, json.loads(plan)["install"][0]["download_info"]["url"]],
        env=[f"PIP_INDEX_URL={index}", f"PIP_CERT={CERTIFICATES}"],
        fetch="python3 -m venv /tmp/v && /tmp/v/bin/pip download --no-deps "
        f"--no-binary {PIP_PROJECT.partition('=')[0]} {PIP_PROJECT}",
        install="python3 -m venv --copies .venv && .venv/bin/pip install . pytest freezegun",
        test=".venv/bin/pytest",
        passed=r"\b\d{3} passed",
    )


def npm_project(_):
    registry = ask("npm", "config", "get", "registry")
    return Project(
        sources=[registry, ask("npm", "view", NPM_PROJECT, "dist.tarball")],
        env=[f"npm_config_registry={registry}", f"NODE_EXTRA_CA_CERTS={CERTIFICATES}"],
        fetch=f"npm pack {NPM_PROJECT}",
        install="npm install --no-audit --no-fund",
        test="npm run tests-only",
        passed=r"# pass +\d{3}",
    )


@pytest.fixture(scope="module", params=[pip_project, npm_project], ids=["pip", "npm"])
def project(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("tools"))


def run(runner, project, workspace, script, *options, status=0):
    words = ["run", "--policy", "ci", "--image", "host", "-v", f"{workspace}:/work:overlay"]
    words += ["-w", "/work", *(f"--env={variable}" for variable in project.env), *options]
    return runner.hutch(*words, "sh", "-c", script, cwd=runner.temp, status=status, timeout=900)


def allowed(project):
    return [f"--allow-host={rule}" for rule in project.rules()]


@pytest.fixture
def runner(caller, project):
    """A runner whose workspace holds the project."""
    runner = Runner(caller("single", debian=False), with_git=False)
    fetch = f"rm source; {project.fetch}; tar -xf *gz --strip-components 1; rm *gz"
    options = [*allowed(project), f"--copy-out=/work/.:{runner.temp}/project"]
    run(runner, project, runner.workspace, fetch, *options)
    runner.workspace = runner.temp / "project"
    runner.env["GITHUB_WORKSPACE"] = str(runner.workspace)
    return runner


def test_the_two_commands(runner, project):
    before = sorted(os.listdir(runner.workspace))
    options = [*allowed(project), "--copy-out=/work/.:installed", "--report=install.json"]
    run(runner, project, runner.workspace, project.install, *options)
    tested = run(runner, project, runner.temp / "installed", project.test, "--report=test.json")
    print(re.search(project.passed, tested.stdout)[0])
    print(*(Path(runner.temp, f"{name}.json").read_text() for name in ("install", "test")))
    assert sorted(os.listdir(runner.workspace)) == before


def test_the_action(runner, project):
    # The first source answers `install`, and only that.
    reach = f"curl --silent --output /dev/null --max-time 60 {project.sources[0]}"
    log = runner.use(
        allow_hosts="\n".join(project.rules()),
        env="\n".join(project.env),
        install=f"{reach}\n{project.install.replace(' --copies', '')}",
        run=f"if {reach}; then exit 1; fi\n{project.test}",
    )
    assert re.search(project.passed, log)
