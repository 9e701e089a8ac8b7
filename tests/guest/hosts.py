"""Runs survey.py on each host named, and prints a line of JSON for each. For scripts/hosts-table.

Runs as root, on the machine or in the guest that that script has chosen for the host.
"""

import json
import sys
import tempfile
from pathlib import Path

from callers import install_build, playable_callers
from checkout import BUILD, REPOSITORY
from engines import DOCKER_FLAGS, PODMAN_FLAGS, UNPRIVILEGED, Engine, as_user, load_apparmor, run
from harness import Hutch

SURVEY = [
    "python3",
    "-c",
    Path(__file__).with_name("survey.py").read_text(),
    (REPOSITORY / "tests/data/shell-cases.json").read_text(),
]
# Each is a kind of caller, and what the survey runs inside.
CALLERS = {
    "cgroup-v1": ("root", []),
    "root": ("root", []),
    "range": ("range", []),
    "single": ("single", []),
    "hutch": ("single", ["hutch", "run", "--image=host", "--policy=nested", "--"]),
}
# Each is a user of the guest's.
LOGINS = {"cgroup-v2": "ranged"}
# Each is an engine, its user, and its flags.
CONTAINERS = {
    "docker": ("docker", None, []),
    "docker-profile": ("docker", None, DOCKER_FLAGS),
    "docker-restricted": ("docker", None, UNPRIVILEGED),
    "podman": ("podman", "ranged", []),
    "podman-profile": ("podman", "ranged", PODMAN_FLAGS),
}


def survey_as_caller(host, program, uids):
    kind, wrapper = CALLERS[host]
    caller = Hutch(program, kind, uids[kind], "/nonexistent")
    caller.env["PATH"] += f":{program.parent}"
    try:
        store = {"HUTCH_HOME": str(caller.with_empty_store().home)}
        return caller.host(*wrapper, *SURVEY, env=store)
    finally:
        caller.clean_up()


def survey(host, program, uids):
    if host in CALLERS:
        return survey_as_caller(host, program, uids)
    if host in LOGINS:
        return run(*as_user(LOGINS[host], "env", f"PATH={program.parent}:/usr/bin", *SURVEY))
    name, user, flags = CONTAINERS[host]
    load_apparmor()
    return Engine(name, program.parents[1], user).run(flags, *SURVEY)


def main():
    with tempfile.TemporaryDirectory(prefix="hutch-hosts-") as folder:
        Path(folder).chmod(0o755)
        program = install_build(BUILD, Path(folder))
        # This enters a private mount namespace, which a login's /run/user would not reach.
        uids = playable_callers(Path(folder)) if CALLERS.keys() & sys.argv[1:] else {}
        for host in sys.argv[1:]:
            result = json.loads(survey(host, program, uids).stdout)
            print(json.dumps({"host": host} | result), flush=True)


main()
