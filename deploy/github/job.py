"""The action's second step: turns its inputs into `hutch run --policy ci`.

Runs as the runner's user. The checkout is hostile: nothing in it is run or read as settings here,
and no input names a policy.
"""

import json
import os
import re
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

HUTCH_ERROR = 125
INSIDE = PurePosixPath("/work")
LIMITS = ("memory", "cpus", "pids", "disk", "timeout")
AWAITED = (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)
BASH = ("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c")

# What git needs to read a repository. A list of what is kept, since a secret can be anywhere.
KEPT_SETTINGS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|worktree|symlinks|ignorecase|sparsecheckout\w*)"
    r"|extensions\.\w+|index\.sparse|remote\.[\w-]+\.(url|fetch|promisor|partialclonefilter)"
    r"|submodule\..+\.(url|active)|branch\..+\.merge"
)
URL_SECRETS = re.compile(r"(?<=://).*@|\?.*", re.DOTALL)

# What `install` made goes to `run` in an archive that only sandboxes open. So a link that points
# out of the checkout, as in a Python venv, arrives, and is never on the runner.
PACK = """tar --create --file /installed/files.tar --directory / --newer /installed/start \
--anchored --no-wildcards "$@" work root"""
UNPACK = "tar --extract --file /installed.tar --directory / --no-same-owner --no-overwrite-dir"


class Refusal(Exception):
    """An input or a checkout that cannot be used."""


def text_input(name: str) -> str:
    return os.environ.get("INPUT_" + name.upper().replace("-", "_"), "").replace("\r\n", "\n")


def list_input(name: str) -> list[str]:
    return [line.strip() for line in text_input(name).split("\n") if line.strip()]


def flag_from_input(flag: str, name: str) -> list[str]:
    value = text_input(name).strip()
    return [f"--{flag}={value}"] if value else []


def volume(source: Path, target: PurePosixPath | Path | str, mode: str) -> str:
    if ":" in f"{source}{target}":
        raise Refusal(f"cannot mount {source} on {target}, because of the colon; rename it")
    return f"--volume={source}:{target}:{mode}"


# ---- The checkout ----


def find_checkout(workspace: Path) -> Path:
    checkout = (workspace / text_input("path").strip()).resolve()
    if not checkout.is_dir() or not checkout.is_relative_to(workspace):
        raise Refusal(f"path: {checkout} is not a folder in the workspace")
    if ".git" in checkout.relative_to(workspace).parts:
        raise Refusal(f"path: {checkout} is one of git's own folders")
    return checkout


def find_git_folders(checkout: Path) -> Iterator[Path]:
    for parent, folders, _ in os.walk(checkout):
        if ".git" in folders:
            folders.remove(".git")
            if not Path(parent, ".git").is_symlink():
                yield Path(parent, ".git")


def find_git_settings(git: Path) -> Iterator[Path]:
    """Those of a repository, its worktrees and its submodules, whose names can hold slashes."""
    for pattern in ("config", "config.worktree", "worktrees/*/config.worktree"):
        yield from git.glob(pattern)
    for parent, folders, files in os.walk(git / "modules"):
        if "HEAD" in files and "objects" in folders:
            folders.clear()
            yield from find_git_settings(Path(parent))


def copy_harmless_settings(original: Path, copy: Path) -> None:
    command = ["git", "config", "--file", str(original), "--no-includes", "--null", "--list"]
    listing = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    copy.touch()
    for entry in os.fsdecode(listing).split("\0"):
        key, has_value, value = entry.partition("\n")
        if KEPT_SETTINGS.fullmatch(key):
            value = URL_SECRETS.sub("", value) if has_value else "true"
            subprocess.run(["git", "config", "--file", copy, "--add", key, value], check=True)


def hide_credentials(checkout: Path, git_folders: list[Path], scratch: Path) -> list[str]:
    """The options that cover each place where git keeps a token."""
    options: list[str] = []
    for git in git_folders:
        for original in find_git_settings(git):
            if original.resolve() != original or not original.is_file():
                raise Refusal(f"cannot hide {original}: it is not a regular file")
            copy = scratch / f"git-settings-{len(options)}"
            copy_harmless_settings(original, copy)
            options.append(volume(copy, INSIDE / original.relative_to(checkout), "ro"))
        # The reflog quotes the URL of a `git pull`, with its password.
        owners = {git, *git.glob("worktrees/*"), *(path.parent for path in find_git_settings(git))}
        for logs in sorted(owner / "logs" for owner in owners):
            if logs.is_dir() and logs.resolve() == logs:
                options.append(f"--tmpfs={INSIDE / logs.relative_to(checkout)}:size=16m")
    return options


# ---- The other inputs ----


def variables() -> list[str]:
    lines = list_input("env")
    for number, line in enumerate(lines, 1):
        # With a name alone, hutch would pass on the runner's value.
        if not re.match(r"[A-Za-z_]\w*=", line):
            raise Refusal(f"env: entry {number} is not NAME=VALUE")
    return [f"--env={line}" for line in ["CI=true", *lines]]


def read_only_folders(private: list[Path]) -> Iterator[str]:
    for line in list_input("read-only"):
        if not Path(line).is_absolute():
            raise Refusal(f"read-only: {line} is not an absolute path")
        folder = Path(line).resolve()
        for other in private:
            if folder.is_relative_to(other) or other.is_relative_to(folder):
                raise Refusal(f"read-only: {line} overlaps {other}, which holds credentials")
        yield volume(folder, line, "ro")


def artifact_copies() -> Iterator[str]:
    for line in list_input("artifacts"):
        path = PurePosixPath(line)
        if ".." in path.parts or re.search("[:*]", line):
            raise Refusal(f"artifacts: {line} holds '..', ':' or '*'; name a file or a folder")
        yield f"--copy-out={INSIDE / path}:artifacts/{str(path.parent).lstrip('/')}/"
    yield from flag_from_input("copy-out-limit", "artifacts-limit")


# ---- The run ----


def run_hutch(options: list[str], script: str, *arguments: str) -> int:
    """Passes on the signal that cancels a job, so that artifacts and report are still written."""
    command = ["hutch", "run", "--policy=ci", "--report=report.json", *options]
    command += ["--", *BASH, script, "bash", *arguments]
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    stdin = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    pid = os.posix_spawnp("hutch", command, os.environ, file_actions=[stdin], setsigmask=[])
    while not (ending := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG)):
        if (number := signal.sigwait(AWAITED)) != signal.SIGCHLD:
            os.kill(pid, number)
    return ending.si_status if ending.si_code == os.CLD_EXITED else HUTCH_ERROR


def run_install(options: list[str], git_folders: list[str], scratch: Path) -> int:
    (scratch / "installed").mkdir()
    (scratch / "installed/start").touch()
    options = [
        *options,
        *(f"--allow-host={rule}" for rule in list_input("allow-hosts")),
        volume(scratch / "installed", "/installed", "overlay"),
        "--copy-out=/installed/files.tar:installed.tar",
        f"--copy-out-limit={text_input('disk').strip() or '4g'}",
    ]
    script = f"{shlex.join([*BASH, text_input('install')])}; {PACK}"
    return run_hutch(options, script, *(f"--exclude={folder}" for folder in git_folders))


def run_job(scratch: Path) -> int:
    script, has_install = text_input("run"), bool(text_input("install").strip())
    if not script.strip():
        raise Refusal("run: there is no script")
    if list_input("allow-hosts") and not has_install:
        raise Refusal("allow-hosts is for the install script; run never has a network")
    workspace = Path(os.environ["GITHUB_WORKSPACE"]).resolve()
    checkout = find_checkout(workspace)
    git_folders = list(find_git_folders(checkout))
    options = [
        volume(checkout, INSIDE, "overlay"),
        f"--workdir={INSIDE}",
        *hide_credentials(checkout, git_folders, scratch),
        *read_only_folders([workspace, scratch.parent]),
        *variables(),
        *(flag for name in ("image", *LIMITS) for flag in flag_from_input(name, name)),
    ]
    copies = list(artifact_copies())

    if has_install:
        excluded = [f"{INSIDE.name}/{git.relative_to(checkout)}" for git in git_folders]
        if status := run_install(options, excluded, scratch):
            return status
        options.append(volume(scratch / "installed.tar", "/installed.tar", "ro"))
        script = f"{UNPACK}; exec {shlex.join([*BASH, script])}"
    try:
        return run_hutch(options + copies, script)
    finally:
        (scratch / "installed.tar").unlink(missing_ok=True)


def run_quoted(scratch: Path) -> int:
    """Runs the job while the runner takes no line of output for a workflow command."""
    token = secrets.token_hex(32)
    print(f"::stop-commands::{token}", flush=True)
    try:
        return run_job(scratch)
    except (Refusal, OSError, subprocess.CalledProcessError) as failure:
        print(f"hutch: {failure}")
        return HUTCH_ERROR
    finally:
        print(f"\n::{token}::", flush=True)


def main() -> int:
    # One stream, since the runner reads two in no certain order, and commands resume by order.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    scratch = Path(tempfile.mkdtemp(prefix="hutch-", dir=os.environ["RUNNER_TEMP"])).resolve()
    os.chdir(scratch)
    (scratch / "artifacts").mkdir()
    status = run_quoted(scratch)

    # Only numbers and hutch's own words go on from here.
    report = scratch / "report.json"
    ending = json.loads(report.read_text() or "{}") if report.exists() else {}
    outcome = ending["outcome"] if ending.get("status") == status else "hutch_error"
    outputs = {"status": status, "outcome": outcome, "artifacts": scratch / "artifacts"}
    outputs["report"] = report if ending else ""
    with open(os.environ["GITHUB_OUTPUT"], "a") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())
    if status != 0:
        limits = ", ".join(ending.get("limits_hit", [])) or "none"
        print(f"::error::hutch: status {status}, outcome {outcome}, limits hit: {limits}")
    return status


if __name__ == "__main__":
    sys.exit(main())
