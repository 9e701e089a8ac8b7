"""Prints, as JSON, what hutch enforces where this runs. For scripts/hosts-table.

Its text is given to `python3 -c`, so a container needs no mount for it, only `hutch` on its PATH.
The one argument is the text of the shell cases.
"""

import json
import os
import socket
import subprocess
import sys

LIMITS = ["--memory=256m", "--cpus=1", "--pids=200"]


def hutch(*args, check=True):
    return subprocess.run(["hutch", *args], check=check, stdout=subprocess.PIPE).stdout


def passes(stream, shell, step):
    params = {"command": step["run"], "shell": shell}
    request = {"jsonrpc": "2.0", "id": 1, "method": "shell.run", "params": params}
    print(json.dumps(request), file=stream, flush=True)
    result = json.loads(stream.readline()).get("result", {})
    expected = {"state": "done"} | {key: step[key] for key in step.keys() - {"run"}}
    return expected.items() <= result.items()


def failed_cases(path, cases):
    """Each case gets a new shell."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        stream = connection.makefile("rw", encoding="utf-8")
        return [
            name
            for number, (name, steps) in enumerate(cases.items())
            if not all(passes(stream, f"case{number}", step) for step in steps)
        ]


def main():
    cases = json.loads(sys.argv[1])
    name = hutch("start", "--image=host", *LIMITS).decode().strip()
    try:
        sandbox = json.loads(hutch("inspect", name))
        failed = failed_cases(sandbox["socket"], cases)
    finally:
        hutch("rm", "-f", name)
    survey = {
        "linux": ".".join(os.uname().release.split(".")[:2]),
        "level": sandbox["level"],
        "enforced": sandbox["enforced"],
        "checks": json.loads(hutch("doctor", "--verify", "--json", check=False))["checks"],
        "cases": len(cases),
        "failed_cases": failed,
    }
    print(json.dumps(survey))


main()
