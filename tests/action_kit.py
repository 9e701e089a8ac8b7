"""Runs the GitHub action's steps as a runner does, on a checkout as actions/checkout leaves it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import yaml
from checkout import REPOSITORY

TOKEN = "ghs-s3cret"
CHECK_OUT = f"""
    git() {{ command git -c user.name=t -c user.email=t@t -c protocol.file.allow=always "$@"; }}
    for name in "$RUNNER_TEMP/library" .; do
        git init -q "$name"
        echo "as committed" >"$name/source"
        git -C "$name" add .
        git -C "$name" commit -qm first
    done
    git submodule --quiet add "$RUNNER_TEMP/library" vendor/library
    GIT_REFLOG_ACTION="pull https://x:{TOKEN}@example.com/r" git commit -qm second
    git branch config
    git remote add origin https://x-access-token:{TOKEN}@example.com/owner/r
    for name in . vendor/library; do
        git -C $name config http.https://example.com/.extraheader "AUTHORIZATION: basic {TOKEN}"
    done
    git config url.https://{TOKEN}@example.com/.insteadOf git@example.com:
"""


def workflow_commands(log):
    """The commands that a runner would obey. It knows an old form too, anywhere in a line."""
    obeyed, resume = [], None
    for line in log.splitlines():
        found = re.match(r"\s*::([\w-]+).*?::(.*)", line) or re.search(
            r"##\[([\w-]+).*?](.*)", line
        )
        if found and resume:
            resume = None if found[1] == resume else resume
        elif found and found[1] == "stop-commands":
            resume = found[2]
        elif found:
            obeyed.append(found[1])
    assert resume is None, "commands were never turned on again"
    return obeyed


class Runner:
    def __init__(self, hutch, with_git=True):
        self.hutch, self.workspace, self.temp = hutch, hutch.folder(), hutch.folder()
        self.action = hutch.folder() / "github"
        shutil.copytree(REPOSITORY / "deploy/github", self.action)
        self.env = {
            "PATH": f"{hutch.program.parent}:{hutch.env['PATH']}",
            "HOME": str(hutch.folder()),
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_OUTPUT": str(self.temp / "output"),
            "GITHUB_TOKEN": TOKEN,
            "RUNNER_TEMP": str(self.temp),
            "RUNNER_ENVIRONMENT": "self-hosted",
        }
        self.shell(CHECK_OUT if with_git else "echo 'as committed' >source")

    def shell(self, script):
        return self.hutch.host("bash", "-ec", script, cwd=self.workspace, env=self.env).stdout

    def steps(self, inputs):
        """Each step's command and options. Expressions are pasted in as text, as a runner does."""
        self.definition = yaml.safe_load((self.action / "action.yml").read_text())
        context = {
            f"inputs.{k}": v.get("default", "") for k, v in self.definition["inputs"].items()
        }
        for name, value in inputs.items():
            assert f"inputs.{name.replace('_', '-')}" in context
            context[f"inputs.{name.replace('_', '-')}"] = str(value)
        context["runner.temp"] = str(self.temp)

        def expand(text):
            return re.sub(r"\${{ *(\S+) *}}", lambda found: context[found[1]], text)

        self.shell(': >"$GITHUB_OUTPUT"')
        for step in self.definition["runs"]["steps"]:
            env = {name: expand(value) for name, value in step["env"].items()}
            env |= self.env | {"GITHUB_ACTION_PATH": str(self.action)}
            argv = [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", "-c"]
            yield (
                [*argv, expand(step["run"])],
                {"env": env, "cwd": expand(step["working-directory"])},
            )

    def use(self, status=0, **inputs):
        """Runs the action, and returns its log."""
        log = ""
        for argv, options in self.steps(inputs):
            done = self.hutch.host(*argv, status=None, timeout=600, **options)
            log += done.stdout + done.stderr
            if done.returncode != 0:
                break
        assert done.returncode == status, log
        return log

    def start(self, **inputs):
        """Like `use`, but returns the last step while it runs."""
        *first, (argv, options) = self.steps(inputs)
        for earlier, its_options in first:
            self.hutch.host(*earlier, **its_options)
        return self.hutch.spawn(argv, stdout=subprocess.PIPE, text=True, **options)

    def output(self, name):
        key = re.fullmatch(
            r"\${{ steps.job.outputs.(\S+) }}", self.definition["outputs"][name]["value"]
        )
        lines = (self.temp / "output").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines)[key[1]]

    def report(self):
        return json.loads(Path(self.output("report")).read_text())

    def artifact(self, path):
        return Path(self.output("artifacts"), path).read_text()
